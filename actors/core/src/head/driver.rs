//! What a driver does with a head besides giving it inputs: makes it, and takes what it has decided.

use rlaunch_wire::client::{EventKind, Greeting, Request, Status};
use rlaunch_wire::host::HostSpec;

use super::Head;
use super::clients::{can_turn_away, dvm_status};
use super::cluster::Cluster;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent};
use super::interface::{HeadAction, HeadInfo, Settings};
use super::ledger::{Ledger, Record};
use super::scheduler::Scheduler;
use crate::Time;

impl Head {
    pub fn new(now: Time, settings: Settings, info: HeadInfo, hosts: Vec<HostSpec>) -> Self {
        let mut head = Self::around(Context::new(now, settings, info, None));
        head.replicas.start(&mut head.cx);
        head.cluster.start(&mut head.cx, hosts);
        head.advance();
        head
    }

    /// Takes over from a head that died, with the ledger that its records give.
    pub fn resume(now: Time, settings: Settings, info: HeadInfo, ledger: Ledger) -> Self {
        let mut head = Self::around(Context::new(now, settings, info, Some(ledger)));
        let Self { cx, cluster, scheduler, jobs, pmi, clients, .. } = &mut head;
        if cx.settings.is_replicated() {
            cx.log_host(EventKind::HeadElected, cx.own_host(), "its head now leads");
        } else {
            let message = "the head died, and a new one has taken over from its journal";
            cx.log(EventKind::HeadRestarted, None, None, message.into());
        }
        clients.resume(cx);
        cluster.resume(cx);
        jobs.resume(cx);
        pmi.resume(cx, scheduler.usage());
        if let Some(reason) = cx.end_reason() {
            cx.emit(HeadEvent::Dvm(DvmEvent::Ending(reason.to_owned())));
        } else if !cx.is_running() {
            cx.end_dvm("the first head was lost before the DVM had started");
        }
        head.advance();
        head
    }

    pub(super) fn around(cx: Context) -> Self {
        let (cluster, scheduler) = (Cluster::new(&cx), Scheduler::new(&cx));
        let (replicas, jobs, pmi, clients, shutdown) = Default::default();
        Self { cx, cluster, replicas, scheduler, jobs, pmi, clients, shutdown }
    }

    /// What has been decided since the last call. The driver must journal it, all or nothing,
    /// before it carries out any action.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.cx.ledger.take_records()
    }

    /// [`Ledger::length`], with all the records that have been taken.
    pub fn ledger_length(&self) -> u64 {
        self.cx.ledger.length()
    }

    /// One record that stands for all that have been taken.
    pub fn snapshot(&self) -> Record {
        Record::Snapshot(Box::new((*self.cx.ledger).clone()))
    }

    pub fn poll_action(&mut self) -> Option<HeadAction> {
        let send =
            self.cx.links.down.poll().map(|(child, message)| HeadAction::SendDown(child, message));
        send.or_else(|| self.cx.actions.pop_front())
    }

    /// By the driver's own clock.
    pub fn poll_timeout(&self) -> Time {
        self.cx.clock.reading_at(self.cx.timers.next())
    }

    pub fn greeting(&self) -> Greeting {
        self.cx.ledger.head
    }

    pub fn status(&self) -> Status {
        dvm_status(&self.cx, &self.cluster, &self.replicas, self.scheduler.usage())
    }

    /// Whether the DVM runs on with no daemon left.
    pub fn is_deserted(&self) -> bool {
        self.cx.is_running() && self.cx.links.hosts().len() == 0
    }

    /// Whether the request would tie up a connection for long, and can be turned away with no harm.
    pub fn can_turn_away(&self, request: &Request) -> bool {
        can_turn_away(&self.cx.ledger, request)
    }
}
