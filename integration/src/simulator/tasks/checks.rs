//! The promises about tasks that take a look at the hosts. `run.rs` has those about a list's results.

use std::time::Duration;

use rlaunch_wire::client::Outcome;
use rlaunch_wire::tasks::{Resources, TaskNumber};

use super::plan::TaskPlan;
use super::truth::Place;
use crate::simulator::lines::Route;
use crate::simulator::scenario::machine_named;
use crate::simulator::{MachineId, Role, Situation, World};

/// How long a list may keep slots for which it has no task. It asks for them for half a second more.
const TIME_TO_GIVE_BACK: Duration = Duration::from_secs(2);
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
        for pid in self.daemons_on(machine) {
            let Role::Daemon(daemon) = &self.processes[pid].role else { continue };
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

    /// When only lists run, and none has had a task waiting for a while, the head must have all slots
    /// back on which nothing runs.
    pub(in crate::simulator) fn check_idle_slots(&mut self) {
        if !self.are_lists_idle() || !self.do_messages_flow() {
            return;
        }
        let Some(head) = self.head() else { return };
        let mut has_free_slots = false;
        for host in head.status().hosts {
            let machine = machine_named(&host.name);
            let (by_tasks, _) = self.use_of(machine);
            assert!(host.used <= by_tasks.slots, "idle slots: a list keeps some of {}", host.name);
            has_free_slots |= host.used < self.scenario.hardware_of(machine).cores;
        }
        if has_free_slots {
            self.notice(Situation::ListHasGivenSlotsBack);
        }
    }

    fn are_lists_idle(&self) -> bool {
        let is_idle = |job| {
            let mut runs = self.task_truth.runs.iter();
            runs.find(|(_, run)| run.job == Some(job)).is_some_and(|(&ticket, run)| {
                self.front_ends.plans[ticket].route == Route::Direct
                    && self.front_ends.is_list_running(ticket)
                    && run.unfinished == run.running.len()
                    && run.last_change + TIME_TO_GIVE_BACK < self.now
            })
        };
        self.truth.running_jobs().next().is_some() && self.truth.running_jobs().all(is_idle)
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
        let have_all_hosts = plan.sizes.iter().all(|size| has_host(size.resources()));
        assert!(!have_all_hosts, "a job fails only as its policy says: {outcome:?}");
    }
}
