//! `rlaunch ctl`.

pub mod json;
pub mod status;
pub mod table;

mod attach;
mod exec;
mod job_choice;
mod metrics;
mod ranks;

use std::io::{self, Write};
use std::time::Duration;

use rlaunch_actors::os;
use rlaunch_core::text::name_jobs;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{DrainMode, Event, Eviction, JobState, Outcome, Reply, Request};
use rlaunch_wire::job::Signal;

use self::attach::Selection;
use crate::cli::commands::{
    CtlCommand, CtlOptions, DrainOptions, HostList, JobsChoice, LogsOptions,
};
use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::queries::{loads_of, read_status, status_of};
use crate::reach::choose_dvm;
use crate::transcript::left_files;
use crate::{agent, handover, hosts, outcomes, verbosity};

const MAX_KILLS_AT_ONCE: usize = 256;

pub fn execute(CtlOptions { choice, command }: CtlOptions) -> Result<(), Failure> {
    agent::go_via(&choice.via, None)?;
    let dvm = choice.dvm.as_deref();
    let id = |job| job_choice::resolve(dvm, &job);
    let request = match command {
        CtlCommand::Status(format) => {
            return Ok(print(&describe(&choose_dvm(dvm)?, format.json)?)?);
        }
        CtlCommand::Jobs(format) => {
            let jobs = status_of(dvm)?.jobs;
            let json = || format!("{}\n", json::jobs(&jobs));
            return Ok(print(&if format.json {
                json()
            } else {
                status::render_jobs(jobs.iter())
            })?);
        }
        CtlCommand::Events { follow, format } => return show_events(dvm, follow, format.json),
        CtlCommand::Cordon(hosts) => Request::Cordon(names(&hosts)?),
        CtlCommand::Uncordon(hosts) => Request::Uncordon(names(&hosts)?),
        CtlCommand::Drain(options) => drain(&options)?,
        CtlCommand::Add(list) => Request::Add(hosts::from_lists(&list.hosts)?.hosts),
        CtlCommand::Kill { jobs: JobsChoice { job: Some(job), .. }, signal } => {
            Request::Kill(id(job)?, signal)
        }
        CtlCommand::Kill { signal, .. } => return kill_all(dvm, signal),
        CtlCommand::Signal { job, signal } => Request::Signal(id(job)?, signal, os::random_seed()),
        CtlCommand::Set { job, settings } => Request::Set(id(job)?, settings),
        CtlCommand::Wait(JobsChoice { job: Some(job), .. }) => return wait(dvm, id(job)?),
        CtlCommand::Wait(_) => return wait_for_all(dvm),
        CtlCommand::Ps { job, format } => {
            return Ok(print(&ranks::processes(dvm, job.map(id).transpose()?, format.json)?)?);
        }
        CtlCommand::Stacks { job, format } => {
            let job = job.map_or_else(|| job_choice::only_running(dvm), id)?;
            return Ok(print(&ranks::stacks(dvm, job, format.json)?)?);
        }
        CtlCommand::Release { job } => Request::Release(id(job)?),
        CtlCommand::Metrics => {
            return Ok(print(&metrics::render(&status_of(dvm)?, &loads_of(dvm)?))?);
        }
        CtlCommand::Attach { job } => {
            return Failure::check(attach::follow(dvm, id(job)?, Selection::ALL)?);
        }
        CtlCommand::Logs(LogsOptions { job, rank, tail, follow }) => {
            return attach::follow(dvm, id(job)?, Selection { rank, tail, follows: follow })
                .map(drop);
        }
        CtlCommand::Exec(options) => return exec::exec(dvm, options),
    };
    HeadConnection::open(dvm, &request)?.finish(|_| Ok(()))
}

fn describe(dvm: &str, as_json: bool) -> Result<String, Failure> {
    let status = HeadConnection::open_own(dvm, &Request::Status)?.map(read_status).transpose()?;
    Ok(match (status, as_json) {
        (Some(status), true) => format!("{}\n", json::status(&status)),
        (Some(status), false) => status::render(&status),
        (None, true) => format!("{}\n", handover::status_json(dvm)?),
        (None, false) => handover::status_text(dvm)?,
    })
}

