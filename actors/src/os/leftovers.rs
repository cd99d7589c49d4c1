//! Names and signals the processes that one rank or task has left running, when that is due.
//!
//! The caller is a subreaper, and finds the orphans: those of the processes that are its own
//! children. All others descend from these.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::unistd::{Pid, getpgrp};
use rlaunch_core::Time;
use rlaunch_core::linger::{Linger, Step};
use rlaunch_wire::job::Signal;
use rlaunch_wire::leftovers::LeftoverNews;

use super::children::HOLDER_NAME;
use super::process::{self, Process};
use super::signal_group;

/// Bounds the work of naming, and the message.
const MAX_PROCESSES_NAMED: usize = 64;
/// A process that was younger than this at its group's signal may have lost it: until its exec, it
/// had its parent's handler.
const FORK_TIME: Duration = Duration::from_secs(1);

pub struct Leftovers {
    pub linger: Linger,
    /// The process groups that have been told to stop, each with its signal and a time by which it
    /// had that. A second signal might cut short what a process does about the first.
    signalled: BTreeMap<Pid, (Signal, Time)>,
    /// The orphans that have had a signal, alone or with their group.
    told_to_stop: BTreeSet<Pid>,
}

impl Leftovers {
    pub fn new(linger: Linger) -> Self {
        Self { linger, signalled: BTreeMap::new(), told_to_stop: BTreeSet::new() }
    }

    pub fn note_signalled(&mut self, group: Pid, signal: Signal) {
        self.signalled.insert(group, (signal, super::now()));
    }

    /// Carries out [`Step::Terminate`]. A [`Step::Kill`] is the caller's to carry out.
    pub fn advance(&mut self, now: Time, orphans: &[Pid]) -> (Step, Option<LeftoverNews>) {
        let (step, handling) = self.linger.advance(now);
        let news = handling.map(|handling| LeftoverNews { handling, processes: names(orphans) });
        if step == Step::Terminate {
            // All are read first, since a signal to one's group may change another's handlers.
            let orphans = Vec::from_iter(orphans.iter().copied().flat_map(Process::read));
            for orphan in &orphans {
                self.terminate(orphan);
            }
        }
        (step, news.filter(|news| !news.processes.is_empty()))
    }

    /// An orphan stays in its group until it is reaped, so that number cannot be a stranger's.
    fn terminate(&mut self, orphan: &Process) {
        let is_new = self.told_to_stop.insert(orphan.pid);
        match self.signalled.get(&orphan.group) {
            None if orphan.group != getpgrp() => {
                self.note_signalled(orphan.group, Signal::TERM);
                signal_group(orphan.group, Signal::TERM);
                // One that is suspended could not act on it.
                signal_group(orphan.group, Signal::CONT);
            }
            Some(&(signal, time)) if !may_have_missed(orphan, signal, time) => {}
            _ if is_new => _ = nix::sys::signal::kill(orphan.pid, nix::sys::signal::SIGTERM),
            _ => {}
        }
    }
}

/// An older process with no handler has survived the signal by `sigwait`, or by a handler that is
/// for one use. A shell makes its background commands ignore SIGINT.
fn may_have_missed(process: &Process, signal: Signal, sent: Time) -> bool {
    let is_young = process.may_have_started_after(sent.earlier_by(FORK_TIME));
    process.ignores(signal) || (is_young && !process.catches(signal))
}

/// With their descendants, since an orphan is often a subshell whose name says little.
fn names(orphans: &[Pid]) -> BTreeMap<String, u32> {
    let mut names = BTreeMap::new();
    let mut unvisited = orphans.to_vec();
    for _ in 0..MAX_PROCESSES_NAMED {
        let Some(pid) = unvisited.pop() else { break };
        let Ok(found) = Process::read(pid) else { continue };
        unvisited.extend(process::children_of(pid).unwrap_or_default());
        if found.name != HOLDER_NAME {
            names.entry(found.name).or_insert(pid.as_raw().cast_unsigned());
        }
    }
    names
}
