//! Names and signals the processes that one rank or task has left running, when that is due.
//!
//! The caller finds the orphans: those of the processes that a subreaper of rlaunch's has
//! inherited. All others descend from these.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::unistd::{Pid, getpgrp};
use rlaunch_core::Time;
use rlaunch_core::linger::{Linger, Step};
use rlaunch_wire::job::Signal;
use rlaunch_wire::leftovers::{Handling, LeftoverNews};

use crate::ambient;
use crate::children::HOLDER_NAME;
use crate::process::{self, Process};
use crate::raw::signals::{signal_group, signal_process};

/// Bounds the work of naming, and the message.
const MAX_PROCESSES_NAMED: usize = 64;
/// A process that was younger than this at its group's signal may have lost it: until its exec, it
/// had its parent's handler.
const FORK_TIME: Duration = Duration::from_secs(1);

/// What has been done about the processes that one rank or task has left.
pub struct Leftovers {
    /// Says when each step is due.
    pub linger: Linger,
    /// The process groups that have been told to stop. A second signal might cut short what a process
    /// does about the first.
    signalled_groups: BTreeMap<Pid, GroupSignal>,
    /// The orphans that have had a signal, alone or with their group.
    told_to_stop: BTreeSet<Pid>,
}

#[derive(Clone, Copy)]
struct GroupSignal {
    signal: Signal,
    /// The signal was sent no later than this.
    sent_by: Time,
}

impl GroupSignal {
    /// A shell makes its background commands ignore SIGINT. An older process with no handler has not
    /// missed the signal: it has survived by `sigwait`, or by a handler that is for one use.
    fn may_have_missed(self, process: &Process) -> bool {
        let is_young = process.may_have_started_after(self.sent_by.earlier_by(FORK_TIME));
        process.ignores(self.signal) || (is_young && !process.catches(self.signal))
    }
}

impl Leftovers {
    /// No process has been signalled yet.
    pub fn new(linger: Linger) -> Self {
        Self { linger, signalled_groups: BTreeMap::new(), told_to_stop: BTreeSet::new() }
    }

    /// This process group has been told to stop already, and is spared a second signal.
    pub fn note_signalled(&mut self, group: Pid, signal: Signal) {
        self.signalled_groups.insert(group, GroupSignal { signal, sent_by: ambient::now() });
    }

    /// Returns the step that is due, and what the user is to hear now. It carries out
    /// [`Step::Terminate`], while a [`Step::Kill`] is the caller's to carry out.
    pub fn advance(&mut self, now: Time, orphans: &[Pid]) -> (Step, Option<LeftoverNews>) {
        let (step, handling) = self.linger.advance(now);
        let news = handling.and_then(|handling| news_of(orphans, handling));
        if step == Step::Terminate {
            // All are read first, since a signal to one's group may change another's handlers.
            let orphans: Vec<Process> = orphans.iter().copied().flat_map(Process::read).collect();
            for orphan in &orphans {
                self.terminate(orphan);
            }
        }
        (step, news)
    }

    /// An orphan stays in its group until it is reaped, so the group's number cannot be a stranger's.
    fn terminate(&mut self, orphan: &Process) {
        let is_new = self.told_to_stop.insert(orphan.pid);
        let group_signal = self.signalled_groups.get(&orphan.group).copied();

        if group_signal.is_none() && orphan.group != getpgrp() {
            self.note_signalled(orphan.group, Signal::TERM);
            signal_group(orphan.group, Signal::TERM);
            // A process that is suspended could not act on the SIGTERM.
            signal_group(orphan.group, Signal::CONT);
        } else if is_new && group_signal.is_none_or(|sent| sent.may_have_missed(orphan)) {
            signal_process(orphan.pid, Signal::TERM);
        }
    }
}

/// `None` if no process is left to name.
fn news_of(orphans: &[Pid], handling: Handling) -> Option<LeftoverNews> {
    let processes = names(orphans);
    (!processes.is_empty()).then_some(LeftoverNews { handling, processes })
}

/// Names the orphans' descendants too, since an orphan is often a subshell whose name says little.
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