fn wait(dvm: Option<&str>, job: JobId) -> Result<(), Failure> {
    let mut announcer = left_files::Announcer::default();
    outcomes::wait(dvm, job)?.try_for_each(|reply| match reply {
        Reply::Done(outcome) => Failure::check(outcome),
        Reply::Leftovers(notice) => {
            say(&rlaunch_core::leftovers::describe(&notice));
            Ok(())
        }
        Reply::Note(note) => {
            say(&note);
            Ok(())
        }
        Reply::Job(status) => {
            announcer.hear(&status);
            Ok(())
        }
        _ => Ok(()),
    })
}

/// Also for jobs that come meanwhile. It fails as the first job that has, among all that the DVM remembers.
fn wait_for_all(dvm: Option<&str>) -> Result<(), Failure> {
    let list =
        || status_of(dvm).map(|it| Vec::from_iter(it.jobs.into_iter().filter(|job| !job.is_exec)));
    let mut jobs = list()?;
    while let Some(last) = jobs.iter_mut().rfind(|job| job.exit_code.is_none()) {
        for reply in outcomes::wait(dvm, last.id)? {
            match reply {
                Reply::Job(status) => *last = *status,
                Reply::Done(outcome) if last.exit_code.is_none() => return Err(Failure(outcome)),
                _ => {}
            }
        }
        // A DVM that was made for one job ends with it.
        jobs = list().unwrap_or(jobs);
    }
    for places in jobs.iter().filter_map(left_files::render) {
        say(&places);
    }
    let failed = Vec::from_iter(jobs.iter().filter(|job| job.exit_code != Some(0)));
    let Some(first) = failed.first() else { return Ok(()) };
    let names = name_jobs(failed.iter().map(|job| job.id));
    Err(Failure(Outcome::failure(
        first.outcome().exit_code,
        format!("{names} did not succeed; `rlaunch ctl jobs` says why"),
    )))
}

/// The queue's last job goes first, so that none starts in the place of another.
fn kill_all(dvm: Option<&str>, signal: Signal) -> Result<(), Failure> {
    let jobs = status_of(dvm)?.jobs.into_iter().rev().filter(|job| job.exit_code.is_none());
    let mut ending = Vec::new();
    for job in jobs {
        let mut connection = HeadConnection::open(dvm, &Request::Kill(job.id, signal))?;
        // Grace periods pass side by side, as far as there are descriptors.
        match job.state == JobState::Queued || ending.len() == MAX_KILLS_AT_ONCE {
            true => connection.finish(|_| Ok(()))?,
            false => ending.push(connection),
        }
    }
    ending.iter_mut().try_for_each(|connection| connection.finish(|_| Ok(())))
}

fn show_events(dvm: Option<&str>, follow: bool, as_json: bool) -> Result<(), Failure> {
    HeadConnection::open(dvm, &Request::Events { follow })?.finish(|reply| match reply {
        Reply::Event(_, event) if as_json => print(&format!("{}\n", json::event(&event))),
        Reply::Event(_, event) => print(&render_event(&event)),
        _ => Ok(()),
    })
}

fn drain(options: &DrainOptions) -> Result<Request, Failure> {
    let &DrainOptions { ref hosts, no_wait, dry_run, now, timeout, signal, grace, force } = options;
    let mode = match (dry_run, no_wait) {
        (true, _) => DrainMode::DryRun,
        (_, true) => DrainMode::NoWait,
        _ => DrainMode::Wait,
    };
    let after = timeout.or(now.then_some(Duration::ZERO));
    Ok(Request::Drain(
        names(hosts)?,
        mode,
        after.map(|after| (after, Eviction { signal, grace, force })),
    ))
}

fn names(list: &HostList) -> Result<Vec<String>, Failure> {
    Ok(hosts::from_lists(&list.hosts)?.hosts.into_iter().map(|host| host.name).collect())
}

fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

fn render_event(event @ Event { time, kind, message, .. }: &Event) -> String {
    let subject = verbosity::subject(event);
    let (time, message) = (humantime::format_rfc3339_millis(*time), message.replace('\n', "; "));
    format!("{time}  {kind:16}  {subject}: {message}\n")
}
