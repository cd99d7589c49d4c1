//! A daemon: it keeps a lease with the head, relays for its children and runs its host's ranks.
//!
//! [`Daemon`] gives each input to the component whose job it is.
//!
//! | File | Its job |
//! |---|---|
//! | `membership.rs` | The daemon's own life cycle, from joining to leaving. Read it first. |
//! | `lease.rs` | Until when ranks may run, and when the keeper must kill them. |
//! | `uplink/` | Finds a parent. `upstream.rs` acts on what it finds. |
//! | `channel.rs` | What every component shares: the ways to the head and to the driver. |
//! | `relay.rs` | Passes on what is for other daemons. |
//! | `downstream.rs` | Routes what is for this one. `orders.rs` puts orders in turn. |
//! | `parts.rs`, `part/` | The ranks of each attempt. `resources.rs` has what outlasts an attempt. |
//! | `callers.rs` | The front ends on this host. |
//! | `slurm.rs` | The signals that Slurm sends to the daemon's step. |

mod callers;
mod calls;
mod channel;
mod downstream;
mod interface;
mod invariants;
mod lease;
mod membership;
mod orders;
mod part;
mod parts;
mod pmi;
mod relay;
mod replica_slot;
mod resources;
mod slurm;
mod slurm_signals;
#[cfg(test)]
mod slurm_tests;
#[cfg(test)]
mod tests;
mod timer;
mod uplink;
mod upstream;

use std::time::Duration;

use rlaunch_wire::ProcessId;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::client::{CallerId, Request};
use rlaunch_wire::policy::Policy;
use rlaunch_wire::survey::{Inquirer, SurveyAnswer};
use rlaunch_wire::tree::{Down, Profile, Report, Up};

use self::callers::LocalCallers;
use self::channel::Channel;
pub use self::interface::*;
use self::lease::Lease;
use self::membership::Phase;
use self::orders::Orders;
use self::parts::Parts;
use self::relay::Relay;
pub use self::replica_slot::ReplicaSlot;
use self::resources::JobResources;
use self::slurm::SlurmStep;
use self::timer::DaemonTimer;
pub use self::upstream::FIRST_CONTACT_TIMEOUT;
use self::upstream::{HeadContact, Path};
use crate::Time;

#[derive(Debug)]
pub struct Daemon {
    policy: Policy,
    profile: Profile,
    /// The host's last member, which this daemon's keeper has found dead.
    outlived: Option<ProcessId>,
    phase: Phase,
    lease: Lease,
    contact: HeadContact,
    channel: Channel,
    relay: Relay,
    orders: Orders,
    parts: Parts,
    resources: JobResources,
    callers: LocalCallers,
    slurm: SlurmStep,
}

impl Daemon {
    pub fn new(now: Time, assignment: Assignment, profile: Profile, seed: u64) -> Self {
        let transports = profile.transports.clone();
        let dead_member = assignment.predecessor.filter(|old| old.is_member);
        let mut daemon = Self {
            policy: assignment.policy,
            profile,
            outlived: dead_member.map(|old| old.process),
            phase: Phase::Joining,
            lease: Lease::new(now, &assignment),
            contact: HeadContact::new(&assignment),
            relay: Relay::new(assignment.id.position),
            orders: Orders::default(),
            parts: Parts::default(),
            resources: JobResources::default(),
            callers: LocalCallers::default(),
            slurm: SlurmStep::default(),
            channel: Channel::new(now, assignment, transports, seed),
        };
        daemon.channel.timers.set(DaemonTimer::Tick, now + daemon.policy.tick());
        daemon.await_first_contact(now);
        daemon.handle(now, DaemonInput::Timeout);
        daemon
    }

    pub fn poll_action(&mut self) -> Option<DaemonAction> {
        self.channel.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        let next_timer = self.channel.timers.next().min(self.channel.uplink.poll_timeout());
        match self.phase {
            Phase::Member => next_timer.min(self.lease.end()),
            Phase::Joining | Phase::Fencing | Phase::ShuttingDown => next_timer,
            Phase::Gone => Time::NEVER,
        }
    }

    /// How much this daemon keeps for a possible resend.
    pub fn kept_bytes(&self) -> usize {
        self.channel.kept_bytes() + self.parts.kept_bytes() + self.callers.kept_bytes()
    }

    pub fn handle(&mut self, now: Time, input: DaemonInput) {
        if self.phase == Phase::Gone {
            return;
        }
        // Before any input: after a pause, an order may be waiting that is no longer ours.
        if self.phase == Phase::Member && self.lease.has_ended(now) {
            self.fence(now, "its lease has run out");
        }
        self.handle_timers(now);
        if self.phase == Phase::Gone {
            return;
        }

        let old_parent = self.channel.uplink.parent();
        let old_drops = self.channel.uplink.drops();
        self.dispatch(now, input);

        if self.phase == Phase::ShuttingDown && self.relay.has_no_children() {
            self.leave(Departure::DvmEnded);
        }
        self.advance_uplink(now, old_parent, old_drops);
        self.end_step_alone();
    }

