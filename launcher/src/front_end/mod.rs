//! Follows a running job: the terminal, the signals and the exit code.
//!
//! Whatever can block has a thread of its own, so that a stuck reader never delays a Ctrl-C.

pub mod progress;
pub mod signals;
pub mod sink;
pub mod stdin;
pub mod terminal;

mod ending;
mod event;
mod writer;

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::output_client::front_end_outcome;
use rlaunch_os as os;
use rlaunch_wire::client::{Cause, JobControl, JobStatus, Outcome, Reply};
use rlaunch_wire::job::Signal;
use rlaunch_wire::transcript::Transcript;
use rlaunch_wire::{Rank, exit};
use signal_hook::consts::{SIGINT, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

use self::ending::Ending;
use self::event::FrontEndEvent;
use self::sink::{Sink, Waker};
use self::writer::Writer;
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, start_thread};
use crate::transcript::directory::OutputDirectory;
use crate::transcript::summary::TaskUsage;
use crate::transcript::{Output, fetched, left_files, result_file, summary};
use crate::verbosity;

/// How long a reader may hold up the end of a job that was told to stop.
const READER_PATIENCE: Duration = Duration::from_millis(500);

/// Follows the job to its end, and fails as it has.
///
/// `terminal_rank` is the rank under `--pty`, and `own_head` the head of a DVM that was made for this job.
pub fn follow(
    connection: HeadConnection,
    transcript: &Transcript,
    terminal_rank: Option<Rank>,
    own_head: Option<Pid>,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
) -> Result<(), Failure> {
    let front_end = await_end(connection, transcript, terminal_rank, make_sink)?;
    if let Some(head) = own_head {
        front_end.see_head_out(head);
    }
    front_end.conclude(transcript, |_, _| {})
}

/// Follows a detached list. It ends for others only after `record` has had its last status, so
/// whoever has waited for it finds all its files.
pub fn follow_detached(
    connection: HeadConnection,
    transcript: &Transcript,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
    record: impl FnOnce(&JobStatus, Option<&TaskUsage>),
) -> Result<(), Failure> {
    let mut front_end = await_end(connection, transcript, None, make_sink)?;
    let waiting_head = front_end.waiting_head.take();
    let result = front_end.conclude(transcript, record);
    let exit_code = result.err().map_or(0, Failure::report);
    if let Some(mut connection) = waiting_head {
        connection.control().send_for_good(JobControl::Recorded);
        // The outcome is the one that has just been recorded.
        let _ = connection.finish(|_| Ok(()));
    }
    Failure::check(Outcome { exit_code, message: None })
}

fn await_end(
    connection: HeadConnection,
    transcript: &Transcript,
    terminal_rank: Option<Rank>,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
) -> Result<FrontEnd, Failure> {
    os::limits::lift();
    let control = connection.control();
    let (writer, happened) = start_threads(connection, transcript, terminal_rank, make_sink)
        .inspect_err(|Failure(why)| {
            control.send(JobControl::Stop { signal: Signal::KILL, outcome: why.clone() });
        })?;
    let mut front_end = FrontEnd {
        control,
        writer,
        status: None,
        task_usage: None,
        ending: Ending::default(),
        waiting_head: None,
    };
    front_end.wait(&happened);

    terminal::restore();
    fetched::remove_partial_files();
    Ok(front_end)
}

fn start_threads(
    connection: HeadConnection,
    transcript: &Transcript,
    terminal_rank: Option<Rank>,
    make_sink: impl FnOnce(Output, Waker) -> Result<Box<dyn Sink>, Failure>,
) -> Result<(Writer, Receiver<FrontEndEvent>), Failure> {
    let directory = transcript.output_dir.as_ref().map(|path| OutputDirectory::new(path.into()));
    let mut output = Output::new(transcript, directory, connection.control());
    output.printer.terminal_rank = terminal_rank;
    let is_interactive = terminal_rank.is_some();
    let (events, happened) = mpsc::channel();
    watch_signals(events.clone(), is_interactive)?;
    let writer = Writer::start(|waker| make_sink(output, waker), events.clone())?;
    let stdin = stdin::StdinForwarder::start(connection.control())?;
    let to_writer = writer.sender();
    start_thread(move || dispatch(connection, &stdin, is_interactive, &to_writer, &events))?;
    Ok((writer, happened))
}

fn watch_signals(events: Sender<FrontEndEvent>, is_interactive: bool) -> Result<(), Failure> {
    let mut wanted = Vec::from(signals::FOR_THE_JOB.map(|signal| signal as i32));
    if is_interactive {
        wanted.push(SIGWINCH);
    }
    wanted.retain(|&signal| !os::is_ignored(signal));
    let mut signals = signals::catch(wanted)?;
    start_thread(move || {
        for signal in signals.forever() {
            if events.send(FrontEndEvent::Signal(signal)).is_err() {
                return;
            }
        }
    })
}

/// Gives each of the head's replies to the thread that it is for, until the last or until that thread is gone.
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
            Reply::Job(status) if status.is_detached_list() && status.exit_code.is_some() => {
                let outcome = status.outcome();
                events.send(FrontEndEvent::Status(status)).ok()?;
                events.send(FrontEndEvent::RecordDue(connection.into())).ok()?;
                events.send(FrontEndEvent::Done(outcome.clone())).ok()?;
                return writer.send(Some(Reply::Done(outcome))).ok();
            }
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
    task_usage: Option<TaskUsage>,
    ending: Ending,
    /// The line of a head that waits for a detached list's record.
    waiting_head: Option<Box<HeadConnection>>,
}

