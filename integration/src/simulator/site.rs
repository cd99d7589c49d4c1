//! What a site brings along: its fence command, and the tools that take stacks.

use std::time::Duration;

use rlaunch_core::daemon::{DaemonInput, Inquiry};
use rlaunch_core::head::{FenceError, FenceOrder, HeadInput};
use rlaunch_core::stacks::StackFolder;
use rlaunch_wire::DaemonId;
use rlaunch_wire::inspection::{Place, StackGroup};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::survey::{Inquirer, SurveyAnswer};

use super::scenario::{Fence, Step, machine_named};
use super::{Event, MachineId, Pid, Work, World};

/// A fence command that is running. It outlives its head, which then never hears the result.
#[derive(Debug)]
pub(super) struct FenceRun {
    head: Pid,
    daemon: DaemonId,
    machine: MachineId,
    epoch: u32,
    is_in_time: bool,
}

impl World {
    pub(super) fn start_fence(&mut self, head: Pid, daemon: DaemonId, order: &FenceOrder) {
        let needed =
            if self.scenario.fence == Fence::Hangs { Duration::MAX } else { self.up_to(2000) };
        let machine = machine_named(&order.host);
        let epoch = self.journal.epoch;
        let run = FenceRun { head, daemon, machine, epoch, is_in_time: needed < order.timeout };
        self.schedule(needed.min(order.timeout), Event::FenceEnds(run));
    }

    pub(super) fn end_fence(
        &mut self,
        FenceRun { head, daemon, machine, epoch, is_in_time }: FenceRun,
    ) {
        if self.scenario.fence == Fence::CutsPower && is_in_time {
            self.take_step(Step::PowerOff(machine));
            let downtime = self.up_to(5000);
            self.schedule(downtime, Event::Step(Step::PowerOn(machine)));
        }
        let is_off = self.machines[machine].is_off && is_in_time;
        let failure = FenceError::Failed { status: ExitStatus::Code(1), last_line: None };
        let result = if is_off { Ok(()) } else { Err(failure) };
        let delay = self.up_to(500);
        self.schedule(
            delay,
            Event::In(head, Work::Head(epoch, HeadInput::Fenced { daemon, result })),
        );
    }

    /// As on a host that has no tool, and may be slow.
    pub(super) fn take_stacks(&mut self, pid: Pid, inquirer: Inquirer, inquiry: Inquiry) {
        let mut folder = StackFolder::default();
        for subject in inquiry.subjects {
            let has_joined = Some(subject.has_joined);
            let is_waiting = subject.is_in_barrier;
            let place =
                Place { state: "sleeping".into(), has_joined, is_waiting, ..Place::default() };
            let silent = subject.is_silent.then_some(subject.rank).into_iter().collect();
            folder.add(StackGroup {
                place,
                ranks: [subject.rank].into(),
                silent,
                ..StackGroup::default()
            });
        }
        let answer =
            DaemonInput::Answer { inquirer, answer: SurveyAnswer::Stacks(folder.finish()) };
        let longest = [10, 500, 10_000][self.rng.usize(..3)];
        let delay = self.up_to(longest);
        self.schedule(delay, Event::In(pid, Work::Daemon(answer)));
    }
}
