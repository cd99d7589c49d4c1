//! Measures what a head sends, receives and holds, in a run with no faults.

use std::time::Duration;

use rlaunch_wire::client::Request;

use super::scenario::JobPlan;
use super::tasks::{FAILING, TaskPlan};
use super::{HEAD, Role, Scenario, World};
use crate::thread_cpu_time;

/// On the head's own links, in both directions, without QUIC's overhead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    /// What its state machine took to handle them, and its other inputs.
    pub cpu_time: Duration,
}

#[derive(Debug)]
pub struct Weight {
    pub start: Traffic,
    /// One rank on each host, which prints a line.
    pub job: Traffic,
    pub idle_second: Traffic,
    /// Of its state machine, while such a job runs.
    pub memory_bytes: usize,
}

/// `bytes_freed` is the allocator's running total.
pub fn weigh(hosts: usize, bytes_freed: fn() -> usize) -> Weight {
    let mut world = World::new(Scenario::calm(hosts));
    world.is_weighing = true;
    world.network.at_head = Some(Traffic::default());
    world.request(Request::AwaitStart);
    let start = world.traffic_until("the DVM starts", World::all_answered);
    let second = world.now + Duration::from_secs(1);
    let idle_second = world.traffic_until("a second passes", |world| world.now >= second);
    let plan =
        JobPlan { ranks: hosts as u32, lines: 1, line_bytes: 80, pace: 5, ..JobPlan::default() };
    world.submit(JobPlan { hosts: (1..=hosts).collect(), ..plan.clone() });
    let job = world.traffic_until("the job ends", World::all_answered);

    world.submit(JobPlan { hosts: (1..=hosts).collect(), pace: 1 << 30, ..plan });
    let running = world.now + Duration::from_millis(200);
    world.run_until("the next job runs", |world| world.now >= running);
    let before = bytes_freed();
    world.processes[HEAD].role = Role::Dead;
    Weight { start, job, idle_second, memory_bytes: bytes_freed() - before }
}

/// What the head takes to hand out this many tasks of a millisecond, from their submission to their end.
pub fn weigh_tasks(hosts: usize, count: u32) -> Traffic {
    let mut world = World::new(Scenario::calm(hosts));
    world.is_weighing = true;
    world.request(Request::AwaitStart);
    world.run_until("the DVM starts", World::all_answered);
    world.network.at_head = Some(Traffic::default());
    let tasks = Some(TaskPlan { count, pace: 1, ..TaskPlan::default() });
    world.submit(JobPlan { tasks, ..JobPlan::default() });
    let traffic = world.traffic_until("the list ends", World::all_answered);
    assert_eq!(world.task_truth.succeeded(), count - count / FAILING);
    traffic
}

/// Does the head's `work`, and adds its CPU time to the traffic if that is being counted.
pub(super) fn timed(traffic: &mut Option<Traffic>, work: impl FnOnce()) {
    let Some(traffic) = traffic else { return work() };
    let began = thread_cpu_time();
    work();
    traffic.cpu_time += thread_cpu_time() - began;
}

impl World {
    fn traffic_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Traffic {
        self.run_until(what, is_done);
        self.network.at_head.replace(Traffic::default()).unwrap()
    }
}