    fn dispatch(&mut self, now: Time, input: DaemonInput) {
        let Self { channel, relay, resources, .. } = self;
        match input {
            DaemonInput::Parent(link, message) => self.receive_from_parent(now, link, message),
            DaemonInput::Connected { link, transport } => {
                channel.uplink.handle_connection(now, link, transport);
                self.await_first_contact(now);
            }
            DaemonInput::DialFailed { link, transport, error } => {
                let event = channel.uplink.handle_dial_error(link, transport, error);
                self.handle_uplink(now, event);
            }
            DaemonInput::ParentProgress(link) => channel.uplink.handle_progress(now, link),
            DaemonInput::ParentLost(link) => {
                channel.uplink.handle_loss(now, link, &mut channel.actions);
            }
            DaemonInput::HeadAt(address) => channel.learn_head_address(now, address),
            DaemonInput::Replicas(roster) => self.learn_roster(now, roster),
            DaemonInput::Hangup(hangup) => self.handle_hangup(hangup),
            DaemonInput::Rejoined => self.handle_rejoin(now),

            DaemonInput::Child(child, _) if self.phase == Phase::ShuttingDown => {
                channel.act(DaemonAction::SendDown(child, Down::Shutdown));
            }
            DaemonInput::Child(child, message) => relay.up(child, message, channel),
            DaemonInput::ChildLost(child) => relay.forget(child),

            DaemonInput::Job(attempt, input) => {
                if matches!(input, JobInput::Finished) {
                    self.parts.note_fenced_part_gone(attempt);
                    self.rejoin_once_fenced(now);
                }
                self.with_part(attempt, |part, channel| part.handle(now, input, channel));
            }
            DaemonInput::Resources(job, input) => resources.handle(job, input, channel),
            DaemonInput::Answer { inquirer, answer } => self.answer(inquirer, answer),
            DaemonInput::Caller { caller, request } => self.take_call(caller, request),

            DaemonInput::KeeperGone => self.give_up("its keeper has died"),
            DaemonInput::Sigterm => self.retire(now),
            DaemonInput::Slurm(signal) => self.receive_slurm_signal(now, signal),
            DaemonInput::Timeout => {}
        }
    }

    fn handle_timers(&mut self, now: Time) {
        while let Some((timer, late)) = self.channel.timers.pop_due(now) {
            match timer {
                DaemonTimer::Tick => self.tick(now, late),
                DaemonTimer::FirstContact => self.leave(self.channel.uplink.never_reached()),
                DaemonTimer::Leave if self.phase == Phase::ShuttingDown => {
                    self.leave(Departure::DvmEnded);
                }
                DaemonTimer::Leave => self.leave(Departure::Done),
                DaemonTimer::HeldSignal => self.deliver_due_signals(now),
                DaemonTimer::StepEnd => self.end_step_alone(),
                DaemonTimer::Part(attempt, timer) => {
                    self.with_part(attempt, |part, channel| part.handle_timer(timer, channel));
                }
            }
        }
    }

    /// `late` is how long this process did not run when it should have.
    fn tick(&mut self, now: Time, late: Duration) {
        self.channel.timers.set(DaemonTimer::Tick, now + self.policy.tick());
        self.channel.uplink.discount_pause(now, late);

        let renewal = self.renewal(now).filter(|_| self.phase == Phase::Member);
        self.channel.send_up(Up::Ping(renewal));
        self.relay.flush_renewals(&mut self.channel);

        self.follow_up(now, Path::Same);
        self.parts.tick(&mut self.channel);
        self.callers.warn_if(self.lease.is_grant_overdue(now), &mut self.channel);
        if self.phase == Phase::Joining {
            self.keep_waiting_for_lease(now);
        }
    }

    /// `None` says that the front end has hung up.
    fn take_call(&mut self, caller: CallerId, request: Option<Request>) {
        self.callers.pass_up(caller, request, &mut self.channel);
        if self.phase == Phase::ShuttingDown {
            self.callers.dismiss_all(&mut self.channel);
        }
    }

    fn answer(&mut self, inquirer: Inquirer, answer: SurveyAnswer) {
        if let SurveyAnswer::Stacks(_) = answer {
            self.parts.end_tracing(inquirer, &mut self.channel);
        }
        self.channel.report(Report::Answer { inquirer, answer });
    }
}
