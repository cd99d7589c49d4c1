//! A daemon: it keeps a lease with the head, relays for its children and runs its host's ranks.

mod callers;
mod calls;
mod candidates;
mod channel;
mod echo;
mod interface;
mod job;
mod observations;
mod orders;
mod pmi;
mod relay;
mod replica_slot;
mod reports;
mod resources;
mod slurm;
mod slurm_signals;
#[cfg(test)]
mod slurm_tests;
mod stderr_tails;
#[cfg(test)]
mod tests;
mod timer;
mod uplink;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{CallerId, Request};
use rlaunch_wire::job::Signal;
use rlaunch_wire::policy::{NEVER, Policy, Tries};
use rlaunch_wire::replica::Roster;
use rlaunch_wire::survey::{Inquirer, Question, SurveyAnswer};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{
    Down, Order, Payload, Profile, Renewal, Report, Segment, ToDaemon, ToHead, Up,
};
use rlaunch_wire::{AttemptId, ProcessId};

use self::callers::LocalCallers;
use self::channel::Channel;
pub use self::interface::*;
use self::job::RunningPart;
use self::orders::Orders;
use self::relay::Relay;
pub use self::replica_slot::ReplicaSlot;
use self::resources::JobResources;
use self::slurm_signals::SlurmSignals;
use self::timer::DaemonTimer;
use self::uplink::UplinkEvent;
use crate::Time;

/// How long a new daemon tries to reach the head. Enough for several lost handshakes, and short
/// enough to wait for when a firewall drops them all.
pub const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(5);
/// Under a lease that never ends, how long a daemon with no agent bears the head's refusals.
const REFUSAL_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Joining,
    Member,
    /// Ending the last incarnation's ranks. To join again is to vouch that they are dead.
    Fencing,
    /// Waiting for the children to hear that the DVM ends.
    ShuttingDown,
    Gone,
}

#[derive(Debug)]
pub struct Daemon {
    policy: Policy,
    profile: Profile,
    outlived: Option<ProcessId>,
    phase: Phase,
    /// Until its first lease, when one would end that it had got at its start.
    lease_end: Time,
    channel: Channel,
    relay: Relay,
    orders: Orders,
    jobs: BTreeMap<AttemptId, RunningPart>,
    resources: JobResources,
    callers: LocalCallers,
    /// Jobs of the last incarnation that still have processes.
    fenced: BTreeSet<AttemptId>,
    respawns: Tries,
    /// False while a daemon that its agent has just started has yet to reach any parent.
    had_contact: bool,
    hangup: Option<Hangup>,
    /// When the head first refused it, since it last had a parent.
    refused_since: Option<Time>,
    /// rlaunch's own srun has started it.
    is_in_slurm_step: bool,
    slurm_signals: SlurmSignals,
    /// Slurm has sent that step SIGTERM.
    is_step_ending: bool,
    /// The parts that were running then.
    stopped_by_slurm: BTreeSet<AttemptId>,
    /// Set if it would have left, but for those parts' grace period.
    postponed_departure: Option<Departure>,
}

impl Daemon {
    pub fn new(now: Time, assignment: Assignment, profile: Profile, seed: u64) -> Self {
        let transports = profile.transports.clone();
        let mut daemon = Self {
            policy: assignment.policy,
            profile,
            outlived: assignment.predecessor.filter(|old| old.is_member).map(|old| old.process),
            phase: Phase::Joining,
            lease_end: now + assignment.policy.lease,
            relay: Relay::new(assignment.id.position),
            orders: Orders::default(),
            jobs: BTreeMap::new(),
            resources: JobResources::default(),
            callers: LocalCallers::default(),
            fenced: BTreeSet::new(),
            respawns: assignment.respawns,
            had_contact: assignment.id.incarnation.respawn > 0,
            hangup: None,
            refused_since: None,
            is_in_slurm_step: false,
            slurm_signals: SlurmSignals::default(),
            is_step_ending: false,
            stopped_by_slurm: BTreeSet::new(),
            postponed_departure: None,
            channel: Channel::new(now, assignment, transports, seed),
        };
        daemon.channel.timers.set(DaemonTimer::Tick, now + daemon.policy.tick());
        if !daemon.had_contact {
            daemon.channel.timers.set(DaemonTimer::FirstContact, now + FIRST_CONTACT_TIMEOUT);
        }
        daemon.handle(now, DaemonInput::Timeout);
        daemon
    }

