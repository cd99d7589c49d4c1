//! Stands in for a detached job's front end, and writes its output and result to files.
//!
//! It is a process of its own, so that a slow disk never holds up the head, and so that it knows
//! what it has written when a new head sends some of that again. Among several heads it ends with its
//! own, and the next leader's writer goes on from its bookmark.
//!
//! A detached task list gets one only if its front end has died, to record that.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use rlaunch_wire::client::{JobControl, JobStatus, Reply, Request};
use rlaunch_wire::job::Signal;
use rlaunch_wire::transcript::Transcript;
use rlaunch_wire::{JobId, frame};

use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, say};
use crate::front_end::sink::Sink;
use crate::outcomes;
use crate::transcript::directory::{OutputDirectory, Owner};
use crate::transcript::{Output, detached, fetched, left_files, result_file, summary};
use crate::verbosity::Verbosity;

pub fn run(dvm: &OsStr, job: &OsStr) -> Result<(), Failure> {
    rlaunch_os::signals::survive_requests();
    let dvm = dvm.to_string_lossy();
    let job = JobId(job.to_string_lossy().parse().map_err(Failure::usage)?);
    let mut connection = call_head(&dvm, job)?;
    let Reply::Transcript { transcript, umask: mask, ends_dvm, bookmark } = connection.receive()?
    else {
        return Ok(());
    };
    let _ = nix::sys::prctl::set_name(c"rlaunch-output");
    umask(Mode::from_bits_truncate(mask));
    if transcript.is_verbose {
        Verbosity::VERBOSE.apply();
    }

    let default_name = detached::default_name(&dvm, job);
    let mut directory = chosen_directory(&transcript, &default_name);
    let has_successor = bookmark.is_some();
    if has_successor {
        connection.stay_with_head();
        // This machine may not be the one that the job came from.
        if directory.path.parent().is_some_and(|parent| fs::create_dir_all(parent).is_err()) {
            let here = std::path::absolute(default_name)?;
            directory = OutputDirectory::of_detached_job(here, Owner::Rlaunch);
        }
    }

    let path = directory.path.clone();
    let mut output = Output::new(&transcript, Some(directory), connection.control());
    if let Some(bookmark) = bookmark {
        output.go_on_from(bookmark);
    }
    let writer = OutputWriter {
        transcript: &transcript,
        directory: path,
        ending_dvm: ends_dvm.then_some(&dvm),
        has_successor,
        output,
        control: connection.control(),
        status: None,
        recorded: None,
        has_failed: false,
        announcer: left_files::Announcer::default(),
    };
    writer.follow(connection)
}

/// The head that has started this process is at the other end of its standard input.
fn call_head(dvm: &str, job: JobId) -> Result<HeadConnection, Failure> {
    let request = frame::encode(&Request::Record(job));
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // If the head is gone already, the next one is asked.
    let _ = line.write_all(&request);
    Ok(HeadConnection::adopt(dvm, line, request)?)
}

fn chosen_directory(transcript: &Transcript, default_name: &str) -> OutputDirectory {
    match &transcript.output_dir {
        Some(chosen) => OutputDirectory::of_detached_job(chosen.into(), Owner::User),
        None => {
            let path = Path::new(&transcript.submit_dir).join(default_name);
            OutputDirectory::of_detached_job(path, Owner::Rlaunch)
        }
    }
}

struct OutputWriter<'a> {
    transcript: &'a Transcript,
    directory: PathBuf,
    /// The DVM's name, if it ends with this job.
    ending_dvm: Option<&'a str>,
    /// If its head is lost, the next leader starts a writer of its own.
    has_successor: bool,
    output: Output,
    control: Control,
    /// The last that the head has sent.
    status: Option<JobStatus>,
    /// The end that was last written down. The head may tell of the same one more than once.
    recorded: Option<JobStatus>,
    /// A write has failed, so no more output is written and the job is being stopped.
    has_failed: bool,
    announcer: left_files::Announcer,
}

impl OutputWriter<'_> {
    fn follow(mut self, mut connection: HeadConnection) -> Result<(), Failure> {
        loop {
            // Hosts keep their last output until they hear of it, so no further reply may come before then.
            if connection.is_idle()
                && !self.has_failed
                && let Err(error) = self.output.save()
            {
                self.stop_job(Failure::unwritable(error));
            }
            match connection.receive_frame() {
                Ok(Some(done @ Reply::Done(_))) => {
                    // The job is over, so a failure has nothing left to stop.
                    let _ = self.write(&done);
                    return Ok(());
                }
                Ok(Some(reply)) => self.handle(reply),
                Ok(None) => {}
                Err(failure) => return self.handle_loss_of_head(failure),
            }
        }
    }

    fn handle(&mut self, reply: Reply) {
        let mut result = self.write(&reply);
        let mut has_ended = false;
        if let Reply::Job(status) = reply {
            let output_dir = status.attempt.map(|_| self.directory.clone().into());
            let status = JobStatus { output_dir, ..*status };
            has_ended = status.exit_code.is_some();
            if has_ended && result.is_ok() {
                result = self.record(&status);
            }
            self.status = Some(status);
        }

        match result {
            Err(failure) if !self.has_failed => self.stop_job(failure),
            _ if has_ended => self.control.send(JobControl::Recorded),
            _ => {}
        }
    }

    fn handle_loss_of_head(&mut self, failure: Failure) -> Result<(), Failure> {
        if self.has_successor {
            return Ok(());
        }
        let Some(status) = self.status.take() else { return Err(failure) };
        let Failure(outcome) = failure;
        self.record(&result_file::concluded(status, &outcome))
    }

    fn write(&mut self, reply: &Reply) -> Result<(), Failure> {
        if self.has_failed {
            return Ok(());
        }
        self.output.show(reply).map_err(Failure::unwritable)
    }

    /// The head then says how the job stands after that.
    fn stop_job(&mut self, Failure(outcome): Failure) {
        self.has_failed = true;
        self.control.send_for_good(JobControl::DiscardOutput);
        self.control.send_for_good(JobControl::Stop { signal: Signal::TERM, outcome });
    }

    /// Writes down how the job has ended.
    fn record(&mut self, status: &JobStatus) -> Result<(), Failure> {
        if self.recorded.as_ref() == Some(status) {
            return Ok(());
        }
        self.recorded = Some(status.clone());

        self.announcer.hear(status);
        fetched::remove_partial_files();
        if let Some(dvm) = self.ending_dvm {
            outcomes::keep(dvm, status);
        }
        if let Some(cause) = &status.cause
            && status.attempt.is_some()
        {
            say(&cause.explain());
        }
        if self.transcript.has_summary {
            say(&summary::render(status, None));
        }

        if let Some(folder) = &status.output_dir {
            detached::write_outcome(folder.as_ref(), status, None);
        }
        match &self.transcript.result_file {
            Some(path) => result_file::write(path.as_ref(), status, None),
            None => Ok(()),
        }
    }
}
