//! The head: the one place that decides which hosts belong to the DVM and what runs on them.
//!
//! [`Head`] only routes. It gives each input to the component whose job it is, and each event that
//! a component sends to all of them. What must outlive a head is in the [`Ledger`].

mod clients;
mod cluster;
mod context;
mod driver;
mod events;
mod interface;
mod job;
mod ledger;
mod links;
mod pmi;
mod scheduler;
mod shutdown;
#[cfg(test)]
mod testing;
mod timer;
mod upstream;

use self::clients::{Clients, Command};
use self::cluster::Cluster;
use self::context::Context;
use self::events::HeadEvent;
pub use self::interface::{
    Action, AgentId, ClientId, Input, LaunchPolicy, Setback, Settings, Surroundings,
};
use self::job::Jobs;
pub use self::ledger::{Ledger, Record};
use self::pmi::Pmi;
use self::scheduler::Scheduler;
use self::shutdown::Shutdown;
use self::timer::Timer;
use crate::Time;

#[derive(Debug)]
pub struct Head {
    cx: Context,
    cluster: Cluster,
    scheduler: Scheduler,
    jobs: Jobs,
    pmi: Pmi,
    clients: Clients,
    shutdown: Shutdown,
}

impl Head {
    /// `now` is by the driver's own clock.
    pub fn handle(&mut self, now: Time, input: Input) {
        self.cx.now = self.cx.clock.dvm_time_at(now);
        self.handle_timers();
        let Self { cx, cluster, scheduler, jobs, clients, .. } = self;
        match input {
            Input::Child(child, message) => self.receive(child, message),
            Input::ChildLost(child) => cx.links.down.detach(child),
            Input::Notice(agent, notice) => cluster.handle_notice(cx, agent, notice),
            Input::Copying(agent) => cluster.handle_copying(cx, agent),
            Input::AgentEnded(agent, error) => cluster.handle_agent_end(cx, agent, error),
            Input::Refused(daemon) => cluster.handle_refusal(cx, daemon),
            Input::Addresses(addresses) => cluster.handle_addresses(cx, addresses),
            Input::Client(client, request) => {
                clients.handle_request(Command { client, cx, cluster, scheduler, jobs }, request);
            }
            Input::ClientGone(client) => clients.handle_gone(cx, jobs, client),
            Input::Piece(id, number, piece) => {
                _ = jobs.with(cx, id, |job, cx| job.handle_piece(cx, number, piece))
            }
            Input::Journal(health) => scheduler.handle_journal(cx, health),
            Input::End(reason) => cx.end_dvm(reason),
            Input::Timeout => {}
        }
        self.advance();
    }

    fn handle_timers(&mut self) {
        while let Some((timer, late)) = self.cx.timers.pop_due(self.cx.now) {
            let cx = &mut self.cx;
            match timer {
                Timer::Tick => {
                    cx.timers.set(Timer::Tick, cx.now + cx.settings.policy.tick());
                    cx.emit(HeadEvent::Tick(late));
                }
                Timer::Cluster(timer) => self.cluster.handle_timer(cx, timer, late),
                Timer::Job(id, timer) => self.jobs.handle_timer(cx, id, timer),
                Timer::Call(caller) => self.pmi.time_out(cx, caller),
                Timer::Survey(client) => self.clients.wake(client),
                Timer::Shutdown => self.shutdown.handle_timer(cx),
            }
            self.dispatch();
        }
    }

    /// What one event leads to is handled before the next event, as it would be in a call.
    fn dispatch(&mut self) {
        for event in self.cx.take_events() {
            let Self { cx, cluster, scheduler, jobs, pmi, clients, .. } = self;
            scheduler.handle_event(cx, &event);
            cluster.handle_event(cx, &event);
            clients.handle_event(cx, &event);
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
            let Self { cx, cluster, scheduler, jobs, clients, shutdown, .. } = self;
            let has_stepped = cluster.step(cx)
                || jobs.step(cx, scheduler.usage())
                || scheduler.step(cx, jobs.is_any_crowded_out())
                || clients.step(cx, cluster)
                || shutdown.step(cx, cluster, jobs);
            if !has_stepped {
                return;
            }
        }
    }
}
