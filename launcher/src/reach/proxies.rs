//! Reaches a DVM through the agent, which runs rlaunch as a proxy on one of its hosts.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rlaunch_actors::head::{Agent, Forwarding};
use rlaunch_core::text::{fold, last_lines};
use rlaunch_os as os;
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

/// The DVM counts as absent only if all the hosts say so. A refusal outranks any other obstacle,
/// since it shows that the DVM still runs.
pub(super) fn race_proxies(
    agent: &Agent,
    hosts: &[HostSpec],
    dvm: &str,
    identity: Option<u64>,
) -> Result<Line, Obstacle> {
    let (report, results) = mpsc::channel();
    let mut waiting = hosts.iter();
    let mut running = 0;
    let mut obstacle = None;
    let mut last_refusal = None;
    let is_wanted = |found| identity.is_none_or(|wanted| wanted == found);
    loop {
        if let Some(host) = waiting.next() {
            start_proxy(agent, host, dvm, report.clone())?;
            running += 1;
        } else if running == 0 {
            break;
        }
        let has_more_hosts = waiting.len() > 0;
        let patience = if has_more_hosts { PROXY_STAGGER } else { PROXY_WAIT };
        let Ok(result) = results.recv_timeout(patience) else {
            if has_more_hosts {
                continue;
            }
            let hosts = fold(hosts.iter().map(|host| &*host.name));
            let message = format!("{hosts}: the agent brought no answer in time");
            obstacle = Some(Obstacle::Failure(Failure::internal(message)));
            break;
        };
        running -= 1;

        let latest = match result {
            Ok(line) if is_wanted(line.greeting.identity) => return Ok(line),
            Err(Obstacle::Refused(refusal)) if is_wanted(refusal.identity) => {
                last_refusal = Some(refusal);
                continue;
            }
            Ok(_) | Err(Obstacle::Refused(_)) => {
                Obstacle::Absent(Failure::usage(format!("DVM {dvm} has ended")))
            }
            Err(latest) => latest,
        };
        let is_absence = matches!(latest, Obstacle::Absent(_));
        if obstacle.is_none() || !is_absence {
            obstacle = Some(latest);
        }
    }
    Err(last_refusal.map(Obstacle::Refused).or(obstacle).unwrap_or(Obstacle::Silence))
}

/// Logs in to the host, and reports the line or what stood in its way. The agent ends when its line is closed.
fn start_proxy(
    agent: &Agent,
    host: &HostSpec,
    dvm: &str,
    report: mpsc::Sender<Result<Line, Obstacle>>,
) -> Result<(), Failure> {
    let (stream, far_end) = UnixStream::pair()?;
    let name = if dvm.is_empty() { None } else { Some(dvm) };
    let mut command = agent.start_proxy(host, name);
    command.stdin(OwnedFd::from(far_end.try_clone()?));
    command.stdout(OwnedFd::from(far_end));
    command.stderr(Stdio::piped());
    // Ctrl-C is for the job.
    command.process_group(0);
    let login = command.spawn().map_err(|error| {
        let program = command.get_program().display();
        Failure::internal(format!("cannot run {program}: {}", os::diagnose(&error)))
    })?;
    let host = host.name.clone();
    start_thread(move || watch_proxy(&host, login, stream, report))
}

fn watch_proxy(
    host: &str,
    login: Child,
    stream: UnixStream,
    report: mpsc::Sender<Result<Line, Obstacle>>,
) {
    // The main thread may hold signals back, and this one must not die of them in its place.
    let _ = SigSet::all().thread_block();
    let mut replies = BufReader::new(stream);
    if let Some(dvm) = skip_to_mark(&mut replies) {
        let mut result = await_greeting(dvm, replies);
        if let Err(Obstacle::Refused(refusal)) = &mut result {
            refusal.why = format!("{host}: {}", refusal.why);
        }
        let _ = report.send(result);
        // A line that came too late is closed with the channel, and that ends its login.
        drop(report);
        let _ = login.wait_with_output();
        return;
    }

    let Ok(output) = login.wait_with_output() else { return };
    let message = format!("{host}: {}", last_lines(&output.stderr).replace("rlaunch: ", ""));
    let obstacle = if output.status.code() == Some(exit::USAGE.into()) {
        Obstacle::Absent(Failure::usage(message))
    } else {
        Obstacle::Failure(Failure::internal(message))
    };
    let _ = report.send(Err(obstacle));
}

/// Returns the name of the DVM that the proxy has reached.
fn skip_to_mark(output: &mut impl BufRead) -> Option<String> {
    for line in output.split(b'\n') {
        let line = line.ok()?;
        if let Some(dvm) = line.strip_prefix(PROXY_MARK.as_bytes()) {
            return Some(String::from_utf8_lossy(dvm).into_owned());
        }
    }
    None
}

fn await_greeting(dvm: String, mut replies: BufReader<UnixStream>) -> Result<Line, Obstacle> {
    let greeting = read_greeting(&mut replies)?.ok_or(Obstacle::Silence)?;
    Ok(Line { dvm, replies, greeting, is_direct: false, is_relayed: true })
}
