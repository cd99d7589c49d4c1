//! Attends a running job: the terminal, the signals and the exit code.
//!
//! Whatever can block has a thread of its own, so that a stuck reader never delays a Ctrl-C.

pub mod output;
pub mod progress;

mod stdin;
mod writer;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rlaunch_actors::os;
use rlaunch_wire::client::{JobControl, Outcome, Reply, Request};
use rlaunch_wire::job::Signal;
use rlaunch_wire::{exit, frame};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use self::output::Output;
use self::writer::Writer;
use crate::connection::Connection;
use crate::failure::Failure;

/// How long a reader may hold up the end of a job that was told to stop.
const READER_PATIENCE: Duration = Duration::from_millis(500);
/// How long a second Ctrl-C waits to hear that the ranks are dead.
const KILL_PATIENCE: Duration = Duration::from_secs(3);

enum Happening {
    Signal(i32),
    Cancelled,
    Done(Outcome),
    AllWritten,
    WriteFailed(io::Error),
}

/// The sending half of the connection, which several threads share.
#[derive(Clone)]
struct Control(Arc<Mutex<UnixStream>>);

impl Control {
    fn send(&self, control: JobControl) {
        if let Ok(mut stream) = self.0.lock() {
            // If the head is gone, the thread that reads from it says so.
            let _ = frame::write(&mut *stream, &Request::Job(control));
        }
    }
}

/// `own_head` is the head of a DVM that was made for this job.
pub fn attend(
    connection: Connection,
    output: Output,
    own_head: Option<Pid>,
) -> Result<(), Failure> {
    let control = Control(Arc::new(Mutex::new(connection.sender()?)));
    let (happenings, happened) = mpsc::channel();
    watch_signals(happenings.clone())?;
    let writer = Writer::start(output, control.clone(), happenings.clone());
    let (stdin, to_writer) = (stdin::Forwarder::new(control.clone()), writer.sender());
    thread::spawn(move || dispatch(connection, stdin, &to_writer, &happenings));

    let mut session = Session { control, writer, ending: Ending::default() };
    session.wait(&happened);
    if let (Some(head), Some(_)) = (own_head, &session.ending.outcome) {
        // It exits right after its last word, and nothing may be left when we return.
        let _ = nix::sys::wait::waitpid(head, None);
    }
    let Outcome { exit_code, message } = session.ending.into_outcome();
    session.writer.say_last(message, READER_PATIENCE);
    Failure::check(Outcome { exit_code, message: None })
}

fn watch_signals(happenings: Sender<Happening>) -> io::Result<()> {
    let all = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP];
    let mut signals = Signals::new(all.into_iter().filter(|&signal| !os::is_ignored(signal)))?;
    thread::spawn(move || {
        signals.forever().try_for_each(|n| happenings.send(Happening::Signal(n)))
    });
    Ok(())
}

fn dispatch(
    mut connection: Connection,
    mut stdin: stdin::Forwarder,
    writer: &Sender<Reply>,
    happenings: &Sender<Happening>,
) -> Option<()> {
    loop {
        match connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome)) {
            Reply::StdinWanted => stdin.send_more(),
            Reply::Cancelled => happenings.send(Happening::Cancelled).ok()?,
            Reply::Done(outcome) => {
                happenings.send(Happening::Done(outcome.clone())).ok()?;
                return writer.send(Reply::Done(outcome)).ok();
            }
            reply => writer.send(reply).ok()?,
        }
    }
}

struct Session {
    control: Control,
    writer: Writer,
    ending: Ending,
}

/// How far the job's end has come.
#[derive(Default)]
struct Ending {
    /// Why this front end stopped the job, which outranks whatever the ranks then did.
    own_reason: Option<Outcome>,
    cancelled: bool,
    kill_deadline: Option<Instant>,
    outcome: Option<Outcome>,
    /// All output has been written, or what is left has been given up.
    output_settled: bool,
}

impl Session {
    fn wait(&mut self, happened: &Receiver<Happening>) {
        while !self.ending.is_complete() {
            let patience = if self.ending.cancelled { READER_PATIENCE / 4 } else { Duration::MAX };
            match happened.recv_timeout(patience) {
                Ok(Happening::Signal(signal)) => self.handle_signal(signal),
                Ok(Happening::Cancelled) => self.ending.cancelled = true,
                Ok(Happening::Done(outcome)) => self.ending.outcome = Some(outcome),
                Ok(Happening::AllWritten) => self.ending.output_settled = true,
                Ok(Happening::WriteFailed(error)) => self.handle_write_failure(error),
                Err(_) if self.writer.is_stuck(READER_PATIENCE) => self.drop_output(),
                Err(_) => {}
            }
        }
    }

    fn handle_signal(&mut self, number: i32) {
        let signal = Signal(number as u8);
        match number {
            SIGUSR1 | SIGUSR2 => self.control.send(JobControl::Signal(signal)),
            SIGTSTP => {
                // Ranks have no terminal, and the kernel drops a SIGTSTP for such processes.
                self.control.send(JobControl::Signal(Signal::STOP));
                let _ = signal_hook::low_level::raise(SIGSTOP);
                self.control.send(JobControl::Signal(Signal::CONT));
            }
            SIGINT if self.ending.own_reason.is_some() => {
                self.control.send(JobControl::Stop(Signal::KILL));
                self.ending.kill_deadline.get_or_insert(Instant::now() + KILL_PATIENCE);
                self.drop_output();
            }
            _ => self.stop(signal, Failure::silent(exit::by_signal(signal))),
        }
    }

    fn handle_write_failure(&mut self, error: io::Error) {
        let failure = match error.kind() {
            io::ErrorKind::BrokenPipe => error.into(),
            _ => Failure::internal(format!(
                "cannot write the job's output: {}",
                os::describe(&error)
            )),
        };
        self.stop(Signal::TERM, failure);
        self.drop_output();
    }

    fn stop(&mut self, signal: Signal, Failure(reason): Failure) {
        if self.ending.own_reason.is_none() {
            self.ending.own_reason = Some(reason);
            self.ending.cancelled = true;
            self.control.send(JobControl::Stop(signal));
        }
    }

    fn drop_output(&mut self) {
        if !std::mem::replace(&mut self.ending.output_settled, true) {
            self.writer.discard();
            self.control.send(JobControl::DiscardOutput);
        }
    }
}

impl Ending {
    fn is_complete(&self) -> bool {
        let out_of_patience = self.kill_deadline.is_some_and(|deadline| deadline <= Instant::now());
        out_of_patience || (self.outcome.is_some() && self.output_settled)
    }

    fn into_outcome(self) -> Outcome {
        self.own_reason.or(self.outcome).unwrap_or_default()
    }
}