    pub fn poll_action(&mut self) -> Option<DaemonAction> {
        self.channel.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        let lease_end = match self.phase {
            Phase::Member => self.lease_end,
            Phase::Gone => return Time::NEVER,
            _ => Time::NEVER,
        };
        lease_end.min(self.channel.timers.next()).min(self.channel.uplink.poll_timeout())
    }

    /// How much this daemon keeps for a possible resend.
    pub fn kept_bytes(&self) -> usize {
        self.channel.reports.kept_bytes()
            + self.jobs.values().map(RunningPart::kept_bytes).sum::<usize>()
    }

    pub fn handle(&mut self, now: Time, input: DaemonInput) {
        match self.phase {
            Phase::Gone => return,
            // Before any input: after a pause, an order may be waiting that is no longer ours.
            Phase::Member if self.lease_end <= now => self.fence(now, "its lease has run out"),
            _ => {}
        }
        self.handle_timers(now);
        if self.phase == Phase::Gone {
            return;
        }
        let (old_parent, old_drops) = (self.channel.uplink.parent(), self.channel.uplink.drops());
        match input {
            DaemonInput::Parent(_, Down::Shutdown) => self.shut_down(now),
            DaemonInput::Parent(_, Down::LeaderIs(leader)) => {
                self.channel.learn_leader(now, leader)
            }
            DaemonInput::Parent(link, message) => {
                let Channel { uplink, actions, .. } = &mut self.channel;
                let event = uplink.handle_message(now, link, message, actions);
                self.handle_uplink(now, event);
            }
            DaemonInput::Connected(link, transport) => {
                self.channel.uplink.handle_connection(now, link, transport);
                if !self.had_contact {
                    self.channel.timers.set(DaemonTimer::FirstContact, now + FIRST_CONTACT_TIMEOUT);
                }
            }
            DaemonInput::DialFailed(link, transport, error) => {
                let event = self.channel.uplink.handle_dial_error(link, transport, error);
                self.handle_uplink(now, event);
            }
            DaemonInput::ParentProgress(link) => self.channel.uplink.handle_progress(now, link),
            DaemonInput::ParentLost(link) => {
                self.channel.uplink.handle_loss(now, link, &mut self.channel.actions)
            }
            DaemonInput::Child(child, _) if self.phase == Phase::ShuttingDown => {
                self.channel.act(DaemonAction::SendDown(child, Down::Shutdown));
            }
            DaemonInput::Child(child, message) => self.relay.up(child, message, &mut self.channel),
            DaemonInput::ChildLost(child) => self.relay.forget(child),
            DaemonInput::Job(id, input) => self.handle_job(now, id, input),
            DaemonInput::Resources(id, input) => {
                self.resources.handle(id, input, &mut self.channel)
            }
            DaemonInput::Answer(inquirer, answer) => self.answer(inquirer, answer),
            DaemonInput::HeadAt(address) => {
                if self.channel.uplink.learn_head_address(now, address) {
                    self.channel.act(DaemonAction::HeadMoved(address));
                }
            }
            DaemonInput::Replicas(Roster { epoch, .. }) if epoch < self.callers.epoch() => {}
            DaemonInput::Replicas(Roster { replicas, .. }) => {
                let Channel { uplink, actions, .. } = &mut self.channel;
                if uplink.replicas().first() != replicas.first() {
                    uplink.leave_last_leader(actions);
                }
                self.channel.learn_replicas(now, replicas)
            }
            DaemonInput::Caller(caller, request) => self.take_call(caller, request),
            DaemonInput::Hangup(_) if self.profile.transports == [Transport::Local] => {
                self.give_up("the head is gone")
            }
            DaemonInput::Hangup(hangup) => {
                self.hangup = Some(hangup);
                // If the head has died, this draws a refusal.
                self.channel.send_up(Up::Ping(None));
            }
            DaemonInput::Rejoined => {
                self.hangup = None;
                self.channel.uplink.start_over(now, &mut self.channel.actions);
            }
            DaemonInput::KeeperGone => self.give_up("its keeper has died"),
            DaemonInput::Sigterm => self.retire(now),
            DaemonInput::Slurm(signal) => self.receive_slurm_signal(now, signal),
            DaemonInput::Timeout => {}
        }
        if self.phase == Phase::ShuttingDown && self.relay.has_no_children() {
            self.leave(Departure::DvmEnded);
        }
        if self.phase != Phase::Gone {
            self.channel.uplink.advance(now, &mut self.channel.actions);
        }
        if let (Some(old), true, Phase::Member) =
            (old_parent, self.channel.uplink.drops() > old_drops, self.phase)
        {
            self.channel.warn(format!("lost its link to {old}"));
        }
        if self.had_contact && self.channel.uplink.is_exhausted() {
            self.give_up("reconnect.max_attempts has run out");
        }
        self.end_step_alone();
    }

