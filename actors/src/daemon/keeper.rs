//! The daemon's parent. A daemon that is killed or stopped cannot end its ranks, so this does.
//!
//! It has no threads and no runtime, which keeps it small and lets it fork the next daemon.

use std::error::Error;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rlaunch_core::{Time, backoff};
use rlaunch_wire::bootstrap::{Bootstrap, Welcome};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::{exit, frame};

use super::actor::DaemonActor;
use super::log::Log;
use crate::driver;
use crate::net::tls;
use crate::os::{self, offspring};

/// From a daemon to its keeper: its deadline in microseconds, and the respawns that it has left.
pub(super) type Feeding = (u64, Tries);

/// They stay blocked in a new daemon too, until it is ready for them.
pub(super) fn handled_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])
}

pub fn run() -> ! {
    let kept = settle_in().and_then(|bootstrap| {
        tell_head(&Notice::Started);
        let log = Log::of(&bootstrap);
        keep(bootstrap, &log).inspect_err(|error| log.warn(&error.to_string()))?;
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

fn settle_in() -> Result<Bootstrap, Box<dyn Error>> {
    os::close_descriptors_except(&[])?;
    os::reset_signals()?;
    let (mut bootstrap, roster) = match Welcome::read(&mut io::stdin(), |id| id == os::build_id())?
    {
        Welcome::Personal(bootstrap) => return Ok(bootstrap),
        Welcome::Shared(model, roster) => (model, roster),
    };
    let task = std::env::var("SLURM_PROCID").ok().and_then(|task| task.parse().ok());
    let own = task.and_then(|task| roster.into_iter().nth(task));
    (bootstrap.host, bootstrap.assignment.id, bootstrap.assignment.respawns) =
        own.ok_or("srun gave it no task number")?;
    bootstrap.credentials = tls::issue_by(bootstrap.credentials, bootstrap.assignment.id.position)?;
    Ok(bootstrap)
}

fn keep(mut bootstrap: Bootstrap, log: &Log) -> Result<(), Box<dyn Error>> {
    // This fails if the agent has made us a group's leader, which serves as well.
    let _ = nix::unistd::setsid();
    nix::sys::prctl::set_name(c"rlaunch-keeper")?;
    offspring::adopt_orphans()?;
    handled_signals().thread_block()?;
    let signals = SignalFd::new(&handled_signals())?;

    let mut early_crashes = 0;
    loop {
        let started = os::now();
        let (feed, daemon_end) = UnixStream::pair()?;
        let Some(daemon) = os::fork()? else {
            drop((feed, signals));
            become_daemon(bootstrap, log.clone(), daemon_end)
        };
        drop(daemon_end);
        let assignment = &mut bootstrap.assignment;
        let crash = watch(daemon, feed, &signals, &mut assignment.respawns);
        offspring::end_all();
        super::scratch::remove_abandoned();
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

fn become_daemon(bootstrap: Bootstrap, log: Log, keeper: UnixStream) -> ! {
    let crash_log = log.clone();
    std::panic::set_hook(Box::new(move |panic| crash_log.warn(&panic.to_string())));
    let error = driver::run_system(|| DaemonActor::launch(bootstrap, log, keeper));
    tell_head(&Notice::Failed(os::diagnose(&error)));
    os::exit(0)
}

/// Returns how the daemon failed, or `None` if it left of its own accord.
fn watch(
    daemon: Pid,
    mut feed: UnixStream,
    signals: &SignalFd,
    respawns: &mut Tries,
) -> io::Result<Option<String>> {
    let (mut deadline, mut feed_open) = (Time::NEVER, true);
    loop {
        let mut fds = [signals.as_fd(), feed.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // A poll's clock stops while the machine is suspended, and the deadline's does not.
        let wait_ms = (deadline - os::now()).as_micros().div_ceil(1000).min(1000) as u16;
        poll(&mut fds[..1 + usize::from(feed_open)], PollTimeout::from(wait_ms))?;
        let [signalled, fed] = fds.map(|fd| fd.any() == Some(true));
        if fed {
            match frame::read::<Feeding>(&mut feed) {
                Ok((micros, left)) => (deadline, *respawns) = (Time::from_micros(micros), left),
                Err(_) => feed_open = false,
            }
        } else if signalled {
            let signal = signals.read_signal()?.map(|info| info.ssi_signo.cast_signed());
            if matches!(signal, Some(libc::SIGTERM | libc::SIGINT)) {
                kill(daemon, Signal::SIGTERM)?;
            }
            match std::iter::from_fn(offspring::reap).find(|&(pid, _)| pid == daemon) {
                Some((_, ExitStatus::Code(0))) => return Ok(None),
                Some((_, status)) => return Ok(Some(status.to_string())),
                None => {}
            }
        } else if deadline <= os::now() {
            return Ok(Some("stopped answering, and was killed when its lease ran out".into()));
        }
    }
}