impl FrontEnd {
    fn wait(&mut self, happened: &Receiver<FrontEndEvent>) {
        while !self.ending.is_complete() {
            // Only a job that was told to stop has deadlines to look at.
            let patience =
                if self.ending.is_cancelled() { READER_PATIENCE / 4 } else { Duration::MAX };
            match happened.recv_timeout(patience) {
                Ok(event) => self.handle(event),
                Err(_) if self.writer.is_stuck(READER_PATIENCE) => self.drop_output(),
                Err(_) => {}
            }
        }
    }

    fn handle(&mut self, event: FrontEndEvent) {
        match event {
            FrontEndEvent::Signal(signal) => self.handle_signal(signal),
            FrontEndEvent::Cancelled => self.ending.hear_cancelled(),
            FrontEndEvent::Status(status) => self.status = Some(*status),
            FrontEndEvent::RecordDue(connection) => self.waiting_head = Some(connection),
            FrontEndEvent::Done(outcome) => self.ending.hear_outcome(outcome),
            FrontEndEvent::AllWritten { is_stderr_tail_in_view, task_usage } => {
                self.task_usage = task_usage;
                self.ending.settle_output();
                // The head's message would repeat the end of the rank's stderr.
                if is_stderr_tail_in_view && let Some(cause) = self.cause() {
                    self.ending.reword(cause.message.clone());
                }
            }
            FrontEndEvent::WriteFailed(error) => {
                self.stop(Signal::TERM, Failure::unwritable(error));
                self.drop_output();
            }
            FrontEndEvent::StdinFailed(failure) => self.stop(Signal::TERM, failure),
        }
    }

    fn handle_signal(&mut self, number: i32) {
        let signal = Signal(number as u8);
        match number {
            SIGUSR1 | SIGUSR2 => self.control.send_signal(signal),
            SIGWINCH => {
                if let Some(size) = os::terminal_size(io::stdin()) {
                    self.control.send(JobControl::Resize(size));
                }
            }
            SIGTSTP => {
                // Ranks have no terminal, and the kernel drops a SIGTSTP for such processes.
                self.control.send_signal(Signal::STOP);
                let _ = signal_hook::low_level::raise(SIGSTOP);
                self.control.send_signal(Signal::CONT);
            }
            SIGINT if self.ending.was_stopped_here() => {
                let Failure(outcome) = Failure::silent(exit::by_signal(signal));
                self.control.send_for_good(JobControl::Stop { signal: Signal::KILL, outcome });
                self.ending.await_kill();
                self.drop_output();
            }
            _ => self.stop(signal, Failure::silent(exit::by_signal(signal))),
        }
    }

    fn stop(&mut self, signal: Signal, Failure(reason): Failure) {
        if self.ending.was_stopped_here() {
            return;
        }
        self.ending.stop_here(reason.clone());
        self.control.send_for_good(JobControl::Stop { signal, outcome: reason });
    }

    fn drop_output(&mut self) {
        if self.ending.is_output_settled() {
            return;
        }
        self.ending.settle_output();
        self.writer.discard();
        self.control.send_for_good(JobControl::DiscardOutput);
    }

    fn cause(&self) -> Option<&Cause> {
        self.status.as_ref()?.cause.as_ref()
    }

    /// For the head of a DVM that was made for this job.
    fn see_head_out(&self, head: Pid) {
        if !self.ending.has_outcome() {
            return;
        }
        let has_job_ended = self.status.as_ref().is_some_and(|job| job.exit_code.is_some());
        if self.control.is_direct() {
            // The head exits right after its last reply, and nothing may be left when we return.
            let _ = nix::sys::wait::waitpid(head, None);
        } else if has_job_ended {
            // Another head has ended the DVM. One that was cut off would look for it for minutes.
            let _ = nix::sys::signal::kill(head, nix::sys::signal::SIGTERM);
        }
    }

    /// Says how the job has ended, and writes its result file.
    fn conclude(
        self,
        transcript: &Transcript,
        record: impl FnOnce(&JobStatus, Option<&TaskUsage>),
    ) -> Result<(), Failure> {
        let has_rank_failed = self.cause().is_some_and(|cause| cause.rank.is_some());
        let Self { writer, status, task_usage, ending, .. } = self;
        let mut outcome = ending.into_outcome();
        if let Some(status) = &status {
            outcome = front_end_outcome(status, outcome);
        }

        let is_own_exit_code = (exit::TIMEOUT..=exit::NOT_FOUND).contains(&outcome.exit_code);
        let is_expected = verbosity::expects_failures() && has_rank_failed && !is_own_exit_code;
        if !is_expected && let Some(message) = &outcome.message {
            writer.say_last(message, READER_PATIENCE);
        }

        if let Some(status) = status {
            let mut status = result_file::concluded(status, &outcome);
            if let Some(usage) = &task_usage {
                usage.complete(&mut status);
            }
            if let Some(places) = left_files::render(&status) {
                writer.say_last(&places, READER_PATIENCE);
            }
            if transcript.has_summary {
                writer.say_last(&summary::render(&status, task_usage.as_ref()), READER_PATIENCE);
            }
            record(&status, task_usage.as_ref());
            if let Some(path) = &transcript.result_file {
                result_file::write(path.as_ref(), &status, task_usage.as_ref())?;
            }
        }
        Failure::check(Outcome { message: None, ..outcome })
    }
}
