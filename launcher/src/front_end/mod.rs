//! Follows a running job: the terminal, the signals and the exit code.
//!
//! Whatever can block has a thread of its own, so that a stuck reader never delays a Ctrl-C.

pub mod progress;
pub mod signals;
pub mod sink;
pub mod stdin;
pub mod terminal;

mod event;
mod writer;

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rlaunch_actors::os;
use rlaunch_core::output_client::front_end_outcome;
use rlaunch_wire::client::{JobControl, JobStatus, Outcome, Reply};
use rlaunch_wire::job::Signal;
use rlaunch_wire::transcript::Transcript;
use rlaunch_wire::{Rank, exit};
use signal_hook::consts::{SIGINT, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

use self::event::FrontEndEvent;
use self::sink::{Sink, Waker};
use self::writer::Writer;
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, start_thread};
use crate::transcript::directory::OutputDirectory;
use crate::transcript::{Output, fetched, left_files, result_file, summary};
use crate::verbosity;

/// How long a reader may hold up the end of a job that was told to stop.
const READER_PATIENCE: Duration = Duration::from_millis(500);
/// How long a second Ctrl-C waits to hear that the ranks are dead.
const KILL_PATIENCE: Duration = Duration::from_secs(3);
/// How long the head may take to say that it has heard of a stop, before it is not waited for.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);

/// `terminal_rank` is the one under `--pty`, and `own_head` the head of a DVM that was made for this job.
pub fn follow(
    connection: HeadConnection,
    transcript: &Transcript,
    terminal_rank: Option<Rank>,
    own_head: Option<Pid>,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
) -> Result<(), Failure> {
    os::limits::lift();
    let control = connection.control();
    let (writer, happened) = start_threads(connection, transcript, terminal_rank, make_sink)
        .inspect_err(|Failure(why)| {
            control.say(|_| JobControl::Stop(Signal::KILL, why.clone()));
        })?;
    let mut session =
        FrontEnd { control: control.clone(), writer, status: None, ending: Ending::default() };
    session.wait(&happened);
    terminal::restore();
    fetched::remove_partial_files();
    if let Some(head) = own_head.filter(|_| session.ending.outcome.is_some()) {
        let has_job_ended = session.status.as_ref().is_some_and(|job| job.exit_code.is_some());
        if control.is_direct() {
            // It exits right after its last word, and nothing may be left when we return.
            let _ = nix::sys::wait::waitpid(head, None);
        } else if has_job_ended {
            // Another head has ended the DVM. One that was cut off would look for it for minutes.
            let _ = nix::sys::signal::kill(head, nix::sys::signal::SIGTERM);
        }
    }
    let mut outcome = session.ending.into_outcome();
    if let Some(status) = &session.status {
        outcome = front_end_outcome(status, outcome);
    }
    let cause = session.status.as_ref().and_then(|status| status.cause.as_ref());
    let is_expected = verbosity::expects_failures()
        && cause.is_some_and(|cause| cause.rank.is_some())
        && !(exit::TIMEOUT..=exit::NOT_FOUND).contains(&outcome.exit_code);
    session.writer.say_last(outcome.message.clone().filter(|_| !is_expected), READER_PATIENCE);
    if let Some(status) = session.status.map(|status| result_file::concluded(status, &outcome)) {
        session.writer.say_last(left_files::render(&status), READER_PATIENCE);
        session
            .writer
            .say_last(transcript.has_summary.then(|| summary::render(&status)), READER_PATIENCE);
        transcript
            .result_file
            .iter()
            .try_for_each(|path| result_file::write(path.as_ref(), &status))?;
    }
    Failure::check(Outcome { message: None, ..outcome })
}

fn start_threads(
    connection: HeadConnection,
    transcript: &Transcript,
    terminal_rank: Option<Rank>,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
) -> Result<(Writer, Receiver<FrontEndEvent>), Failure> {
    let directory = transcript.output_dir.as_ref().map(|path| OutputDirectory::new(path.into()));
    let mut output = Output::new(transcript, directory, connection.control());
    output.terminal_rank = terminal_rank;
    let is_interactive = terminal_rank.is_some();
    let (events, happened) = mpsc::channel();
    watch_signals(events.clone(), is_interactive)?;
    let writer = Writer::start(|waker| make_sink(output, waker), events.clone())?;
    let (stdin, to_writer) = (stdin::StdinForwarder::start(connection.control())?, writer.sender());
    start_thread(move || dispatch(connection, &stdin, is_interactive, &to_writer, &events))?;
    Ok((writer, happened))
}

fn watch_signals(events: Sender<FrontEndEvent>, is_interactive: bool) -> Result<(), Failure> {
    let all = signals::FOR_THE_JOB.map(|signal| signal as i32);
    let all = all.into_iter().chain(is_interactive.then_some(SIGWINCH));
    let mut signals = signals::catch(all.filter(|&signal| !os::is_ignored(signal)))?;
    start_thread(move || signals.forever().try_for_each(|n| events.send(FrontEndEvent::Signal(n))))
}

