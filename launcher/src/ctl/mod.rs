//! `rlaunch ctl`.

pub mod json;
pub mod table;

mod status;

use std::io::{self, Write};

use rlaunch_wire::JobId;
use rlaunch_wire::client::{DrainMode, Event, Reply, Request};

use crate::cli::commands::{CtlCommand, CtlOptions, HostList};
use crate::connection::{Connection, status_of};
use crate::failure::Failure;
use crate::hosts;

pub fn execute(CtlOptions { dvm, command }: CtlOptions) -> Result<(), Failure> {
    let dvm = dvm.as_deref();
    let request = match command {
        CtlCommand::Status(format) => {
            let status = status_of(dvm)?;
            let json = || format!("{}\n", json::status(&status));
            return Ok(print(&if format.json { json() } else { status::render(&status) })?);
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
        CtlCommand::Events { follow, format } => {
            return Connection::open(dvm, &Request::Events { follow })?.finish(
                |reply| match reply {
                    Reply::Event(event) if format.json => {
                        print(&format!("{}\n", json::event(&event)))
                    }
                    Reply::Event(event) => print(&render_event(&event)),
                    _ => Ok(()),
                },
            );
        }
        CtlCommand::Cordon(hosts) => Request::Cordon(names(&hosts)?),
        CtlCommand::Uncordon(hosts) => Request::Uncordon(names(&hosts)?),
        CtlCommand::Drain { hosts, dry_run: true, .. } => {
            Request::Drain(names(&hosts)?, DrainMode::DryRun)
        }
        CtlCommand::Drain { hosts, no_wait: true, .. } => {
            Request::Drain(names(&hosts)?, DrainMode::NoWait)
        }
        CtlCommand::Drain { hosts, .. } => Request::Drain(names(&hosts)?, DrainMode::Wait),
        CtlCommand::Add(list) => Request::Add(hosts::from_lists(&list.hosts)?),
        CtlCommand::Kill { job, signal } => Request::Kill(JobId(job), signal),
    };
    Connection::open(dvm, &request)?.finish(|_| Ok(()))
}

fn names(list: &HostList) -> Result<Vec<String>, Failure> {
    Ok(hosts::from_lists(&list.hosts)?.into_iter().map(|host| host.name).collect())
}

fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

fn render_event(Event { time, kind, message, host, job }: &Event) -> String {
    let subject = host.clone().or(job.map(|job| format!("job {job}"))).unwrap_or_default();
    let (time, message) = (humantime::format_rfc3339_millis(*time), message.replace('\n', "; "));
    format!("{time}  {kind:16}  {subject}: {message}\n")
}
