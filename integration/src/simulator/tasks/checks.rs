//! The promises about tasks that take a look at the hosts. `run.rs` has those about a list's results.

use std::time::Duration;

use rlaunch_wire::client::{HostState, HostStatus, Outcome};
use rlaunch_wire::tasks::{Resources, TaskNumber};

use super::plan::TaskPlan;
use super::truth::{Place, Run};
use crate::simulator::hosts::Daemon;
use crate::simulator::lines::Route;
use crate::simulator::scenario::machine_named;
use crate::simulator::{MachineId, Role, Situation, World};

/// How long a list may take to get room for a task, or to give slots back. It goes on asking for them
/// for half a second.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);
/// How long after short faults, and after others, all messages can be expected to flow again.
const RECOVERY_FROM_SHORT_FAULTS: Duration = Duration::from_secs(8);
const RECOVERY_FROM_LONG_FAULTS: Duration = Duration::from_secs(40);

impl World {
    /// For a task that is about to start.
    pub(super) fn check_start(&self, ticket: usize, task: TaskNumber, place: Place) {
        let truth = &self.task_truth;
        let run = &truth.runs[&ticket];
        let plan = &run.plan;
        let list = &truth.lists[&plan.list];

        // A run that was ended without some of its hosts has said that tasks may still run there.
        let is_abandoned =
            |ticket| truth.runs[ticket].job.is_some_and(|job| self.truth.is_abandoned(job));
        if !is_abandoned(&ticket) {
            assert!(!list.logged.contains_key(&task), "tasks: one that has succeeded runs again");
            for other in list.runs.iter().filter(|other| !is_abandoned(other)) {
                let runs_there = truth.runs[other].running.contains_key(&task);
                assert!(!runs_there, "never twice: task {task} runs in two places");
            }
        }

        let is_due = plan.last_above_barrier(task) <= list.logged_up_to;
        assert!(is_due, "barriers: task {task} starts before all above have succeeded");
        if let Some(at_once) = plan.at_once {
            assert!(run.running.len() < at_once as usize, "limits: more tasks run than -n allows");
            assert!(place.job_slot <= at_once, "limits: a job slot is higher than -n");
        }
        if let Some(per_host) = plan.per_host {
            let here = run.running.values().filter(|other| other.machine == place.machine);
            assert!(here.count() < per_host as usize, "limits: more tasks run than --ppn allows");
        }
    }

    /// For a machine on which a task or a rank has just started.
    pub(in crate::simulator) fn check_room(&self, machine: MachineId) {
        let hardware = self.scenario.hardware_of(machine);
        let mut room = hardware.resources();
        let (by_tasks, ranks) = self.use_of(machine);
        if hardware.has_declared_slots {
            room.slots = room.slots.checked_sub(ranks).expect("no overfilling: too many ranks");
        } else if self.may_any_list_go_past_slots() {
            room.slots = u32::MAX;
        }
        assert!(
            by_tasks.fits_in(room),
            "no overfilling: host{machine} has {by_tasks:?} in {room:?}"
        );
    }

    /// What the tasks of all lists take there, and how many ranks run.
    fn use_of(&self, machine: MachineId) -> (Resources, u32) {
        let mut by_tasks = Resources::NONE;
        let mut ranks = 0;
        for daemon in self.daemons_at(machine) {
            for executor in daemon.executors.values() {
                by_tasks = by_tasks + executor.used();
            }
            for job in daemon.jobs.values() {
                ranks += job.ranks.len() as u32;
            }
        }
        (by_tasks, ranks)
    }

    /// Slots that nobody has declared give way to `-n` and `--ppn`.
    fn may_any_list_go_past_slots(&self) -> bool {
        let mut plans = self.task_truth.runs.values().map(|run| &run.plan);
        plans.any(|plan| plan.at_once.is_some() || plan.per_host.is_some())
    }

    /// When only lists run, and no task has come or gone for a while, no slot may be idle without cause.
    pub(in crate::simulator) fn check_idle_slots(&mut self) {
        let Some(runs) = self.settled_runs().filter(|_| self.do_messages_flow()) else { return };
        let Some(head) = self.head() else { return };
        let hosts = head.status().hosts;
        if runs.iter().all(|run| run.unfinished.len() == run.running.len()) {
            self.check_slots_are_given_back(&hosts);
        } else if let [run] = runs[..] {
            self.check_next_task_has_no_room(run, &hosts);
        }
    }

