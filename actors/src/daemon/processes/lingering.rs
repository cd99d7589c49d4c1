//! One job's ranks whose first process has exited, for as long as others of theirs may run.
//!
//! A rank that has exited 0 still runs as far as the rest of rlaunch knows: its exit is held back
//! until its leftovers have ended. Any other exit is told at once, and only the sweep waits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::Recipient;
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::linger::Step;
use rlaunch_os::leftovers::Leftovers;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{ExitStatus, JobKind, Signal};

use super::messages::{ProcessEvent, Scope};

/// How long a rank with no known leftovers waits while the host has an orphan of unknown origin. If
/// that one is only in mid-exec, or has just died and left a child, the next look shows it.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(100);

/// What one look at the daemon's orphans has shown, for one job.
pub(super) struct Found {
    pub orphans: BTreeMap<Rank, Vec<Pid>>,
    /// The host has an orphan that could not be traced to any rank.
    pub is_any_unknown: bool,
    /// Orphans of unknown origin that may be this job's or another's. The job's last ranks wait for
    /// them as for their own, but leave it to the last of those jobs to stop them.
    pub strays: Vec<Pid>,
}

pub(super) struct Lingering {
    ranks: BTreeMap<Rank, Watch>,
    /// As under ssh, `ctl exec` waits only for its output to close, and stops nothing.
    is_exec: bool,
    events: Recipient<ProcessEvent>,
}

struct Watch {
    leftovers: Leftovers,
    /// The exit of the first process, while the daemon has yet to hear of it.
    held_exit: Option<ExitStatus>,
    /// The job's actor has been sent [`ProcessEvent::Lingers`].
    is_announced: bool,
    /// Since when no orphan has been known to be the rank's.
    empty_since: Option<Time>,
    /// When to look again.
    alarm: Time,
}

impl Lingering {
    pub fn new(kind: JobKind, events: Recipient<ProcessEvent>) -> Self {
        Self { ranks: BTreeMap::new(), is_exec: kind.is_exec(), events }
    }

    /// [`Self::advance`] must follow.
    pub fn watch(&mut self, rank: Rank, leftovers: Leftovers, held_exit: Option<ExitStatus>) {
        let watch = Watch {
            leftovers,
            held_exit,
            is_announced: false,
            empty_since: None,
            alarm: Time::NEVER,
        };
        self.ranks.insert(rank, watch);
    }

    pub fn has_any(&self, scope: Scope) -> bool {
        self.ranks.range(scope.ranks()).next().is_some()
    }

    /// The lowest rank whose leftovers may yet end by themselves.
    pub fn first_awaited(&self) -> Option<Rank> {
        let mut ranks = self.ranks.iter();
        ranks.find(|(_, watch)| watch.leftovers.linger.is_waiting()).map(|(&rank, _)| rank)
    }

    pub fn alarm(&self) -> Time {
        self.ranks.values().map(|watch| watch.alarm).min().unwrap_or(Time::NEVER)
    }

    pub fn note_output_closed(&mut self, now: Time, rank: Rank) {
        if let Some(watch) = self.ranks.get_mut(&rank) {
            watch.leftovers.linger.note_output_closed(now);
        }
    }

    pub fn note_signalled(&mut self, rank: Rank, group: Pid, signal: Signal) {
        if let Some(watch) = self.ranks.get_mut(&rank) {
            watch.leftovers.note_signalled(group, signal);
        }
    }

    /// Whoever orders a stop also orders the kill, when the grace period has run out.
    pub fn stop(&mut self, now: Time, scope: Scope, signal: Signal) {
        let kill_at = if signal == Signal::KILL { now } else { Time::NEVER };
        for (&rank, watch) in self.ranks.range_mut(scope.ranks()) {
            watch.leftovers.linger.stop(kill_at);
            watch.release_exit(rank, &self.events);
        }
    }

    /// Lets go of the ranks that have nothing left. Returns those whose orphans are to be killed.
    pub fn advance(&mut self, now: Time, found: &Found) -> BTreeSet<Rank> {
        let mut due = BTreeSet::new();
        self.ranks.retain(|&rank, watch| {
            let own = found.orphans.get(&rank).map_or(&[][..], Vec::as_slice);
            let linger = &watch.leftovers.linger;
            let is_output_awaited = linger.is_waiting() && linger.is_output_open();
            let may_wait = linger.is_waiting() && now < linger.deadline();

            if own.is_empty() && !found.strays.is_empty() && may_wait {
                watch.advance(now, rank, &found.strays, &self.events);
                watch.alarm = watch.alarm.min(now + SECOND_LOOK_AFTER);
                return true;
            }

            let is_let_go = self.is_exec && !is_output_awaited;
            if is_let_go || watch.has_none_left(now, own, found.is_any_unknown) {
                watch.release_exit(rank, &self.events);
                return false;
            }

            if !own.is_empty() {
                let step = watch.advance(now, rank, own, &self.events);
                if step == Step::Kill {
                    due.insert(rank);
                }
            }
            true
        });
        due
    }
}

impl Watch {
    fn release_exit(&mut self, rank: Rank, events: &Recipient<ProcessEvent>) {
        if let Some(status) = self.held_exit.take() {
            events.do_send(ProcessEvent::Reaped { rank, status });
        }
    }

    /// In doubt it says no, and sets the alarm for a second look.
    fn has_none_left(&mut self, now: Time, orphans: &[Pid], is_any_unknown: bool) -> bool {
        if !orphans.is_empty() {
            self.empty_since = None;
            return false;
        }
        let empty_since = *self.empty_since.get_or_insert(now);
        self.alarm = empty_since + SECOND_LOOK_AFTER;
        !is_any_unknown || self.alarm <= now
    }

    fn advance(
        &mut self,
        now: Time,
        rank: Rank,
        orphans: &[Pid],
        events: &Recipient<ProcessEvent>,
    ) -> Step {
        if !self.is_announced && self.leftovers.linger.is_waiting() {
            self.is_announced = true;
            events.do_send(ProcessEvent::Lingers(rank));
        }
        let (step, news) = self.leftovers.advance(now, orphans);
        if let Some(news) = news {
            events.do_send(ProcessEvent::Report(JobInput::Leftovers { rank, news }));
        }
        self.alarm = self.leftovers.linger.alarm(now);
        step
    }
}
