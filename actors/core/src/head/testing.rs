//! A context in which one component can be tested alone.

use std::time::{Duration, SystemTime};

use rlaunch_wire::client::Reply;
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::job::{JobRequest, Program};
use rlaunch_wire::layout::Demand;
use rlaunch_wire::policy::{OnFailure, Policy, Tries};
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Down, Order, Origin, Profile, Renewal};
use rlaunch_wire::{DaemonId, Incarnation, JobId, PartId, Peer, Position};

use super::context::Context;
use super::events::HeadEvent;
use super::interface::{ClientId, HeadAction, HeadInfo, LaunchPolicy, Settings};
use super::ledger::{DvmStage, Ledger, Member, Record};
use super::mode::Mode;
use super::scheduler::Scheduler;
use crate::Time;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn settings() -> Settings {
    let tries = Tries::Limited(2);
    let policy = Policy {
        link_timeout: SECOND * 4,
        reconnects: tries,
        initial_delay: SECOND,
        max_delay: SECOND,
        lease: SECOND * 30,
        respawns: tries,
        respawn_window: SECOND * 600,
    };
    let launch =
        LaunchPolicy { concurrency: 2, timeout: SECOND * 30, attempts: tries, min_hosts: None };
    Settings {
        name: "test".into(),
        mode: Mode::standing(1),
        fanout: 2,
        policy,
        launch,
        fabric: Default::default(),
        fence: Vec::new(),
        origin: "head".into(),
        takes_remote_calls: false,
        slurm_kill_wait: None,
    }
}

pub fn info(boot: u64, date: Duration) -> HeadInfo {
    let date = SystemTime::UNIX_EPOCH + date;
    let host = "head".into();
    let replica = ReplicaId::FIRST;
    HeadInfo { host, pid: 1, addresses: Vec::new(), date, boot, identity: 1, replica }
}

/// A DVM that is starting, and has no hosts.
pub fn empty() -> Context {
    Context::first(Time::default(), settings(), info(0, Duration::ZERO))
}

/// `h1`, `h2` and so on, each with two slots.
pub fn specs(hosts: u32) -> Vec<HostSpec> {
    (1..=hosts).map(|number| HostSpec::new(format!("h{number}"), Slots::Declared(2))).collect()
}

/// The daemon of the host's first launch, as a child of the head.
pub fn renewal(host: u32) -> Renewal {
    let incarnation = Incarnation { launch: 1, ..Incarnation::default() };
    let daemon = DaemonId { position: Position(host), incarnation };
    Renewal {
        origin: Origin { daemon, path: 1 },
        parent: Peer::Head,
        transport: Transport::Quic,
        stamp: 0,
        drops: 0,
    }
}

pub fn profile() -> Profile {
    Profile {
        addresses: Vec::new(),
        pid: 1,
        has_fabric: false,
        shape: rlaunch_wire::cpus::Shape::plain(2),
        log: Default::default(),
        process: Default::default(),
        transports: vec![Transport::Quic],
    }
}

/// A DVM whose hosts are all up.
pub fn running(hosts: u32) -> Context {
    let mut cx = empty();
    for spec in specs(hosts) {
        let position = cx.ledger.add_host(spec);
        let origin = renewal(position.0).origin;
        cx.ledger.change_host(position, |host| {
            host.member =
                Some(Member { incarnation: origin.daemon.incarnation, profile: profile() })
        });
        cx.links.open(origin.daemon, Order::Ancestors(Vec::new()));
        cx.links.down.learn(origin, position);
    }
    cx.ledger.commit(Record::Stage(DvmStage::Running));
    cx
}

/// It may restart twice, at once, and waits a minute for room.
pub fn request(ranks: u32, on_failure: OnFailure) -> JobRequest {
    let mut request = JobRequest::default();
    request.launch.programs = vec![Program { argv: vec!["app".into()], ..Program::default() }];
    request.layout.demands = vec![Demand { ranks: Some(ranks), ..Demand::default() }];
    let recovery = &mut request.recovery;
    recovery.on_failure = on_failure;
    recovery.max_restarts = Tries::Limited(2);
    recovery.window = SECOND * 600;
    recovery.timeout = SECOND * 60;
    request
}

pub fn submit(cx: &mut Context, request: JobRequest) -> JobId {
    let ticket = cx.ledger.jobs.newest().0;
    Scheduler::default().submit(cx, JobRequest { ticket, ..request }).unwrap()
}

/// Puts a job in the ledger as started. Returns its parts.
pub fn start(cx: &mut Context, request: JobRequest) -> Vec<PartId> {
    let id = submit(cx, request);
    Scheduler::new(cx).step(cx, false);
    cx.take_events();
    cx.ledger.jobs[id].part_ids()
}

/// What the next head would read, by way of the records so far.
pub fn replay(cx: &mut Context) -> Ledger {
    Ledger::replay(cx.ledger.take_records())
}

/// The orders that have gone out since the last call, each with its host.
pub fn orders(cx: &mut Context) -> Vec<(u32, Order)> {
    let sent = std::iter::from_fn(|| cx.links.down.poll());
    let orders = sent.filter_map(|(_, message)| match message {
        Down::Order { recipients: to, order } => {
            Some(to.into_iter().map(move |(to, _)| (to.position.0, (*order).clone())))
        }
        _ => None,
    });
    orders.flatten().collect()
}

pub fn replies(cx: &mut Context) -> Vec<(ClientId, Reply)> {
    let replies = cx.actions.drain(..).filter_map(|action| match action {
        HeadAction::Reply(client, reply) => Some((client, reply)),
        _ => None,
    });
    replies.collect()
}

/// Those that components have sent since the last call.
pub fn events(cx: &mut Context) -> Vec<HeadEvent> {
    cx.take_events().into_iter().filter(|event| !matches!(event, HeadEvent::Ledger(_))).collect()
}

/// The newest of the events that users see.
pub fn last_logged(cx: &Context) -> &str {
    &cx.ledger.events.back().unwrap().message
}
