//! A front end's line to a DVM. If the head dies, it asks the next one the same.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::output_client::ControlReplay;
use rlaunch_core::text::nearest;
use rlaunch_wire::client::{Greeting, JobControl, Reply, Request};
use rlaunch_wire::{PROTOCOL, frame};

use crate::failure::{Failure, say};
use crate::handover::hand_over;
use crate::verbosity::{Narrator, is_verbose, warn};

/// How many heads in a row may die between taking a call and answering it.
const MAX_REDIALS: usize = 20;
/// A head greets a caller before it does any other work, so one that takes this long is in trouble.
pub const GREETING_WAIT: Duration = Duration::from_secs(3);

/// Why there is no connection.
pub enum Obstacle {
    /// The head has not answered in time.
    Silence,
    OtherRelease,
    Failure(Failure),
}

impl<T: Into<Failure>> From<T> for Obstacle {
    fn from(failure: T) -> Self {
        Self::Failure(failure.into())
    }
}

pub struct Connection {
    dvm: String,
    request: Vec<u8>,
    replies: BufReader<UnixStream>,
    control: Control,
    /// That of the head that has the request.
    greeting: Option<Greeting>,
    last_event: u64,
}

/// The sending half of a connection, which several threads can share.
#[derive(Clone)]
pub struct Control(Arc<Mutex<(UnixStream, ControlReplay)>>);

impl Control {
    /// Under `-v`, this also asks the head for its events.
    pub fn narrator(&self) -> Narrator {
        if is_verbose() {
            self.say(|replay| replay.for_good(JobControl::Watch));
        }
        Narrator::default()
    }

    /// What is said through [`ControlReplay`] is said again to a new head.
    pub fn say<C: Into<Option<JobControl>>>(&self, choose: impl FnOnce(&mut ControlReplay) -> C) {
        let (stream, replay) = &mut *self.lock();
        if let Some(control) = choose(replay).into() {
            // If the head is gone, the thread that reads from it finds out.
            let _ = frame::write(stream, &Request::Job(control));
        }
    }

    fn lock(&self) -> MutexGuard<'_, (UnixStream, ControlReplay)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    /// For a head that has been given the request already.
    pub fn new(dvm: &str, stream: UnixStream, request: Vec<u8>) -> io::Result<Self> {
        let control =
            Control(Arc::new(Mutex::new((stream.try_clone()?, ControlReplay::default()))));
        Ok(Self {
            dvm: dvm.to_owned(),
            request,
            replies: BufReader::new(stream),
            control,
            greeting: None,
            last_event: 0,
        })
    }

