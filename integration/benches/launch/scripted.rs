//! A head whose daemons and clients are a script, so that all the CPU time is the head's.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use rlaunch_core::Time;
use rlaunch_core::head::{ClientId, Head, HeadAction, HeadInfo, HeadInput};
use rlaunch_integration::simulator::default_settings;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::job::{JobRequest, Program};
use rlaunch_wire::layout::Demand;
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::stream::Parcel;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{
    Down, JobReport, Order, Origin, Profile, Renewal, Report, Segment, ToHead, Up, Upward,
};
use rlaunch_wire::{DaemonId, Incarnation, PartId, Peer, Position};

pub struct ScriptedDvm {
    head: Head,
    /// How many reports each host has made.
    reports: Vec<u64>,
    clients: u64,
    /// The parts that have been told to run, for the script to take.
    pub launched: VecDeque<PartId>,
    /// How many orders and replies the head has given that pass these tests.
    pub counts_order: fn(&Order) -> bool,
    pub counts_reply: fn(&Reply) -> bool,
    pub counted: usize,
}

impl ScriptedDvm {
    /// The hosts are `h1`, `h2` and so on, each with one slot, and all children of the head.
    pub fn start(hosts: u32) -> Self {
        let mut settings = default_settings(u32::MAX);
        settings.launch.concurrency = u32::MAX;
        let host = "head".into();
        let addresses = Vec::new();
        let date = SystemTime::UNIX_EPOCH;
        let info = HeadInfo {
            host,
            pid: 1,
            addresses,
            date,
            boot: 0,
            identity: 1,
            replica: ReplicaId::FIRST,
        };
        let specs = (1..=hosts).map(|host| HostSpec::new(format!("h{host}"), Slots::Declared(1)));
        let mut dvm = Self {
            head: Head::new(Time::default(), settings, info, specs.collect()),
            reports: vec![0; hosts as usize + 1],
            clients: 0,
            launched: VecDeque::new(),
            counts_order: |_| false,
            counts_reply: |_| false,
            counted: 0,
        };
        for host in (1..=hosts).map(Position) {
            let (addresses, has_fabric, log, process) = Default::default();
            let profile = Profile {
                addresses,
                pid: 1,
                has_fabric,
                shape: rlaunch_wire::cpus::Shape::plain(1),
                log,
                process,
                transports: vec![Transport::Quic],
            };
            let renewal = Renewal {
                origin: origin(host),
                parent: Peer::Head,
                transport: Transport::Quic,
                stamp: 0,
                drops: 0,
            };
            dvm.send(host, ToHead::Join { profile: profile.into(), renewal, outlived: None });
        }
        dvm
    }

    /// From a new client.
    pub fn ask(&mut self, request: Request) {
        self.clients += 1;
        self.handle(HeadInput::Client(ClientId(self.clients), request));
    }

    pub fn submit(&mut self, ranks: u32, on_failure: OnFailure, restart_delay: Duration) {
        let mut job = JobRequest { ticket: self.clients, ..JobRequest::default() };
        job.launch.programs = vec![Program { argv: vec!["app".into()], ..Program::default() }];
        job.layout.demands = vec![Demand { ranks: Some(ranks), ..Demand::default() }];
        let recovery = &mut job.recovery;
        (recovery.on_failure, recovery.max_restarts) = (on_failure, Tries::Limited(1_000_000));
        (recovery.first_delay, recovery.max_delay) = (restart_delay, restart_delay);
        recovery.window = Duration::from_secs(3600);
        self.ask(Request::Submit(job.into()));
    }

    pub fn report(&mut self, part: PartId, report: JobReport) {
        let count = &mut self.reports[part.position.0 as usize];
        let report = Report::Job { attempt: part.attempt, report };
        let segment = Segment::Item { number: *count, item: Parcel::Whole(report) };
        *count += 1;
        self.send(part.position, ToHead::Segment(Upward::Reports(segment)));
    }

    pub fn send(&mut self, host: Position, message: ToHead) {
        self.handle(HeadInput::Child(host, Up::ToHead { origin: origin(host), message }));
    }

    fn handle(&mut self, input: HeadInput) {
        self.head.handle(Time::default(), input);
        self.head.take_records();
        while let Some(action) = self.head.poll_action() {
            self.counted += usize::from(match action {
                HeadAction::SendDown(position, Down::Order { order, .. }) => {
                    if let Order::Run { attempt, .. } = *order {
                        self.launched.push_back(PartId { attempt, position });
                    }
                    (self.counts_order)(&order)
                }
                HeadAction::Reply(_, reply) => (self.counts_reply)(&reply),
                _ => false,
            });
        }
    }
}

fn origin(position: Position) -> Origin {
    let incarnation = Incarnation { launch: 1, ..Incarnation::default() };
    Origin { daemon: DaemonId { position, incarnation }, path: 1 }
}
