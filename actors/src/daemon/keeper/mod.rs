//! The daemon's parent. A daemon that is killed or stopped cannot end its ranks, so this does.
//!
//! It has no threads and no runtime, which keeps it small and lets it fork the next daemon.

mod kill_timer;
mod rejoin;

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rlaunch_core::{Time, backoff};
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Predecessor, Welcome};
use rlaunch_wire::job::{self, ExitStatus};
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::ReplicaContact;
use rlaunch_wire::{exit, frame};
use serde::{Deserialize, Serialize};

pub(super) use self::kill_timer::KillTimer;
use self::rejoin::Rejoins;
pub(super) use self::rejoin::receive_stream;
use super::environment::DAEMON;
use super::log::HostLog;
use super::scratch;
use crate::driver;
use crate::net::tls;
use crate::os::signals::{self, Received};
use crate::os::{self, children, process};

const LAPSED: &str = "stopped answering, and was killed when its lease ran out";

/// Starts the daemon's actors, given its end of the socket to its keeper, and of any to a Slurm task.
pub(super) type StartDaemon =
    fn(Bootstrap, HostLog, UnixStream, Option<UnixStream>) -> io::Result<()>;

/// From a daemon to its keeper.
#[derive(Serialize, Deserialize)]
pub(super) enum ToKeeper {
    /// When to kill the daemon unless it says more, and the respawns that it has left.
    Lease(Time, Tries),
    HeadAt(SocketAddr),
    Replicas(Vec<ReplicaContact>),
}

/// The keeper blocks these. A new daemon starts with them blocked too.
pub(super) fn handled_signals() -> SigSet {
    signals::requests() | Signal::SIGCHLD
}

/// `slurm_task` is the socket on which the task of a Slurm step relays its signals.
pub(super) fn run(start: StartDaemon, slurm_task: Option<UnixStream>) -> ! {
    if io::stdin().is_terminal() || io::stdout().is_terminal() {
        tell_head(&Notice::Terminal);
        os::exit(exit::FAILED);
    }
    let kept = read_bootstrap(slurm_task.as_ref()).and_then(|bootstrap| {
        tell_head(&Notice::Started);
        if let Some(daemon) = daemon_to_rejoin(&bootstrap) {
            rejoin::offer_pipes(daemon)?;
            os::exit(0);
        }
        bootstrap.assignment.predecessor.map(clean_up_after).transpose()?;
        let log = HostLog::of(&bootstrap);
        let kept = keep(bootstrap, &log, start, slurm_task);
        children::end_holders();
        kept.inspect_err(|error| log.warn(&error.to_string()))?;
        log.remove_if_uneventful();
        Ok(())
    });
    tell_head(
        &kept.as_ref().map_or_else(|error| Notice::Failed(error.to_string()), |()| Notice::Gone),
    );
    os::exit(if kept.is_ok() { 0 } else { exit::FAILED })
}

pub(super) fn tell_head(notice: &Notice) {
    // The agent may be long gone, and the head has other ways to find out.
    let _ = io::stdout().write_all(notice.encode().as_bytes());
}

fn read_bootstrap(slurm_task: Option<&UnixStream>) -> Result<Bootstrap, Box<dyn Error>> {
    os::close_descriptors_except(slurm_task.map(AsRawFd::as_raw_fd).as_slice())?;
    // A Slurm task has reset the signals already, and blocked those that it survives.
    if slurm_task.is_none() {
        os::reset_signals()?;
    }
    os::limits::lift();
    let (mut bootstrap, roster) =
        match Welcome::read(&mut io::stdin().lock(), |id| id == os::build_id())? {
            Welcome::Personal(bootstrap) => return Ok(bootstrap),
            Welcome::Shared(model, roster) => (model, roster),
        };
    let task = std::env::var("SLURM_PROCID").ok().and_then(|task| task.parse().ok());
    let own = task.and_then(|task| roster.into_iter().nth(task));
    let assignment = &mut bootstrap.assignment;
    (bootstrap.host, assignment.id, assignment.respawns, assignment.predecessor) =
        own.ok_or("srun gave it no task number")?;
    let issue = |delegate| tls::issue_by(delegate, bootstrap.assignment.id.position);
    bootstrap.credentials = bootstrap.credentials.map(issue).transpose()?;
    Ok(bootstrap)
}

fn daemon_to_rejoin(Bootstrap { assignment, network, .. }: &Bootstrap) -> Option<Pid> {
    let Predecessor { process: last, is_member } = assignment.predecessor?;
    let has_pipe = Transport::pipe_among(&network.transports).is_some();
    (is_member && has_pipe && process::is_alive(last)?)
        .then(|| Pid::from_raw(last.pid.cast_signed()))
}

/// Ends and removes all that a dead daemon has left. The head may then write its ranks off.
fn clean_up_after(
    Predecessor { process: last, is_member }: Predecessor,
) -> Result<(), &'static str> {
    match process::is_alive(last) {
        Some(false) => {
            let (mark, me) = (Some(last.to_string()), Pid::this());
            // A job that a rank has submitted with sbatch has the mark too, but another cgroup.
            let is_its = |&pid: &Pid| {
                pid != me
                    && process::variable(pid, DAEMON) == mark
                    && process::cgroups(pid) == last.cgroups
            };
            children::end_until_gone(children::DEATH_WAIT, || {
                process::all().filter(is_its).collect()
            });
        }
        _ if is_member => return Err("its last daemon may still be running"),
        _ => {}
    }
    scratch::remove_abandoned();
    Ok(())
}