    /// If the DVM is another release's, that release takes this process over.
    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        let dvm = choose_dvm(dvm)?;
        Self::open_own(&dvm, request)?.ok_or_else(|| hand_over(&dvm))
    }

    /// `None` if the DVM is another release's.
    pub fn open_own(dvm: &str, request: &Request) -> Result<Option<Self>, Failure> {
        let mut patience = Some(GREETING_WAIT);
        loop {
            match Self::try_open(dvm, request, patience.take()) {
                Ok(connection) => return Ok(Some(connection)),
                Err(Obstacle::Silence) => warn(&(explain_silence(dvm) + "; waiting for it")),
                Err(Obstacle::OtherRelease) => return Ok(None),
                Err(Obstacle::Failure(failure)) => return Err(failure),
            }
        }
    }

    pub fn try_open(
        dvm: &str,
        request: &Request,
        patience: Option<Duration>,
    ) -> Result<Self, Obstacle> {
        let state_dir = StateDir::open()?;
        let is_timeout = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
        let stream = match state_dir.connect(dvm, patience) {
            Ok(stream) => stream,
            Err(error) if is_timeout(&error) => return Err(Obstacle::Silence),
            Err(_) => {
                let live = state_dir.live_dvms()?;
                let advice = match nearest(dvm, live.iter().map(String::as_str)) {
                    Some(nearest) => format!("the nearest name is {nearest}"),
                    None => format!("`rlaunch dvm start --name {dvm}` starts one"),
                };
                return Err(Failure::usage(format!(
                    "no DVM named {dvm} is running here; {advice}"
                ))
                .into());
            }
        };
        let mut connection = Self::new(dvm, stream, frame::encode(request))?;
        if connection.replies.fill_buf().is_err_and(|error| is_timeout(&error)) {
            return Err(Obstacle::Silence);
        }
        connection.replies.get_ref().set_read_timeout(None)?;
        match connection.read_greeting()? {
            Some(greeting) => connection.ask(greeting)?,
            None => connection.redial()?,
        }
        Ok(connection)
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Whether the next reply may be long in coming.
    pub fn is_idle(&self) -> bool {
        self.replies.buffer().is_empty()
    }

    pub fn receive(&mut self) -> Result<Reply, Failure> {
        if self.greeting.is_none() {
            self.greeting = self.read_greeting().ok().flatten();
        }
        loop {
            match frame::read_message(&mut self.replies) {
                // A new head begins again with the oldest.
                Ok(Reply::Event(number, _)) if number <= self.last_event => {}
                Ok(reply @ Reply::Event(number, _)) => {
                    self.last_event = number;
                    return Ok(reply);
                }
                Ok(reply) => return Ok(reply),
                Err(_) => self.redial()?,
            }
        }
    }

    /// Shows the head's notes and hands over its other replies, until it is done.
    pub fn finish(
        &mut self,
        mut handle: impl FnMut(Reply) -> io::Result<()>,
    ) -> Result<(), Failure> {
        loop {
            match self.receive()? {
                Reply::Done(outcome) => return Failure::check(outcome),
                Reply::Note(note) => say(&note),
                reply => handle(reply)?,
            }
        }
    }

    /// A standing DVM's socket takes calls even between two heads, so a refusal is final.
    fn redial(&mut self) -> Result<(), Failure> {
        for _ in 0..MAX_REDIALS {
            let Ok(stream) = StateDir::open()?.connect(&self.dvm, None) else { break };
            self.replies = BufReader::new(stream);
            let Ok(new) = self.read_greeting() else { break };
            let Some(new) = new else { continue };
            // Anything else is another DVM, or the same head, which hung up on purpose.
            if self.greeting.is_none_or(|old| old.identity == new.identity && old.epoch < new.epoch)
            {
                return Ok(self.ask(new)?);
            }
            break;
        }
        Err(self.head_gone())
    }

    fn ask(&mut self, greeting: Greeting) -> io::Result<()> {
        self.greeting = Some(greeting);
        let (stream, replay) = &mut *self.control.lock();
        *stream = self.replies.get_ref().try_clone()?;
        // If this head is gone too, the next read finds out.
        let _ = stream.write_all(&self.request);
        let _ = replay.again().try_for_each(|control| frame::write(stream, &Request::Job(control)));
        Ok(())
    }

    fn read_greeting(&mut self) -> Result<Option<Greeting>, Obstacle> {
        match frame::read(&mut self.replies) {
            Ok(PROTOCOL) => Ok(frame::read(&mut self.replies).ok()),
            Ok(_) => Err(Obstacle::OtherRelease),
            Err(_) => Ok(None),
        }
    }

    pub fn head_gone(&self) -> Failure {
        Failure::internal(format!("the head of DVM {} is gone; each host ends its ranks", self.dvm))
    }
}

pub fn explain_silence(dvm: &str) -> String {
    format!(
        "DVM {dvm} does not answer: its head is stopped, or stuck\n\
         `rlaunch dvm stop --force {dvm}` ends it"
    )
}

/// The DVM with this name, or else the user's only one.
pub fn choose_dvm(name: Option<&str>) -> Result<String, Failure> {
    if let Some(name) = name {
        return Ok(name.to_owned());
    }
    match &StateDir::open()?.live_dvms()?[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::usage("no DVM is running here; `rlaunch dvm start` starts one")),
        several => Err(Failure::usage(format!(
            "several DVMs are running here: {}\nname one, or set RLAUNCH_DVM",
            several.join(", ")
        ))),
    }
}
