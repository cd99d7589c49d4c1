//! The head: the one place that decides which hosts belong to the DVM and what runs on them.
//!
//! [`Head`] only routes. It gives each input to the component whose job it is, and each event that
//! a component sends to all of them. What must outlive a head is in the [`Ledger`].

mod causes;
pub(crate) mod clients;
pub(crate) mod cluster;
mod context;
mod driver;
mod events;
mod interface;
mod invariants;
mod job;
mod ledger;
mod links;
mod mode;
mod pmi;
mod replicas;
mod scheduler;
mod shutdown;
#[cfg(test)]
pub(crate) mod testing;
mod timer;
mod upstream;

pub use self::causes::EndCause;
pub(crate) use self::causes::{HeadNote, HeadShortage, PassedOver};
use self::clients::Clients;
use self::cluster::Cluster;
pub use self::cluster::{AgentExit, CopyError, EvictionCause, FenceError, HostLoss, LaunchError};
use self::context::Context;
use self::events::HeadEvent;
pub use self::interface::{
    AgentId, ClientId, FenceOrder, HeadAction, HeadInfo, HeadInput, LaunchPolicy, Presence,
    ReplicaHealth, Settings,
};
use self::job::Jobs;
pub use self::ledger::{Clock, Ledger, Record, Replica, ReplicaStage, ReplicaTable};
pub use self::mode::Mode;
use self::pmi::Pmi;
use self::replicas::Replicas;
use self::scheduler::Scheduler;
use self::shutdown::Shutdown;
use self::timer::HeadTimer;
use crate::Time;

/// After each call of [`Self::handle`], its driver stores what [`Self::take_records`] returns, and
/// only then carries out all that [`Self::poll_action`] does. It gives the head
/// [`HeadInput::Timeout`] by [`Self::poll_timeout`] at the latest.
#[derive(Debug)]
pub struct Head {
    cx: Context,
    cluster: Cluster,
    replicas: Replicas,
    scheduler: Scheduler,
    jobs: Jobs,
    pmi: Pmi,
    clients: Clients,
    shutdown: Shutdown,
}

impl Head {
    /// `now` is by the driver's own clock.
    pub fn handle(&mut self, now: Time, input: HeadInput) {
        self.cx.now = self.cx.clock.dvm_time_at(now);
        self.handle_timers();
        self.route(input);
        self.advance();
    }

    fn route(&mut self, input: HeadInput) {
        let Self { cx, cluster, replicas, scheduler, jobs, clients, .. } = self;
        match input {
            HeadInput::Child(child, message) => self.receive(child, message),
            HeadInput::ChildLost(child) => cluster.handle_child_lost(cx, child),
            HeadInput::Notice { agent, notice } => cluster.handle_notice(cx, agent, notice),
            HeadInput::Copying(agent) => cluster.handle_copying(cx, agent),
            HeadInput::AgentEnded { agent, error } => cluster.handle_agent_end(cx, agent, error),
            HeadInput::Refused(daemon) => cluster.handle_refusal(cx, daemon),
            HeadInput::Fenced { daemon, result } => cluster.handle_fenced(cx, daemon, result),
            HeadInput::Addresses(addresses) => cluster.handle_addresses(cx, addresses),
            HeadInput::Client(client, request) => self.serve(client, request),
            HeadInput::ClientGone(client) => clients.handle_gone(cx, jobs, client),
            HeadInput::Piece { job: id, number, piece } => {
                jobs.with(cx, id, |job, cx| job.handle_piece(cx, number, piece));
            }
            HeadInput::Journal(health) => scheduler.handle_journal(cx, health),
            HeadInput::Recruited { replica, result } => {
                replicas.handle_recruited(cx, replica, result)
            }
            HeadInput::ReplicaHealth(health) => replicas.handle_health(cx, health),
            HeadInput::RetireReplica(id) => replicas.handle_sigterm(cx, cluster, id),
            HeadInput::End(cause) => cx.end_dvm(cause),
            HeadInput::Timeout => {}
        }
    }

    fn handle_timers(&mut self) {
        while let Some((timer, late)) = self.cx.timers.pop_due(self.cx.now) {
            let cx = &mut self.cx;
            match timer {
                HeadTimer::Tick => {
                    cx.timers.set(HeadTimer::Tick, cx.now + cx.settings.policy.tick());
                    cx.emit(HeadEvent::Tick(late));
                }
                HeadTimer::Cluster(timer) => self.cluster.handle_timer(cx, timer, late),
                HeadTimer::Job(id, timer) => self.jobs.handle_timer(cx, id, timer, late),
                HeadTimer::Call(caller) => self.pmi.time_out(cx, caller),
                HeadTimer::Survey(client) | HeadTimer::ListQuestion(client) => {
                    self.clients.wake(client)
                }
                // Files that are still coming back are worth the wait.
                HeadTimer::Shutdown if self.jobs.is_any_fetching(cx) => {
                    cx.timers.set(HeadTimer::Shutdown, cx.now + job::CONFIRMATION_WAIT)
                }
                HeadTimer::Shutdown => self.shutdown.handle_timer(cx),
            }
            self.dispatch();
        }
    }

    /// Gives each event to every component. What one event leads to is handled before the next event, as it would be in a call.
    fn dispatch(&mut self) {
        for event in self.cx.take_events() {
            let Self { cx, cluster, scheduler, jobs, pmi, clients, .. } = self;
            self.replicas.handle_event(&event);
            scheduler.handle_event(cx, &event);
            cluster.handle_event(cx, &event);
            clients.handle_event(cx, jobs, &event);
            jobs.handle_event(cx, &event);
            pmi.handle_event(cx, scheduler.usage(), &event);
            self.dispatch();
        }
    }

    /// Does whatever has become possible, one step at a time. An earlier component goes first, so
    /// that a job which ends or restarts does so before the queue is looked at.
    fn advance(&mut self) {
        loop {
            self.dispatch();
            let Self { cx, cluster, replicas, scheduler, jobs, clients, shutdown, .. } = self;
            let has_stepped = cluster.step(cx, replicas.are_complete(cx))
                || replicas.step(cx, cluster)
                || jobs.step(cx, scheduler.usage())
                || scheduler.step(cx, jobs.is_any_crowded_out())
                || clients.step(cx, cluster)
                || shutdown.step(cx, cluster, jobs, clients.owes_answers(cx));
            if !has_stepped {
                return;
            }
        }
    }
}