    fn take_call(&mut self, caller: CallerId, request: Option<Request>) {
        match self.phase {
            Phase::Member => self.callers.pass_up(caller, request, &mut self.channel),
            Phase::ShuttingDown => {
                self.callers.pass_up(caller, request, &mut self.channel);
                self.callers.dismiss_all(&mut self.channel);
            }
            _ => callers::turn_away(caller, &mut self.channel),
        }
    }

    fn handle_timers(&mut self, now: Time) {
        while let Some((timer, late)) = self.channel.timers.pop_due(now) {
            match timer {
                DaemonTimer::Tick => self.tick(now, late),
                DaemonTimer::FirstContact => self.leave(self.channel.uplink.never_reached()),
                DaemonTimer::Leave if self.phase == Phase::ShuttingDown => {
                    self.leave(Departure::DvmEnded)
                }
                DaemonTimer::Leave => self.leave(Departure::Done),
                DaemonTimer::HeldSignal => self.deliver_due_signals(now),
                DaemonTimer::StepEnd => self.end_step_alone(),
                DaemonTimer::Job(id, timer) => {
                    self.with_job(id, |job, channel| job.handle_timer(timer, channel))
                }
            }
        }
    }

    fn tick(&mut self, now: Time, late: Duration) {
        self.channel.timers.set(DaemonTimer::Tick, now + self.policy.tick());
        self.channel.uplink.excuse_silence(now, late);
        self.channel.send_up(Up::Ping(self.renewal(now, Phase::Member)));
        self.relay.flush_renewals(&mut self.channel);
        self.follow_up(now, false);
        self.jobs.values_mut().for_each(|job| job.tick(&mut self.channel));
        self.callers.tick(now, self.policy.link_timeout, &mut self.channel);
        if self.phase == Phase::Joining {
            // There are no ranks to end, but a daemon that hangs should still be replaced.
            self.feed_keeper(now + self.policy.lease);
            if self.is_stranded(now) {
                self.give_up("its agent is gone, and it knows no other way to the head");
            }
        }
    }

    /// The head runs the agent again only for a daemon that has a lease.
    fn is_stranded(&self, now: Time) -> bool {
        let uplink = &self.channel.uplink;
        let transport = uplink.last_transport().or(Transport::pipe_among(&self.profile.transports));
        let needs_pipe = transport.is_some_and(Transport::is_pipe);
        needs_pipe && self.hangup.is_some() && uplink.parent().is_none() && self.lease_end <= now
    }

    /// `None` in any other phase, and without a parent.
    fn renewal(&self, now: Time, phase: Phase) -> Option<Renewal> {
        let Channel { origin, ref uplink, .. } = self.channel;
        let (parent, transport) = uplink.attachment().filter(|_| self.phase == phase)?;
        Some(Renewal { origin, parent, transport, stamp: now.as_micros(), drops: uplink.drops() })
    }

