//! What a driver does with a head besides giving it inputs: makes it, and takes what it has decided.

use rlaunch_wire::client::{EventKind, Greeting, Request, Status};
use rlaunch_wire::host::HostSpec;

use super::Head;
use super::causes::{EndCause, HeadNote};
use super::clients::{can_turn_away, dvm_status};
use super::cluster::Cluster;
use super::context::Context;
use super::events::{DvmEvent, HeadEvent};
use super::interface::{HeadAction, HeadInfo, Settings};
use super::ledger::{Ledger, Record};
use super::scheduler::Scheduler;
use crate::Time;

impl Head {
    /// A DVM's first head. `now` is by the driver's own clock, here and in all that follows.
    pub fn new(now: Time, settings: Settings, info: HeadInfo, hosts: Vec<HostSpec>) -> Self {
        let mut head = Self::with_context(Context::first(now, settings, info));
        head.replicas.start(&mut head.cx);
        head.cluster.start(&mut head.cx, hosts);
        head.advance();
        head
    }

    /// Takes over from a head that died, with the ledger that its records give.
    pub fn resume(now: Time, settings: Settings, info: HeadInfo, ledger: Ledger) -> Self {
        let dvm_time = ledger.dvm_time_at(info.boot, now, info.date);
        Self::resume_at(now, dvm_time, settings, info, ledger)
    }

    /// As [`Self::resume`], for a driver that has followed the DVM's time by itself.
    pub fn resume_at(
        now: Time,
        dvm_time: Time,
        settings: Settings,
        info: HeadInfo,
        ledger: Ledger,
    ) -> Self {
        let clock = info.clock(now, dvm_time);
        let mut head = Self::with_context(Context::successor(clock, settings, info, ledger));
        let Self { cx, cluster, scheduler, jobs, pmi, clients, .. } = &mut head;
        if cx.settings.mode.elects_leader() {
            cx.log_host(EventKind::HeadElected, cx.own_host(), HeadNote::Elected);
        } else {
            cx.log(EventKind::HeadRestarted, None, None, HeadNote::Restarted.to_string());
        }

        clients.resume(cx);
        cluster.resume(cx);
        jobs.resume(cx);
        pmi.resume(cx, scheduler.usage());

        if let Some(reason) = cx.end_reason() {
            cx.emit(HeadEvent::Dvm(DvmEvent::Ending(reason.to_owned())));
        } else if !cx.is_running() {
            cx.end_dvm(EndCause::FirstHeadLost);
        }
        head.advance();
        head
    }

    fn with_context(cx: Context) -> Self {
        Self {
            cluster: Cluster::new(&cx),
            replicas: Default::default(),
            scheduler: Scheduler::new(&cx),
            jobs: Default::default(),
            pmi: Default::default(),
            clients: Default::default(),
            shutdown: Default::default(),
            cx,
        }
    }

    /// What has been decided since the last call. The driver must journal it, all or nothing,
    /// before it carries out any action.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.cx.ledger.take_records()
    }

    /// The ledger, with all the records that have been taken.
    pub fn ledger(&self) -> &Ledger {
        &self.cx.ledger
    }

    /// The DVM's time, as of the last input.
    pub fn dvm_time(&self) -> Time {
        self.cx.now
    }

    pub fn poll_action(&mut self) -> Option<HeadAction> {
        if let Some((child, message)) = self.cx.links.down.poll() {
            return Some(HeadAction::SendDown(child, message));
        }
        self.cx.actions.pop_front()
    }

    /// When the head needs its next input, by the driver's own clock.
    pub fn poll_timeout(&self) -> Time {
        self.cx.clock.reading_at(self.cx.timers.next())
    }

    /// What a client is told first.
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