fn keep(
    mut bootstrap: Bootstrap,
    log: &HostLog,
    start: StartDaemon,
    slurm_task: Option<UnixStream>,
) -> Result<(), Box<dyn Error>> {
    // This fails if the agent has made us a group's leader, which serves as well.
    let _ = nix::unistd::setsid();
    nix::sys::prctl::set_name(c"rlaunch-keeper")?;
    children::adopt_orphans()?;
    handled_signals().thread_block()?;
    let signals = SignalFd::new(&handled_signals())?;

    let (mut rejoins, mut early_crashes) = (Rejoins::listen(), 0);
    loop {
        let started = os::now();
        let (socket, daemon_end) = UnixStream::pair()?;
        let is_first = bootstrap.assignment.id.incarnation.respawn == 0;
        let Some(daemon) = (if is_first { os::fork() } else { os::fork_patiently() })? else {
            drop((socket, signals, rejoins));
            become_daemon(bootstrap, log.clone(), daemon_end, slurm_task, start)
        };
        drop(daemon_end);
        // A daemon that is stopped must not hold its keeper up.
        socket.set_write_timeout(Some(Duration::from_millis(1)))?;
        let assignment = &mut bootstrap.assignment;
        let crash = watch(daemon, socket, &signals, &mut rejoins, assignment, slurm_task.is_some());
        // A daemon that has left of its own accord has waited for its processes already.
        let has_left = matches!(crash, Ok(None));
        children::end_all(if has_left {
            children::SECOND_DEATH_WAIT
        } else {
            children::DEATH_WAIT
        });
        scratch::remove_abandoned();
        let Some(how) = crash? else { return Ok(()) };
        let entry = format!("the daemon {how}");
        tell_head(&Notice::Crashed { respawn: assignment.id.incarnation.respawn, how });
        log.warn(&entry);
        if assignment.respawns.is_spent() {
            return Ok(());
        }
        assignment.respawns = assignment.respawns.less(1);
        assignment.id.incarnation.respawn += 1;
        // With an endless budget, a daemon that dies at its start would otherwise keep a core busy.
        let Policy { initial_delay, max_delay, .. } = assignment.policy;
        early_crashes = if os::now() - started < max_delay { early_crashes + 1 } else { 0 };
        if early_crashes > 0 {
            std::thread::sleep(backoff::steady_delay(initial_delay, max_delay, early_crashes));
        }
    }
}

fn become_daemon(
    bootstrap: Bootstrap,
    log: HostLog,
    keeper: UnixStream,
    slurm_task: Option<UnixStream>,
    start: StartDaemon,
) -> ! {
    let crash_log = log.clone();
    std::panic::set_hook(Box::new(move |panic| crash_log.warn(&panic.to_string())));
    let error = driver::run_system(|| start(bootstrap, log, keeper, slurm_task));
    tell_head(&Notice::Failed(os::diagnose(&error)));
    os::exit(0)
}

/// Returns how the daemon failed, or `None` if it left of its own accord.
fn watch(
    daemon: Pid,
    mut socket: UnixStream,
    signals: &SignalFd,
    rejoins: &mut Rejoins,
    assignment: &mut Assignment,
    is_in_slurm_step: bool,
) -> io::Result<Option<String>> {
    let (mut deadline, mut socket_open) = (Time::NEVER, true);
    loop {
        let own = [signals.as_fd(), if socket_open { socket.as_fd() } else { signals.as_fd() }];
        let fds = own.into_iter().chain(rejoins.fds());
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        // A poll's clock stops while the machine is suspended, and the deadline's does not.
        let wait_ms = (deadline - os::now()).as_micros().div_ceil(1000).min(1000) as u16;
        poll(&mut fds, PollTimeout::from(wait_ms))?;
        let is_ready = |fd: &PollFd| fd.any() == Some(true);
        let (signalled, readable) = (is_ready(&fds[0]), socket_open && is_ready(&fds[1]));
        if fds[2..].iter().any(is_ready) && rejoins.advance() {
            tell_head(&Notice::Rejoined(assignment.id.incarnation.launch));
            // If the daemon has just died, the next one inherits them.
            let _ = rejoin::send_streams(&socket);
        }
        if readable {
            match frame::read(&mut socket) {
                Ok(ToKeeper::Lease(until, left)) => (deadline, assignment.respawns) = (until, left),
                Ok(ToKeeper::HeadAt(address)) => assignment.head.insert(0, address),
                Ok(ToKeeper::Replicas(replicas)) => assignment.replicas = replicas,
                Err(_) => socket_open = false,
            }
        } else if signalled {
            // The daemon hears of the signals that Slurm sends to its step in other ways.
            if let Some(received) = signals.read_signal()?.map(Received::from)
                && received.is_termination()
                && !(is_in_slurm_step && signals::is_slurm(received.sender))
            {
                kill(daemon, Signal::SIGTERM)?;
            }
            match std::iter::from_fn(children::reap).find(|&(pid, ..)| pid == daemon) {
                Some((_, ExitStatus::Code(0), _)) => return Ok(None),
                Some((_, ExitStatus::Signal(job::Signal::KILL), _)) if deadline <= os::now() => {
                    return Ok(Some(LAPSED.into()));
                }
                Some((_, status, _)) => return Ok(Some(status.to_string())),
                None => {}
            }
        } else if deadline <= os::now() {
            return Ok(Some(LAPSED.into()));
        }
    }
}
