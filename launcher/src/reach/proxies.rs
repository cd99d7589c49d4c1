//! Reaches a DVM through the agent, which runs rlaunch as a proxy on one of its hosts.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rlaunch_actors::head::{Agent, Forwarding};
use rlaunch_actors::os;
use rlaunch_core::text::{fold, last_lines};
use rlaunch_wire::exit;
use rlaunch_wire::host::HostSpec;

use super::line::{Line, Obstacle, read_greeting};
use crate::failure::{Failure, start_thread};

/// Begins the line after which a proxy's output is the DVM's, whatever a shell has printed before.
pub const PROXY_MARK: &str = "rlaunch proxy to ";
/// How long one host's login has to itself.
const PROXY_STAGGER: Duration = Duration::from_millis(250);
/// For a login to a host that may have lost power.
const PROXY_WAIT: Duration = Duration::from_secs(15);

/// Reaches a DVM that no longer has its head here. `was_served` if this command has reached it before.
pub(super) fn follow(
    forwarding: &Forwarding,
    dvm: &str,
    was_served: bool,
) -> Result<Line, Obstacle> {
    let Forwarding { identity, agent, hosts } = forwarding;
    match race_proxies(agent, hosts, dvm, Some(*identity)) {
        Err(absence @ Obstacle::Absent(_)) => {
            Forwarding::remove(dvm, *identity);
            Err(absence)
        }
        Err(Obstacle::Failure(failure)) if !was_served => {
            let advice = format!(
                "DVM {dvm} may still run there; if it has ended, `rlaunch dvm stop --force {dvm}` forgets it"
            );
            Err(failure.followed_by(&advice).into())
        }
        result => result,
    }
}

/// The DVM counts as absent only if all the hosts say so.
pub(super) fn race_proxies(
    agent: &Agent,
    hosts: &[HostSpec],
    dvm: &str,
    identity: Option<u64>,
) -> Result<Line, Obstacle> {
    let (report, results) = mpsc::channel();
    let (mut waiting, mut running, mut obstacle) = (hosts.iter(), 0, None);
    loop {
        if let Some(host) = waiting.next() {
            start_proxy(agent, host, dvm, report.clone())?;
            running += 1;
        } else if running == 0 {
            return Err(obstacle.unwrap_or(Obstacle::Silence));
        }
        let result = match results.recv_timeout(if waiting.len() > 0 {
            PROXY_STAGGER
        } else {
            PROXY_WAIT
        }) {
            Ok(result) => result,
            Err(_) if waiting.len() > 0 => continue,
            Err(_) => {
                let hosts = fold(hosts.iter().map(|host| &*host.name));
                return Err(Failure::internal(format!(
                    "{hosts}: the agent brought no answer in time"
                ))
                .into());
            }
        };
        running -= 1;
        obstacle = match result {
            Ok(line) if identity.is_none_or(|wanted| wanted == line.greeting.identity) => {
                return Ok(line);
            }
            Ok(_) => {
                obstacle.or(Some(Obstacle::Absent(Failure::usage(format!("DVM {dvm} has ended")))))
            }
            Err(absence @ Obstacle::Absent(_)) => obstacle.or(Some(absence)),
            Err(other) => Some(other),
        };
    }
}

/// The agent ends when its line is closed.
fn start_proxy(
    agent: &Agent,
    host: &HostSpec,
    dvm: &str,
    report: mpsc::Sender<Result<Line, Obstacle>>,
) -> Result<(), Failure> {
    let (stream, far_end) = UnixStream::pair()?;
    let mut command = agent.start_proxy(host, Some(dvm).filter(|name| !name.is_empty()));
    command
        .stdin(OwnedFd::from(far_end.try_clone()?))
        .stdout(OwnedFd::from(far_end))
        .stderr(Stdio::piped());
    // Ctrl-C is for the job.
    let child = command.process_group(0).spawn().map_err(|error| {
        Failure::internal(format!(
            "cannot run {}: {}",
            command.get_program().display(),
            os::diagnose(&error)
        ))
    })?;
    let host = host.name.clone();
    start_thread(move || {
        // The main thread may hold signals back, and this one must not die of them in its place.
        let _ = SigSet::all().thread_block();
        let mut replies = BufReader::new(stream);
        let mut lines = (&mut replies).split(b'\n').map_while(Result::ok);
        if let Some(dvm) = lines
            .find_map(|line| Some(str::from_utf8(&line).ok()?.strip_prefix(PROXY_MARK)?.to_owned()))
        {
            let greeting =
                read_greeting(&mut replies).and_then(|greeting| greeting.ok_or(Obstacle::Silence));
            let _ = report.send(greeting.map(|greeting| Line {
                dvm,
                replies,
                greeting,
                is_direct: false,
                is_relayed: true,
            }));
            drop(report);
            return drop(child.wait_with_output());
        }
        let Ok(output) = child.wait_with_output() else { return };
        let message = format!("{host}: {}", last_lines(&output.stderr).replace("rlaunch: ", ""));
        let _ = report.send(Err(match output.status.code() == Some(exit::USAGE.into()) {
            true => Obstacle::Absent(Failure::usage(message)),
            false => Failure::internal(message).into(),
        }));
    })
}
