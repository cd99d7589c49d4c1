//! Notices the rare situations that stored scenarios are kept for. Any change to the core shifts
//! the timing of a run, so a test must see that its situation still arises.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_core::Time;
use rlaunch_wire::client::{Event, EventKind};

use super::scenario::machine_named;
use super::{MachineId, Pid, Role, World};

/// How soon after a cut's end a head must die to find the hosts still catching up.
const JUST_AFTER_CUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    /// A suspended head wakes and believes that it leads, though it has a successor.
    DeposedLeaderWakes,
    /// The same, while a detached job is running whose files both of them may write.
    DeposedWriterWakes,
    /// A head that has retired is removed while a leader is suspended.
    HeadLeavesBesideSuspendedLeader,
    /// A fault of the leader falls due while a head and its replacement are both alive.
    FaultIsDueAsHeadIsReplaced,
    /// A leader is elected while another head is cut off from it, together with some daemons.
    HeadIsCutOffWithDaemons,
    /// A head is elected on a host that is being drained, or whose head has been removed.
    LeavingHeadIsElected,
    /// The leader's host is being drained while another head's is too.
    TwoHeadsAreDrained,
    /// A head is given the ledger through a link that has a rate limit.
    HeadJoinsThroughSlowLink,
    /// A leader that is not the first ends a job without some of its hosts.
    JobIsAbandonedByLaterLeader,
    HeadDiesJustAfterCut,
    HeadDiesTwiceJustAfterCut,
    TwoDaemonsOnOneHost,
    /// A list's front end dies or gives up while tasks run, and after some were logged.
    FrontEndIsLostInMidList,
    /// Slots are free though a list runs, since it has no task that waits.
    ListHasGivenSlotsBack,
}

/// What has happened so far that a later situation builds on.
#[derive(Default)]
pub(super) struct Recent {
    draining: BTreeSet<MachineId>,
    removed_heads: BTreeSet<MachineId>,
    head_died: Option<Time>,
}

impl World {
    pub(super) fn notice(&mut self, situation: Situation) {
        self.summary.situations.insert(situation);
    }

    fn believes_it_leads(&self, pid: Pid) -> bool {
        matches!(&self.processes[pid].role, Role::Replica(replica) if replica.head().is_some())
    }

    pub(super) fn notice_waking(&mut self, pid: Pid) {
        if pid == self.leader || !self.believes_it_leads(pid) {
            return;
        }
        self.notice(Situation::DeposedLeaderWakes);

        let is_detached = |job| self.plan_of(job).is_some_and(|plan| plan.detached);
        if self.truth.running_jobs().any(is_detached) {
            self.notice(Situation::DeposedWriterWakes);
        }
    }

    pub(super) fn notice_leader_fault(&mut self) {
        let living_heads = self.heads.iter().filter(|&&pid| !self.is_dead(pid)).count();
        if living_heads > self.scenario.settings.mode.heads() as usize {
            self.notice(Situation::FaultIsDueAsHeadIsReplaced);
        }
    }

    /// For a daemon that is about to start.
    pub(super) fn notice_daemon_on(&mut self, machine: MachineId) {
        if self.daemons_on(machine).len() > 1 {
            self.notice(Situation::TwoDaemonsOnOneHost);
        }
    }

    pub(super) fn notice_event(&mut self, event: &Event) {
        let machine = event.host.as_deref().map_or(0, machine_named);
        match event.kind {
            EventKind::Drain => self.notice_drain(machine),
            EventKind::Drained => {
                self.recent.draining.remove(&machine);
            }
            EventKind::HeadAdded => self.notice_new_head(machine),
            EventKind::HeadRemoved => self.notice_removal(machine, &event.message),
            EventKind::HeadElected => self.notice_election(machine),
            EventKind::JobAbandoned if self.summary.leaders_changed > 0 => {
                self.notice(Situation::JobIsAbandonedByLaterLeader);
            }
            EventKind::HeadRestarted => self.notice_restart(),
            _ => {}
        }
    }

    fn notice_drain(&mut self, machine: MachineId) {
        self.recent.draining.insert(machine);
        let has_head = |machine: &&MachineId| !self.replicas_on(**machine).is_empty();
        let drained_heads = self.recent.draining.iter().filter(has_head).count();
        let leaders_machine = self.processes[self.leader].machine;
        if drained_heads > 1 && self.recent.draining.contains(&leaders_machine) {
            self.notice(Situation::TwoHeadsAreDrained);
        }
    }

    fn notice_new_head(&mut self, machine: MachineId) {
        self.recent.removed_heads.remove(&machine);
        let leaders_machine = self.processes[self.leader].machine;
        if self.machines[leaders_machine].interface.rate.is_some() {
            self.notice(Situation::HeadJoinsThroughSlowLink);
        }
    }

    fn notice_removal(&mut self, machine: MachineId, why: &str) {
        self.recent.removed_heads.insert(machine);
        let is_suspended_leader =
            |&pid: &Pid| self.processes[pid].paused.is_some() && self.believes_it_leads(pid);
        if why.contains("retired") && self.heads.iter().any(is_suspended_leader) {
            self.notice(Situation::HeadLeavesBesideSuspendedLeader);
        }
    }

    fn notice_election(&mut self, machine: MachineId) {
        let Recent { draining, removed_heads, .. } = &self.recent;
        if draining.contains(&machine) || removed_heads.contains(&machine) {
            self.notice(Situation::LeavingHeadIsElected);
        }

        let is_cut_off_with_daemons = |&pid: &Pid| {
            let there = self.processes[pid].machine;
            let mut company = (1..self.machines.len()).filter(|&other| other != there);
            !self.is_dead(pid)
                && !self.connected(there, machine)
                && company.any(|other| self.connected(there, other))
        };
        if self.heads.iter().any(is_cut_off_with_daemons) {
            self.notice(Situation::HeadIsCutOffWithDaemons);
        }
    }

    fn notice_restart(&mut self) {
        let last_death = self.recent.head_died.replace(self.now);
        let Some((_, mended)) = self.truth.cuts else { return };
        if self.now - mended > JUST_AFTER_CUT {
            return;
        }
        self.notice(Situation::HeadDiesJustAfterCut);
        if last_death.is_some_and(|died| died > mended) {
            self.notice(Situation::HeadDiesTwiceJustAfterCut);
        }
    }
}