    /// Repeats whatever the head has not answered.
    fn follow_up(&mut self, now: Time, rerouted: bool) {
        if let Some(renewal) = self.renewal(now, Phase::Joining) {
            let (profile, outlived) = (self.profile.clone().into(), self.outlived);
            self.channel.send(ToHead::Join { profile, renewal, outlived });
        }
        let reports = self.channel.reports.follow_up(rerouted);
        self.channel.send_all(reports, ToHead::Report);
        for job in self.jobs.values_mut() {
            job.follow_up(rerouted, &mut self.channel);
        }
    }

    fn handle_uplink(&mut self, now: Time, event: Option<UplinkEvent>) {
        match event {
            Some(UplinkEvent::Attached) => {
                if let Some((parent, transport)) = self.channel.uplink.attachment() {
                    self.channel.log(format!("attached to {parent} by {transport}"));
                }
                (self.had_contact, self.refused_since) = (true, None);
                self.channel.timers.cancel(DaemonTimer::FirstContact);
                self.reroute(now);
            }
            Some(UplinkEvent::Message(Down::Rerouted)) => self.reroute(now),
            Some(UplinkEvent::Message(message)) => self.receive(now, message),
            Some(UplinkEvent::HeadRefused) => self.handle_refusal(now),
            None => {}
        }
    }

    /// A firewall refuses packets too, and can break an agent's connection as well.
    fn handle_refusal(&mut self, now: Time) {
        let since = *self.refused_since.get_or_insert(now);
        let patience_ends =
            if self.policy.lease == NEVER { since + REFUSAL_WAIT } else { self.lease_end };
        match self.hangup {
            _ if self.may_yet_get_sigterm(now, since) => {}
            Some(Hangup::ByHead) => self.give_up("the head is gone"),
            Some(Hangup::ByAgent) if patience_ends <= now => {
                self.give_up("its agent is gone, and the head goes on refusing it")
            }
            _ => {}
        }
    }

    fn reroute(&mut self, now: Time) {
        self.channel.origin.path += 1;
        if let Some(renewal) = self.renewal(now, Phase::Member) {
            self.channel.send_up(Up::Renewals(vec![renewal]));
        }
        self.follow_up(now, true);
        self.relay.broadcast(Down::Rerouted, &mut self.channel);
    }

    fn receive(&mut self, now: Time, message: Down) {
        let me = self.channel.origin.daemon;
        match self.relay.down(me, message, &mut self.channel) {
            Some(relay::Mine::Grant(stamp)) => self.extend_lease(Time::from_micros(stamp)),
            Some(relay::Mine::Order(segment)) => self.receive_order(now, segment),
            Some(relay::Mine::Piece(Payload::Files(id), segment)) => {
                self.resources.receive(id, segment, &mut self.channel)
            }
            Some(relay::Mine::Piece(Payload::Order(number), segment)) => {
                self.orders.receive_piece(number, segment, &mut self.channel);
                self.obey_orders(now);
            }
            Some(relay::Mine::Direct(message)) => self.receive_direct(now, message),
            None => {}
        }
    }

    fn receive_direct(&mut self, now: Time, message: ToDaemon) {
        match message {
            ToDaemon::Evict => self.fence(now, "the head has written it off"),
            ToDaemon::Dismiss => self.leave(Departure::Done),
            ToDaemon::OrdersProbe(probe) => self.receive_order(now, Segment::Probe(probe)),
            ToDaemon::ReportsAck(ack) => {
                let reports = self.channel.reports.handle_ack(ack);
                self.channel.send_all(reports, ToHead::Report);
            }
            ToDaemon::Stdin(id, segment) => {
                self.with_job(id, |job, channel| job.receive_stdin(segment, channel));
            }
            ToDaemon::OutputAck(id, ack) => {
                self.with_job(id, |job, channel| job.handle_output_ack(ack, channel));
            }
        }
    }

