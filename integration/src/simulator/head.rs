//! The head's journal, its death at any moment, and its successor.

use std::collections::VecDeque;
use std::time::SystemTime;

use rlaunch_core::Time;
use rlaunch_core::head::{self, Head, HeadInfo, Ledger, Record};
use rlaunch_wire::journal;
use rlaunch_wire::replica::ReplicaId;

use super::{Event, HEAD, Pid, Role, Work, World, network};

#[derive(Default)]
pub(super) struct Journal {
    pub epoch: u32,
    boot: u64,
    records: Vec<Record>,
    /// How many more steps the head takes before it is killed.
    pub fuse: Option<u32>,
}

pub(super) fn head_info(identity: u64, boot: u64, now: Time) -> HeadInfo {
    let addresses = vec![network::address_of(HEAD)];
    let date = SystemTime::UNIX_EPOCH + (now - Time::default());
    HeadInfo {
        host: "head".into(),
        pid: 0,
        addresses,
        date,
        boot,
        identity,
        replica: ReplicaId::FIRST,
    }
}

impl World {
    /// What is on its way to a head is lost with it.
    pub(super) fn tell_head(&mut self, pid: Pid, input: head::HeadInput) {
        self.schedule(Default::default(), Event::In(pid, Work::Head(self.journal.epoch, input)));
    }

    /// `None` between two leaders.
    pub(super) fn head(&self) -> Option<&Head> {
        match &self.processes[self.leader].role {
            Role::Head(head) => Some(head),
            Role::Replica(replica) => replica.head(),
            Role::Daemon(_) | Role::Dead => None,
        }
    }

    fn sole_head(&mut self) -> Option<&mut Head> {
        match &mut self.processes[HEAD].role {
            Role::Head(head) => Some(head),
            _ => None,
        }
    }

    /// Journals the head's decisions and then acts on them, unless it dies somewhere in between.
    pub(super) fn serve_head(&mut self) {
        let records = self.sole_head().map(Head::take_records).unwrap_or_default();
        if !records.is_empty() && self.burn_fuse() {
            return self.replace_head();
        }
        for record in &records {
            if let Record::Event(event) = record {
                self.check_event(event);
            }
        }
        self.journal.records.extend(records);
        while let Some(action) = self.sole_head().and_then(Head::poll_action) {
            if self.burn_fuse() {
                let replayed = Ledger::replay(self.journal.records.clone());
                assert!(
                    replayed == *self.head().unwrap().ledger(),
                    "journal: it gives another ledger"
                );
                return self.replace_head();
            }
            self.perform_for_head(HEAD, action);
        }
    }

    pub(super) fn burn_fuse(&mut self) -> bool {
        let fuse = self.journal.fuse.take();
        self.journal.fuse = fuse.and_then(|steps| steps.checked_sub(1));
        fuse == Some(0)
    }

    fn replace_head(&mut self) {
        let bytes = [journal::HEADER, &journal::encode(&self.journal.records)].concat();
        let ledger = Ledger::replay(journal::decode::<Vec<Record>>(&bytes).unwrap().0.concat());
        if self.rng.bool() {
            self.journal.records = ledger.clone().into_records().collect();
        }
        // The next head may have a clock of its own, as after a reboot or on another machine.
        if self.rng.bool() {
            self.journal.boot += 1;
            self.processes[HEAD].clock_ahead = self.up_to(1_000_000);
        }
        let info = head_info(self.scenario.seed, self.journal.boot, self.now);
        let process = &mut self.processes[HEAD];
        let settings = self.scenario.settings.clone();
        let head = Head::resume(self.now + process.clock_ahead, settings, info, ledger);
        (process.role, process.alarm) = (Role::Head(head.into()), Time::NEVER);
        self.journal.epoch += 1;
        self.summary.heads_killed += 1;
        self.truth.head_was_away = self.now;
        self.network.forget_children_of(HEAD);
        self.orphan_agents_of(HEAD);
        self.reconnect_front_ends();
        // The time that it takes to come up.
        self.processes[HEAD].paused.get_or_insert_with(VecDeque::new);
        let delay = self.up_to(100);
        self.schedule(delay, Event::Resume(HEAD));
        self.serve_head();
    }

    pub(super) fn perform_for_head(&mut self, pid: Pid, action: head::HeadAction) {
        match action {
            head::HeadAction::SendDown(child, message) => self.send_down(pid, child, message),
            head::HeadAction::StartAgent { host, assignment } => {
                self.start_agent(pid, &host.name, assignment)
            }
            head::HeadAction::EndAgent(agent) => self.end_agent(agent),
            head::HeadAction::Probe { daemon, addresses, transport, roster } => {
                let delay = self.latency();
                let target = network::pid_at(addresses[0]);
                self.schedule(delay, Event::Probe(pid, daemon, target, transport, roster));
            }
            head::HeadAction::Recruit { replica, contact: daemon } => {
                self.recruit(pid, replica, &daemon)
            }
            head::HeadAction::Fence { daemon, order } => self.start_fence(pid, daemon, &order),
            head::HeadAction::Reply(client, reply) => self.send_reply(client, reply),
            head::HeadAction::StartOutputWriter(job) => self.start_output_writer(pid, job),
            head::HeadAction::ReadPiece { job, number, .. } => self.read_piece(pid, job, number),
            head::HeadAction::StopListening => {}
            head::HeadAction::Exit => {
                self.processes[pid].role = Role::Dead;
                self.hang_up_on_agents();
            }
        }
    }
}
