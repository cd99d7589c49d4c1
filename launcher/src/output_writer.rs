//! Stands in for a detached job's front end, and writes its output and result to files.
//!
//! It is a process of its own, so that a slow disk never holds up the head, and so that it knows
//! what it has written when a new head sends some of that again. Among several heads it ends with its
//! own, and the next leader's writer goes on from its bookmark.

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

use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::front_end::sink::Sink;
use crate::outcomes;
use crate::transcript::directory::{OUTCOME, OutputDirectory, Owner};
use crate::transcript::{Output, fetched, left_files, result_file, summary};
use crate::verbosity::Verbosity;

pub fn run(dvm: &OsStr, job: &OsStr) -> Result<(), Failure> {
    rlaunch_actors::os::signals::survive_requests();
    let (dvm, job) = (dvm.to_string_lossy(), job.to_string_lossy());
    let request = frame::encode(&Request::Record(JobId(job.parse().map_err(Failure::usage)?)));
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // If the head is gone already, the next one is asked.
    let _ = line.write_all(&request);
    let mut connection = HeadConnection::adopt(&dvm, line, request)?;
    let Reply::Transcript { transcript, umask: mask, ends_dvm, bookmark } = connection.receive()?
    else {
        return Ok(());
    };
    let _ = nix::sys::prctl::set_name(c"rlaunch-output");
    umask(Mode::from_bits_truncate(mask));
    if transcript.is_verbose {
        Verbosity::VERBOSE.apply();
    }
    let (mut path, mut owner) = match &transcript.output_dir {
        Some(chosen) => (PathBuf::from(chosen), Owner::User),
        None => {
            (Path::new(&transcript.submit_dir).join(format!("rlaunch-{dvm}-{job}")), Owner::Rlaunch)
        }
    };
    let has_heir = bookmark.is_some();
    if has_heir {
        connection.stay_with_head();
        // This machine may not be the one that the job came from.
        if path.parent().is_some_and(|parent| fs::create_dir_all(parent).is_err()) {
            (path, owner) = (std::path::absolute(format!("rlaunch-{dvm}-{job}"))?, Owner::Rlaunch);
        }
    }
    let control = connection.control();
    let directory = OutputDirectory::of_detached_job(path.clone(), owner);
    let mut output = Output::new(&transcript, Some(directory), control.clone());
    bookmark.into_iter().for_each(|bookmark| output.go_on_from(bookmark));
    let (mut known, mut recorded, mut has_failed) = (None::<JobStatus>, None, false);
    let mut announcer = left_files::Announcer::default();
    // The head may tell of the same end more than once.
    let mut record = |status: JobStatus| match recorded.replace(status.clone()) {
        Some(last) if last == status => Ok(()),
        _ => {
            announcer.hear(&status);
            write_down(&transcript, &status, ends_dvm.then_some(&dvm))
        }
    };
    // The head then says how the job stands after that.
    let stop_job = |Failure(outcome)| {
        control.say(|replay| replay.for_good(JobControl::DiscardOutput));
        control.say(|replay| replay.for_good(JobControl::Stop(Signal::TERM, outcome)));
    };
    loop {
        // Hosts keep their last output until they hear of it, so no further reply may come before then.
        if connection.is_idle()
            && !has_failed
            && let Err(error) = output.save()
        {
            has_failed = true;
            stop_job(Failure::unwritable(error));
        }
        let reply = match (connection.receive_frame(), known.as_ref()) {
            (Ok(Some(reply)), _) => reply,
            (Ok(None), _) => continue,
            (Err(_), _) if has_heir => return Ok(()),
            (Err(Failure(outcome)), Some(status)) => {
                return record(result_file::concluded(status.clone(), &outcome));
            }
            (Err(failure), None) => return Err(failure),
        };
        let mut result =
            if has_failed { Ok(()) } else { output.show(&reply).map_err(Failure::unwritable) };
        let ended = match reply {
            Reply::Done(_) => return Ok(()),
            Reply::Job(status) => {
                let output_dir = status.attempt.map(|_| path.clone().into());
                known = Some(JobStatus { output_dir, ..*status });
                known.clone().filter(|status| status.exit_code.is_some())
            }
            _ => None,
        };
        if let Some(status) = ended.clone().filter(|_| result.is_ok()) {
            result = record(status);
        }
        match result {
            Err(failure) if !std::mem::replace(&mut has_failed, true) => stop_job(failure),
            _ => control.say(|_| ended.map(|_| JobControl::Recorded)),
        }
    }
}

fn write_down(
    transcript: &Transcript,
    status: &JobStatus,
    ending_dvm: Option<&str>,
) -> Result<(), Failure> {
    fetched::remove_partial_files();
    ending_dvm.inspect(|dvm| outcomes::keep(dvm, status));
    if let Some(cause) = status.cause.as_ref().filter(|_| status.attempt.is_some()) {
        say(&cause.explain());
    }
    if transcript.has_summary {
        say(&summary::render(status));
    }
    let in_folder = status.output_dir.as_ref().map(|folder| Path::new(folder).join(OUTCOME));
    // The user has not asked for this one, and may have moved the folder.
    let _ = in_folder.map(|path| result_file::write(&path, status).map_err(Failure::report));
    transcript.result_file.as_ref().map_or(Ok(()), |path| result_file::write(path.as_ref(), status))
}