    /// The lease counts from when it was asked for, so it ends here before it does at the head.
    fn extend_lease(&mut self, asked: Time) {
        self.lease_end = match self.phase {
            Phase::Joining => asked + self.policy.lease,
            Phase::Member => self.lease_end.max(asked + self.policy.lease),
            _ => return,
        };
        self.phase = Phase::Member;
        self.callers.note_grant(asked);
        self.feed_keeper(self.lease_end);
    }

    fn feed_keeper(&mut self, lease_end: Time) {
        let deadline = lease_end + self.policy.keeper_margin();
        self.channel.act(DaemonAction::FeedKeeper { deadline, respawns: self.respawns });
    }

    fn receive_order(&mut self, now: Time, segment: Segment<Arc<Order>>) {
        // No rank may start without a lease. The order will come again.
        if self.phase == Phase::Member {
            self.orders.receive(segment, &mut self.channel);
            self.obey_orders(now);
        }
    }

    fn obey_orders(&mut self, now: Time) {
        while self.phase == Phase::Member
            && let Some(order) = self.orders.next()
        {
            self.obey_in_turn(now, order);
        }
    }

    fn obey(&mut self, now: Time, order: Order) {
        match order {
            Order::Ancestors(ancestors) => {
                self.channel.uplink.set_ancestors(now, ancestors, &mut self.channel.actions);
            }
            Order::Respawns(respawns) => {
                if std::mem::replace(&mut self.respawns, respawns) != respawns {
                    self.feed_keeper(self.lease_end);
                }
            }
            Order::Define(spec) => {
                _ = self.jobs.entry(spec.id).or_insert_with(|| RunningPart::new(spec))
            }
            Order::Run(id, share) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    self.resources.open(&job.spec, &mut self.channel);
                    job.run(now, share, &mut self.channel);
                }
            }
            Order::Go(id, rendezvous, early_signals) => {
                self.with_job(id, |job, channel| job.go(rendezvous, early_signals, channel));
            }
            Order::Ask(inquirer, question, parents) => {
                let asked = self.jobs.iter().filter(|(id, _)| question.is_about(id.job));
                let subjects = asked.flat_map(|(_, job)| job.subjects(now)).collect();
                self.channel.tracings += u32::from(matches!(*question, Question::Stacks(..)));
                let transports = self.profile.transports.clone();
                let inquiry = Inquiry { question, parents, transports, subjects };
                self.channel.act(DaemonAction::Ask(inquirer, inquiry))
            }
            Order::CleanUp(id) => self.resources.clean_up(id, &mut self.channel),
            Order::Signal(id, number, signal) => {
                self.with_job(id, |job, channel| job.signal(number, signal, channel));
            }
            Order::Stop(id, stop) => self.with_job(id, |job, channel| job.stop(now, stop, channel)),
            Order::Clear(id, rank) => {
                self.with_job(id, |job, channel| job.clear(now, rank, channel))
            }
            Order::CloseStdin(id) => self.with_job(id, RunningPart::close_stdin),
            Order::WatchStdin(id) => self.with_job(id, |job, channel| job.watch_stdin(channel)),
            Order::Resize(id, size) => self.with_job(id, |job, channel| job.resize(size, channel)),
            Order::Batch(id, delivery) => {
                self.with_job(id, |job, channel| job.receive_batch(delivery, channel))
            }
            Order::Publish(id, ordinal, entries) => {
                self.with_job(id, |job, _| job.pmi.publish(ordinal, entries));
            }
            Order::Release(id, ordinal) => {
                self.with_job(id, |job, channel| job.release_barrier(ordinal, channel));
            }
            Order::Pmix(id, number, message) => {
                self.with_job(id, |job, channel| {
                    job.receive_pmix_message(number, message, channel)
                });
            }
            Order::ReadPiece(id, number) => {
                self.channel.act(DaemonAction::Resources(id, ResourceAction::Read(number)))
            }
            Order::Heads(greeting, replicas) => {
                self.channel.learn_replicas(now, replicas);
                self.callers.greet(greeting, &mut self.channel);
            }
            Order::Reply { caller, bytes, is_last } => {
                self.callers.pass_down(caller, &bytes, is_last, &mut self.channel)
            }
            // One of them may have asked for this drain, and its answer comes next.
            Order::Leave if self.callers.are_any() => {
                self.channel.timers.set_at_latest(DaemonTimer::Leave, now + self.policy.tick())
            }
            Order::Leave => self.leave(Departure::Done),
            Order::Large { .. } => {}
        }
    }

    fn answer(&mut self, inquirer: Inquirer, answer: SurveyAnswer) {
        if let SurveyAnswer::Stacks(_) = answer {
            self.channel.tracings -= 1;
            let is_for_user = matches!(inquirer, Inquirer::Client(_));
            self.jobs.values_mut().for_each(|job| job.end_tracing(is_for_user, &mut self.channel));
        }
        self.channel.report(Report::Answer(inquirer, answer));
    }

    fn with_job(&mut self, id: AttemptId, act: impl FnOnce(&mut RunningPart, &mut Channel)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        act(job, &mut self.channel);
        if job.report_deliveries(&mut self.channel) {
            self.jobs.remove(&id);
            self.orders.forget(id);
        }
    }

    fn handle_job(&mut self, now: Time, id: AttemptId, input: JobInput) {
        if matches!(input, JobInput::Finished) {
            self.fenced.remove(&id);
            self.rejoin_once_fenced(now);
        }
        self.with_job(id, |job, channel| job.handle(now, input, channel));
    }

    /// Gives up this incarnation and all its ranks.
    fn fence(&mut self, now: Time, why: &str) {
        self.channel.warn(format!("ending all ranks, since {why}"));
        for (id, job) in std::mem::take(&mut self.jobs) {
            if job.is_running() {
                self.fenced.insert(id);
                self.channel.act(DaemonAction::Job(id, JobAction::Stop(Signal::KILL)));
                self.channel.act(DaemonAction::Job(id, JobAction::Throttle(false)));
                self.channel.act(DaemonAction::Job(id, JobAction::GiveUpFetch));
            }
        }
        self.orders = Orders::default();
        self.callers.turn_all_away(&mut self.channel);
        self.channel.begin_term();
        self.phase = Phase::Fencing;
        self.rejoin_once_fenced(now);
    }

    fn rejoin_once_fenced(&mut self, now: Time) {
        if self.phase == Phase::Fencing && self.fenced.is_empty() {
            self.resources.clean_up_all(&mut self.channel);
            self.phase = Phase::Joining;
            self.feed_keeper(now + self.policy.lease);
            self.follow_up(now, false);
        }
    }

    /// The head drains this host. If it cannot be reached in time, the daemon goes anyway.
    fn retire(&mut self, now: Time) {
        self.channel.log("got SIGTERM".into());
        if self.phase != Phase::Member {
            return self.leave(Departure::Done);
        }
        self.channel.report(Report::Retiring);
        let grace =
            self.jobs.values().filter_map(RunningPart::grace_if_running).max().unwrap_or_default();
        self.channel
            .timers
            .set_at_latest(DaemonTimer::Leave, now + grace + self.policy.link_timeout);
    }

    fn shut_down(&mut self, now: Time) {
        self.phase = Phase::ShuttingDown;
        self.callers.dismiss_all(&mut self.channel);
        self.relay.broadcast(Down::Shutdown, &mut self.channel);
        self.channel.timers.set_at_latest(DaemonTimer::Leave, now + self.policy.tick());
    }

    fn give_up(&mut self, why: &str) {
        if self.postponed_departure.is_none() {
            self.channel.warn(format!("leaving, since {why}"));
        }
        self.leave(Departure::Done);
    }

    fn leave(&mut self, departure: Departure) {
        if self.has_ranks_saving() {
            self.postponed_departure.get_or_insert(departure);
        } else if std::mem::replace(&mut self.phase, Phase::Gone) != Phase::Gone {
            self.channel.act(DaemonAction::Exit(departure));
        }
    }
}