fn dispatch(
    mut connection: HeadConnection,
    stdin: &stdin::StdinForwarder,
    is_interactive: bool,
    writer: &Sender<Option<Reply>>,
    events: &Sender<FrontEndEvent>,
) -> Option<()> {
    loop {
        match connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome)) {
            Reply::StdinWanted(number) => {
                // Until the rank runs, Ctrl-C is for rlaunch.
                if is_interactive {
                    terminal::make_raw();
                }
                if let Err(failure) = stdin.send(number) {
                    events.send(FrontEndEvent::StdinFailed(failure)).ok()?;
                }
            }
            Reply::StdinConsumed(chunks) => stdin.consume(chunks),
            Reply::Job(status) => {
                events.send(FrontEndEvent::Status(status.clone())).ok()?;
                writer.send(Some(Reply::Job(status))).ok()?;
            }
            Reply::Cancelled => {
                events.send(FrontEndEvent::Cancelled).ok()?;
                writer.send(Some(Reply::Cancelled)).ok()?;
            }
            Reply::Done(outcome) => {
                events.send(FrontEndEvent::Done(outcome.clone())).ok()?;
                return writer.send(Some(Reply::Done(outcome))).ok();
            }
            reply => writer.send(Some(reply)).ok()?,
        }
    }
}

struct FrontEnd {
    control: Control,
    writer: Writer,
    status: Option<JobStatus>,
    ending: Ending,
}

/// How far the job's end has come.
#[derive(Default)]
struct Ending {
    /// Why this front end stopped the job, which outranks whatever the ranks then did.
    own_reason: Option<Outcome>,
    cancelled: bool,
    kill_deadline: Option<Instant>,
    /// Set until the head has confirmed that it stops the job.
    head_deadline: Option<Instant>,
    outcome: Option<Outcome>,
    /// All output has been written, or what is left has been given up.
    output_settled: bool,
}

impl FrontEnd {
    fn wait(&mut self, happened: &Receiver<FrontEndEvent>) {
        while !self.ending.is_complete() {
            let patience = if self.ending.cancelled { READER_PATIENCE / 4 } else { Duration::MAX };
            match happened.recv_timeout(patience) {
                Ok(FrontEndEvent::Signal(signal)) => self.handle_signal(signal),
                Ok(FrontEndEvent::Cancelled) => {
                    (self.ending.cancelled, self.ending.head_deadline) = (true, None)
                }
                Ok(FrontEndEvent::Status(status)) => self.status = Some(*status),
                Ok(FrontEndEvent::Done(outcome)) => {
                    (self.ending.outcome, self.ending.head_deadline) = (Some(outcome), None)
                }
                Ok(FrontEndEvent::AllWritten { are_last_words_in_view }) => {
                    self.ending.output_settled = true;
                    let cause = self.status.as_ref().and_then(|status| status.cause.as_ref());
                    if let Some((outcome, cause)) = self.ending.outcome.as_mut().zip(cause)
                        && are_last_words_in_view
                    {
                        outcome.message = Some(cause.message.clone());
                    }
                }
                Ok(FrontEndEvent::WriteFailed(error)) => self.handle_write_failure(error),
                Ok(FrontEndEvent::StdinFailed(failure)) => self.stop(Signal::TERM, failure),
                Err(_) if self.writer.is_stuck(READER_PATIENCE) => self.drop_output(),
                Err(_) => {}
            }
        }
    }

    fn handle_signal(&mut self, number: i32) {
        let signal = Signal(number as u8);
        match number {
            SIGUSR1 | SIGUSR2 => self.control.say(|replay| replay.signal(signal)),
            SIGWINCH => {
                self.control.say(|_| os::terminal_size(io::stdin()).map(JobControl::Resize))
            }
            SIGTSTP => {
                // Ranks have no terminal, and the kernel drops a SIGTSTP for such processes.
                self.control.say(|replay| replay.signal(Signal::STOP));
                let _ = signal_hook::low_level::raise(SIGSTOP);
                self.control.say(|replay| replay.signal(Signal::CONT));
            }
            SIGINT if self.ending.own_reason.is_some() => {
                let Failure(outcome) = Failure::silent(exit::by_signal(signal));
                self.control.say(|replay| replay.for_good(JobControl::Stop(Signal::KILL, outcome)));
                self.ending.kill_deadline.get_or_insert(Instant::now() + KILL_PATIENCE);
                self.drop_output();
            }
            _ => self.stop(signal, Failure::silent(exit::by_signal(signal))),
        }
    }

    fn handle_write_failure(&mut self, error: io::Error) {
        self.stop(Signal::TERM, Failure::unwritable(error));
        self.drop_output();
    }

    fn stop(&mut self, signal: Signal, Failure(reason): Failure) {
        if self.ending.own_reason.is_none() {
            self.ending.own_reason = Some(reason.clone());
            self.ending.cancelled = true;
            self.ending.head_deadline =
                self.ending.outcome.is_none().then(|| Instant::now() + HEAD_PATIENCE);
            self.control.say(|replay| replay.for_good(JobControl::Stop(signal, reason)));
        }
    }

    fn drop_output(&mut self) {
        if !std::mem::replace(&mut self.ending.output_settled, true) {
            self.writer.discard();
            self.control.say(|replay| replay.for_good(JobControl::DiscardOutput));
        }
    }
}

impl Ending {
    fn is_complete(&self) -> bool {
        let mut deadlines = self.kill_deadline.iter().chain(&self.head_deadline);
        let out_of_patience = deadlines.any(|&deadline| deadline <= Instant::now());
        out_of_patience || (self.outcome.is_some() && self.output_settled)
    }

    fn into_outcome(self) -> Outcome {
        let mut outcome = self.own_reason.or(self.outcome).unwrap_or_default();
        if self.head_deadline.is_some() {
            let silence = "the head does not answer, so the job may run on\n\
                 if its DVM is still there, `rlaunch ctl jobs` shows the job and `rlaunch ctl kill` ends it";
            outcome.message.get_or_insert(silence.into());
        }
        outcome
    }
}
