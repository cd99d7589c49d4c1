//! Carries out a scenario's steps.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::JobId;
use rlaunch_wire::client::{DrainMode, Eviction, Request};
use rlaunch_wire::job::Signal;

use super::network::{Firewall, Path};
use super::scenario::{DrainDeadline, Step, name_of};
use super::{Event, HEAD, MachineId, Pid, World};

impl World {
    pub(super) fn take_step(&mut self, step: Step) {
        if matches!(step, Step::Block(_) | Step::Unblock(_) | Step::Reject(_) | Step::Allow(_)) {
            self.truth.cuts.get_or_insert((self.now, self.now)).1 = self.now;
        }
        match step {
            Step::Submit(plan) => self.submit(*plan),
            Step::Drain(machine, deadline) => self.drain(machine, deadline),
            Step::Add(machine) => self.request(Request::Add(vec![self.scenario.host(machine)])),
            Step::Cordon(machine) => self.request(Request::Cordon(vec![name_of(machine)])),
            Step::Uncordon(machine) => {
                self.machines[machine].is_repaired = true;
                self.request(Request::Uncordon(vec![name_of(machine)]));
            }
            Step::Signal { job, signal } => {
                let ticket = signal.into();
                self.request(Request::Signal { job: JobId(job), signal: Signal(signal), ticket })
            }
            Step::Terminate(machine) => {
                self.truth.has_terminated = true;
                for pid in self.daemons_on(machine) {
                    self.terminate_ranks(pid);
                    self.terminate_tasks(pid);
                }
            }
            Step::BreakExecutors(machine) => {
                self.daemons_on(machine).into_iter().for_each(|pid| self.break_executors(pid));
            }
            Step::KillHead => self.journal.fuse = Some(self.rng.u32(..20)),
            Step::KillDaemon(machine) => {
                self.daemons_on(machine).into_iter().for_each(|pid| self.crash(pid, "was killed"));
            }
            Step::KillEverything(machine) => {
                self.daemons_on(machine).into_iter().for_each(|pid| self.kill_with_keeper(pid));
            }
            Step::KillAgent(machine) => {
                self.machines[machine]
                    .agents
                    .clone()
                    .into_iter()
                    .for_each(|agent| self.end_agent(agent));
            }
            Step::HangAgent(machine) => {
                for agent in &self.machines[machine].agents {
                    self.keepers.get_mut(agent).unwrap().agent_hangs = true;
                }
            }
            Step::EndSessions(lasting) => self.end_sessions(lasting),
            Step::Filter(machine, firewall) => {
                if firewall == Firewall::SshOnly {
                    self.truth.walled_in = Some(self.now);
                }
                self.machines[machine].firewall = firewall;
            }
            Step::Pause(machine, lasting) => {
                let pids = match machine {
                    0 => vec![HEAD],
                    _ => [self.daemons_on(machine), self.replicas_on(machine)].concat(),
                };
                pids.into_iter().for_each(|pid| self.pause(pid, lasting));
            }
            Step::StrikeLeader(fault, tries) => {
                self.notice_leader_fault();
                self.strike_leader(fault, tries)
            }
            Step::PowerOff(machine) => {
                self.machines[machine].is_off = true;
                // With nobody left to close them, its agents' connections just hang.
                self.take_step(Step::HangAgent(machine));
                self.take_step(Step::KillEverything(machine));
                self.replicas_on(machine).into_iter().for_each(|pid| self.kill_replica(pid));
            }
            Step::PowerOn(machine) => self.machines[machine].is_off = false,
            Step::Block(path) => self.network.blocks.push(path),
            Step::Unblock(path) => remove(&mut self.network.blocks, path),
            Step::Reject(path) => self.network.rejects.push(path),
            Step::Allow(path) => remove(&mut self.network.rejects, path),
            Step::Throttle(machine, rate) => self.machines[machine].interface.rate = Some(rate),
            Step::Delay(millis) => self.network.max_delay_ms = millis,
        }
    }

    fn drain(&mut self, machine: MachineId, deadline: Option<DrainDeadline>) {
        let deadline = deadline.map(|DrainDeadline { after, force }| {
            (after, Eviction { signal: Signal::TERM, grace: None, force })
        });
        let hosts = vec![name_of(machine)];
        self.request(Request::Drain { hosts, mode: DrainMode::Wait, deadline });
    }

    pub(super) fn pause(&mut self, pid: Pid, lasting: Duration) {
        self.processes[pid].paused.get_or_insert_with(VecDeque::new);
        self.schedule(lasting, Event::Resume(pid));
    }

    pub(super) fn daemons_on(&self, machine: MachineId) -> Vec<Pid> {
        self.machines[machine]
            .agents
            .iter()
            .filter_map(|agent| self.keepers[agent].daemon)
            .collect()
    }
}

fn remove(paths: &mut Vec<Path>, path: Path) {
    paths.swap_remove(paths.iter().position(|&known| known == path).unwrap());
}
