//! `rlaunch ctl`.

pub mod json;
pub mod status;
pub mod table;
pub mod tree;

mod attach;
mod exec;
mod followed;
mod job_choice;
mod jobs;
mod list_line;
mod metrics;
mod ps;
mod stacks;
mod tail;
mod task_files;
mod tasks;

use std::io::{self, Write};
use std::time::Duration;

use rlaunch_os as os;
use rlaunch_wire::client::{DrainMode, Event, Eviction, Reply, Request};

use self::attach::Selection;
use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::queries::{loads_of, status_of};
use crate::settings::commands::{
    CtlCommand, CtlOptions, DrainOptions, HostList, JobsChoice, LogsOptions,
};
use crate::{agent, hosts, verbosity};

pub fn execute(CtlOptions { choice, command }: CtlOptions) -> Result<(), Failure> {
    agent::go_via(&choice.via, None)?;
    let dvm = choice.dvm.as_deref();
    let id_of = |job| job_choice::resolve(dvm, &job);
    let list_of = |job: Option<_>| job.map_or_else(|| job_choice::only_list(dvm), id_of);
    let ask = |request| HeadConnection::open(dvm, &request)?.finish(|_| Ok(()));
    match command {
        CtlCommand::Status(format) => show_status(dvm, format.json),
        CtlCommand::Jobs(format) => show_jobs(dvm, format.json),
        CtlCommand::Events { follow, format } => show_events(dvm, follow, format.json),
        CtlCommand::Metrics => Ok(print(&metrics::render(&status_of(dvm)?, &loads_of(dvm)?))?),

        CtlCommand::Cordon(hosts) => ask(Request::Cordon(names(&hosts)?)),
        CtlCommand::Uncordon(hosts) => ask(Request::Uncordon(names(&hosts)?)),
        CtlCommand::Drain(options) => ask(drain(&options)?),
        CtlCommand::Add(list) => ask(Request::Add(hosts::from_lists(&list.hosts)?.hosts)),
        CtlCommand::Exec(options) => exec::exec(dvm, options),

        CtlCommand::Kill { job, task: Some(task), signal, .. } => {
            tasks::kill(dvm, list_of(job)?, task, signal)
        }
        CtlCommand::Kill { job: Some(job), signal, .. } => {
            ask(Request::Kill { job: id_of(job)?, signal })
        }
        CtlCommand::Kill { signal, .. } => jobs::kill_all(dvm, signal),
        CtlCommand::Signal { job, signal } => {
            ask(Request::Signal { job: id_of(job)?, signal, ticket: os::random_seed() })
        }
        CtlCommand::Set { job, settings } => ask(Request::Set { job: id_of(job)?, settings }),
        CtlCommand::Release { job } => ask(Request::Release(id_of(job)?)),
        CtlCommand::Wait(JobsChoice { job: Some(job), .. }) => jobs::wait(dvm, id_of(job)?),
        CtlCommand::Wait(_) => jobs::wait_for_all(dvm),

        CtlCommand::Tasks { job, format } => {
            let job = list_of(job)?;
            Ok(print(&tasks::list(dvm, job, format.json)?)?)
        }
        CtlCommand::Ps { job, format } => {
            let job = job.map(id_of).transpose()?;
            Ok(print(&ps::processes(dvm, job, format.json)?)?)
        }
        CtlCommand::Stacks { job, format } => {
            let job = match job {
                Some(job) => id_of(job)?,
                None => job_choice::only_running(dvm)?,
            };
            Ok(print(&stacks::stacks(dvm, job, format.json)?)?)
        }
        CtlCommand::Attach { job } => {
            let outcome = attach::follow(dvm, id_of(job)?, Selection::ALL)?;
            Failure::check(outcome)
        }
        CtlCommand::Logs(LogsOptions { job, rank, task, tail, follow }) => {
            // Unlike `attach`, this does not fail with the job.
            attach::follow(dvm, list_of(job)?, Selection { rank, task, tail, follows: follow })?;
            Ok(())
        }
    }
}

fn show_status(dvm: Option<&str>, as_json: bool) -> Result<(), Failure> {
    let status = status_of(dvm)?;
    let text =
        if as_json { format!("{}\n", json::status(&status)) } else { status::render(&status) };
    Ok(print(&text)?)
}

fn show_jobs(dvm: Option<&str>, as_json: bool) -> Result<(), Failure> {
    let jobs = status_of(dvm)?.jobs;
    let text =
        if as_json { format!("{}\n", json::jobs(&jobs)) } else { status::render_jobs(jobs.iter()) };
    Ok(print(&text)?)
}

fn show_events(dvm: Option<&str>, follow: bool, as_json: bool) -> Result<(), Failure> {
    HeadConnection::open(dvm, &Request::Events { follow })?.finish(|reply| match reply {
        Reply::Event { event, .. } if as_json => print(&format!("{}\n", json::event(&event))),
        Reply::Event { event, .. } => print(&render_event(&event)),
        _ => Ok(()),
    })
}

fn drain(options: &DrainOptions) -> Result<Request, Failure> {
    let &DrainOptions { ref hosts, no_wait, dry_run, now, timeout, signal, grace, force } = options;
    let mode = if dry_run {
        DrainMode::DryRun
    } else if no_wait {
        DrainMode::NoWait
    } else {
        DrainMode::Wait
    };
    let patience = match timeout {
        None if now => Some(Duration::ZERO),
        timeout => timeout,
    };
    let eviction = Eviction { signal, grace, force };
    let deadline = patience.map(|after| (after, eviction));
    Ok(Request::Drain { hosts: names(hosts)?, mode, deadline })
}

fn names(list: &HostList) -> Result<Vec<String>, Failure> {
    Ok(hosts::from_lists(&list.hosts)?.hosts.into_iter().map(|host| host.name).collect())
}

fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

fn render_event(event: &Event) -> String {
    let time = humantime::format_rfc3339_millis(event.time);
    let kind = event.kind;
    let subject = verbosity::subject(event);
    let message = event.message.replace('\n', "; ");
    format!("{time}  {kind:16}  {subject}: {message}\n")
}
