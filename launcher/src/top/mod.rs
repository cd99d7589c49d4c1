//! `rlaunch top`: a live view of a DVM. Threads wait on the head and the keyboard, so that neither
//! holds up the other.

mod view;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use rlaunch_wire::client::{Event, Reply, Request, Status};
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;
use rlaunch_wire::survey::Load;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::view::View;
use crate::connection::HeadConnection;
use crate::failure::{Failure, say, start_thread};
use crate::queries::{loads_of, status_of};

const PERIOD: Duration = Duration::from_secs(1);

enum Update {
    Sample { status: Status, loads: BTreeMap<String, Load> },
    Event(Event),
    Key(KeyEvent),
    Resized,
    Signal(Signal),
    Ended,
}

pub fn run(dvm: Option<&str>) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage(
            "top needs a terminal; `rlaunch ctl status` prints the same once",
        ));
    }
    let status = status_of(dvm)?;
    let dvm = status.dvm.clone();
    let mut view = View::new(status);
    let updates = start_threads(dvm.clone())?;
    let shown = show(&mut ratatui::try_init()?, &mut view, &updates);
    ratatui::restore();
    match shown? {
        Update::Signal(signal) => return Err(Failure::silent(exit::by_signal(signal))),
        Update::Ended => say(&format!("DVM {dvm} has ended")),
        _ => {}
    }
    Ok(())
}

/// Draws until an update ends the view, and returns that update.
fn show(
    terminal: &mut DefaultTerminal,
    view: &mut View,
    updates: &Receiver<Update>,
) -> io::Result<Update> {
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        let first = updates.recv().unwrap_or(Update::Ended);
        // All that has piled up is taken before the next drawing.
        for update in std::iter::once(first).chain(updates.try_iter()) {
            match update {
                Update::Sample { status, loads } => view.update(status, loads),
                Update::Event(event) => view.add_event(event),
                Update::Key(key) if !is_quit(key) => view.press(key.code),
                Update::Resized => {}
                end => return Ok(end),
            }
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(
        (key.code, key.modifiers),
        (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
    )
}

fn start_threads(dvm: String) -> Result<Receiver<Update>, Failure> {
    let (updates, updated) = mpsc::channel();
    let mut events = HeadConnection::open(Some(&dvm), &Request::Events { follow: true })?;
    spawn(&updates, move |updates| {
        loop {
            match events.receive().ok()? {
                Reply::Event { event, .. } => updates.send(Update::Event(event)).ok()?,
                Reply::Done(_) => return None,
                _ => {}
            }
        }
    })?;
    spawn(&updates, move |updates| {
        loop {
            let began = Instant::now();
            let loads = loads_of(Some(&dvm)).ok()?;
            let status = status_of(Some(&dvm)).ok()?;
            updates.send(Update::Sample { status, loads }).ok()?;
            thread::sleep(PERIOD.saturating_sub(began.elapsed()));
        }
    })?;
    spawn(&updates, |updates| {
        loop {
            let key = event::read().ok()?.as_key_press_event();
            updates.send(key.map_or(Update::Resized, Update::Key)).ok()?;
        }
    })?;
    // So that the terminal is put back as it was.
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    spawn(&updates, move |updates| {
        let number = signals.forever().next()?;
        updates.send(Update::Signal(Signal(number as u8))).ok()
    })?;
    Ok(updated)
}

/// `work` fails when the DVM or the terminal is gone.
fn spawn(
    updates: &Sender<Update>,
    work: impl FnOnce(&Sender<Update>) -> Option<()> + Send + 'static,
) -> Result<(), Failure> {
    let updates = updates.clone();
    start_thread(move || {
        if work(&updates).is_none() {
            let _ = updates.send(Update::Ended);
        }
    })
}
