//! What ten times the inputs cost the head's state machine, where each could tempt it to a scan.

use std::time::Duration;

use rlaunch_integration::thread_cpu_time;
use rlaunch_wire::PartId;
use rlaunch_wire::client::{DrainMode, Reply, Request};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::output::{Chunk, OutputItem, Stream};
use rlaunch_wire::pmix::{self, Call, Caller, WorldRank};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::{JobReport, Order, RankExit, Segment, ToHead, Upward};

use crate::measure::{Samples, table};
use crate::scripted::ScriptedDvm;

/// Does this much work, checks its result, and returns its CPU time.
type Script = fn(u32) -> Duration;

const SCRIPTS: [(&str, u32, Script); 6] = [
    ("Parts end while a job is queued", 1000, parts_end),
    ("Each rank fetches from its neighbour", 1000, fetches),
    ("Ranks fail, and wait to run again", 1000, reruns),
    ("One rank restarts again and again", 1200, restarts),
    ("Chunks of output, with as many drains waiting", 1000, output),
    ("Jobs are queued", 1000, submissions),
];

pub fn run() {
    table(&["Work", "Count", "CPU, ms", "Ten times the count", "Ratio"]);
    for (name, count, script) in SCRIPTS {
        let runs = Vec::from_iter((0..21).map(|_| [count, count * 10].map(script)));
        let [few, many] = [0, 1].map(|at| Samples::of(runs.iter().map(|run| run[at])));
        println!("| {name} | {count} | {few} | {many} | {:.1} x |", many.median() / few.median());
    }
}

/// One job, with a rank on each host.
fn running(
    hosts: u32,
    on_failure: OnFailure,
    restart_delay: Duration,
) -> (ScriptedDvm, Vec<PartId>) {
    let mut dvm = ScriptedDvm::start(hosts);
    dvm.submit(hosts, on_failure, restart_delay);
    let parts = Vec::from_iter(dvm.launched.drain(..));
    assert_eq!(parts.len(), hosts as usize);
    (dvm, parts)
}

/// The work must bring about `count` of what the DVM counts.
fn time(mut dvm: ScriptedDvm, count: u32, work: impl FnOnce(&mut ScriptedDvm)) -> Duration {
    let began = thread_cpu_time();
    work(&mut dvm);
    let time = thread_cpu_time() - began;
    assert_eq!(dvm.counted, count as usize);
    time
}

fn fail(dvm: &mut ScriptedDvm, part: PartId) {
    let rank = part.position.0 - 1;
    let status = ExitStatus::Code(1);
    let exit = RankExit {
        rank,
        status,
        barriers: 0,
        unfinalized: false,
        has_joined_pmix: false,
        details: Default::default(),
    };
    for report in
        [JobReport::Exited(exit), JobReport::Cleared(rank), JobReport::Finished(Default::default())]
    {
        dvm.report(part, report);
    }
}

fn parts_end(hosts: u32) -> Duration {
    let (mut dvm, parts) = running(hosts, OnFailure::Abort, Duration::ZERO);
    dvm.submit(hosts, OnFailure::Abort, Duration::ZERO);
    dvm.counts_order = |order| matches!(order, Order::Run { .. });
    time(dvm, hosts, |dvm| {
        parts.into_iter().for_each(|part| dvm.report(part, JobReport::Finished(Default::default())))
    })
}

fn fetches(ranks: u32) -> Duration {
    let (mut dvm, parts) = running(ranks, OnFailure::Abort, Duration::ZERO);
    dvm.counts_order = |order| matches!(order, Order::Pmix { message: sent, .. } if matches!(**sent, pmix::PmixMessage::Answer { .. }));
    time(dvm, ranks, |dvm| {
        for (&part, rank) in parts.iter().zip((1..ranks).chain([0])) {
            let call = Call::Fetch(WorldRank { world: part.attempt, rank: Some(rank) });
            let request = pmix::PmixReport::Request {
                number: 0,
                request: pmix::PmixRequest { call, timeout: None },
            };
            dvm.report(part, JobReport::Pmix(request));
            let data = pmix::PmixReport::Fetched {
                caller: Caller { part, number: 0 },
                data: Some("data".into()),
            };
            dvm.report(parts[rank as usize], JobReport::Pmix(data));
        }
    })
}

fn reruns(ranks: u32) -> Duration {
    let (mut dvm, parts) = running(ranks, OnFailure::RestartRank, Duration::from_secs(60));
    dvm.counts_reply = |reply| matches!(reply, Reply::Note(note) if note.contains("restarting"));
    time(dvm, ranks, |dvm| parts.into_iter().for_each(|part| fail(dvm, part)))
}

fn restarts(count: u32) -> Duration {
    let (mut dvm, parts) = running(2, OnFailure::RestartRank, Duration::ZERO);
    dvm.counts_order = |order| matches!(order, Order::Run { .. });
    time(dvm, count, |dvm| {
        for _ in 0..count {
            let part = dvm.launched.pop_front().unwrap_or(parts[0]);
            fail(dvm, part);
        }
    })
}

fn output(count: u32) -> Duration {
    let (mut dvm, parts) = running(count, OnFailure::Abort, Duration::ZERO);
    (1..=count).for_each(|host| {
        dvm.ask(Request::Drain {
            hosts: vec![format!("h{host}")],
            mode: DrainMode::Wait,
            deadline: None,
        })
    });
    dvm.counts_reply = |reply| matches!(reply, Reply::Output { .. });
    time(dvm, count, |dvm| {
        for (part, rank) in parts.into_iter().zip(0..) {
            let chunk = Chunk { rank, stream: Stream::Stdout, bytes: "line\n".into() };
            dvm.send(
                part.position,
                ToHead::Segment(Upward::Output {
                    attempt: part.attempt,
                    segment: Segment::Item { number: 0, item: OutputItem::Printed(chunk) },
                }),
            );
        }
    })
}

fn submissions(count: u32) -> Duration {
    let mut dvm = ScriptedDvm::start(1);
    dvm.counts_reply = |reply| matches!(reply, Reply::Note(note) if note.contains("is waiting"));
    time(dvm, count - 1, |dvm| {
        (0..count).for_each(|_| dvm.submit(1, OnFailure::Abort, Duration::ZERO))
    })
}