    /// `None` unless some job runs, and each that does is a list which has settled.
    fn settled_runs(&self) -> Option<Vec<&Run>> {
        let mut settled = Vec::new();
        for job in self.truth.running_jobs() {
            let (&ticket, run) =
                self.task_truth.runs.iter().find(|(_, run)| run.job == Some(job))?;
            let is_in_touch = self.front_ends.plans[ticket].route == Route::Direct
                && self.front_ends.is_list_running(ticket);
            // A host may have come, or another job may have ended.
            let last_change = run.last_change.max(self.truth.last_event);
            if !is_in_touch || self.now < last_change + TIME_TO_SETTLE {
                return None;
            }
            settled.push(run);
        }
        (!settled.is_empty()).then_some(settled)
    }

    fn check_slots_are_given_back(&mut self, hosts: &[HostStatus]) {
        for host in hosts {
            let machine = machine_named(&host.name);
            let (by_tasks, _) = self.use_of(machine);
            assert!(host.used <= by_tasks.slots, "idle slots: a list keeps some of {}", host.name);
            if host.used < self.scenario.hardware_of(machine).cores {
                self.notice(Situation::ListHasGivenSlotsBack);
            }
        }
    }

    /// Later tasks may be kept out of this one's way, and a retry may wait for another host.
    fn check_next_task_has_no_room(&self, run: &Run, hosts: &[HostStatus]) {
        let Run { plan, unfinished, running, histories, .. } = run;
        let Some(&task) = unfinished.iter().find(|task| !running.contains_key(task)) else {
            return;
        };
        let is_at_limit = plan.at_once.is_some_and(|limit| running.len() == limit as usize);
        if is_at_limit || run.leaves_tasks_out || histories.contains_key(&task) {
            return;
        }
        for host in hosts.iter().filter(|host| host.state == HostState::Up) {
            let machine = machine_named(&host.name);
            let here = running.values().filter(|place| place.machine == machine).count();
            let takes_more = plan.per_host.is_none_or(|limit| here < limit as usize)
                && plan.sick_host != Some(machine)
                && !self.has_broken_executor(machine);
            let (used, _) = self.use_of(machine);
            let free = self.scenario.hardware_of(machine).resources() - used;
            let fits = plan.needs_of(task).size.fits_in(free);
            assert!(!takes_more || !fits, "idle slots: task {task} could run on {}", host.name);
        }
    }

    fn has_broken_executor(&self, machine: MachineId) -> bool {
        self.daemons_at(machine).any(|daemon| daemon.executors.values().any(|it| it.is_broken))
    }

    fn daemons_at(&self, machine: MachineId) -> impl Iterator<Item = &Daemon> {
        self.daemons_on(machine).into_iter().filter_map(|pid| match &self.processes[pid].role {
            Role::Daemon(daemon) => Some(&**daemon),
            _ => None,
        })
    }

    fn do_messages_flow(&self) -> bool {
        let recovery = if self.scenario.gentle {
            RECOVERY_FROM_SHORT_FAULTS
        } else {
            RECOVERY_FROM_LONG_FAULTS
        };
        self.calm.max(self.truth.head_was_away) + recovery < self.now
            && self.processes.iter().all(|process| process.paused.is_none())
            && self.machines.iter().all(|machine| machine.interface.rate.is_none())
    }

    /// For a list that has ended for want of hosts. Some size of its tasks must have lost all that it had.
    pub(super) fn check_lack_of_hosts(&self, plan: &TaskPlan, outcome: &Outcome) {
        let is_healthy = |&machine: &MachineId| {
            !self.truth.is_disturbed(machine) && plan.sick_host != Some(machine)
        };
        let has_host = |size: Resources| {
            let mut healthy = (1..=self.scenario.hosts).filter(is_healthy);
            healthy.any(|machine| size.fits_in(self.scenario.hardware_of(machine).resources()))
        };
        let have_all_hosts =
            plan.sizes.iter().chain(&plan.opener).all(|size| has_host(size.resources()));
        assert!(!have_all_hosts, "a job fails only as its policy says: {outcome:?}");
    }
}
