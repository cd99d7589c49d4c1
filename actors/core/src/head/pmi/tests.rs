use rlaunch_wire::job::JobRequest;
use rlaunch_wire::pmix::{Call, Collective, PmixRequest, Publication, WorldRank};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::Order;

use super::*;
use crate::head::ledger::Culprit;
use crate::head::testing;

/// One job, with two ranks on each of three hosts.
struct Bench {
    cx: Context,
    pmi: Pmi,
    parts: Vec<PartId>,
}

impl Bench {
    fn new() -> Self {
        Self::of(testing::request(6, OnFailure::Continue))
    }

    fn of(request: JobRequest) -> Self {
        let mut cx = testing::running(3);
        let parts = testing::start(&mut cx, request);
        Self { cx, pmi: Pmi::default(), parts }
    }

    fn report(&mut self, part: usize, report: JobReport) {
        self.pmi.handle_report(&mut self.cx, &Usage::default(), self.parts[part], report);
    }

    fn call(&mut self, part: usize, number: u64, call: Call) -> Vec<(u32, PmixMessage)> {
        self.report(
            part,
            JobReport::Pmix(PmixReport::Request {
                number,
                request: PmixRequest { call, timeout: None },
            }),
        );
        self.sent()
    }

    fn hear(&mut self, event: JobEvent) {
        self.pmi.handle_event(
            &mut self.cx,
            &Usage::default(),
            &HeadEvent::Job(self.parts[0].job(), event),
        );
    }

    fn end_part(&mut self, part: usize) -> Vec<(u32, PmixMessage)> {
        let part = self.parts[part];
        self.cx.ledger.change_job(part.job(), Change::PartEnded(part));
        self.hear(JobEvent::PartEnded(part));
        self.sent()
    }

    fn sent(&mut self) -> Vec<(u32, PmixMessage)> {
        let orders = testing::orders(&mut self.cx).into_iter();
        orders
            .filter_map(|(host, order)| match order {
                Order::Pmix { message, .. } => Some((host, (*message).clone())),
                _ => None,
            })
            .collect()
    }

    fn proc(&self, rank: Option<u32>) -> WorldRank {
        WorldRank { world: self.parts[0].attempt, rank }
    }
}

#[test]
fn a_fence_counts_each_request_once() {
    let mut bench = Bench::new();
    let fence = |data: &'static str| Call::Gather {
        collective: Collective::Fence,
        members: vec![bench.proc(None)],
        data: data.into(),
    };
    let [a, b, c] = ["a", "b", "c"].map(fence);
    for (part, call) in [(0, a.clone()), (0, a), (1, b)] {
        assert_eq!(bench.call(part, 0, call), []);
    }
    let answers = bench.call(2, 0, c);
    assert!(
        matches!(&answers[..], [(1, PmixMessage::Answer { answer: Answer::Gathered { data, .. }, .. }), _, _] if data == "abc")
    );
}

#[test]
fn a_fence_does_not_wait_for_a_part_that_has_ended_and_succeeds_only_under_ulfm() {
    for ulfm in [false, true] {
        let mut request = testing::request(6, OnFailure::Continue);
        request.launch.pmix.ulfm = ulfm;
        let mut bench = Bench::of(request);
        for (part, data) in [(0, "a"), (1, "b")] {
            let fence = Call::Gather {
                collective: Collective::Fence,
                members: vec![bench.proc(None)],
                data: data.into(),
            };
            assert_eq!(bench.call(part, 0, fence), []);
        }
        let answers = bench.end_part(2);
        let [(1, PmixMessage::Answer { answer, .. }), (2, _)] = &answers[..] else {
            panic!("{answers:?}")
        };
        if ulfm {
            assert!(matches!(answer, Answer::Gathered { data, .. } if data == "ab"));
        } else {
            assert_eq!(*answer, Answer::Refused(Refusal::MemberMissing));
        }
    }
}

#[test]
fn a_fetch_goes_to_the_ranks_host_and_fails_only_when_that_part_ends() {
    let mut bench = Bench::new();
    assert!(matches!(
        bench.call(0, 0, Call::Fetch(bench.proc(Some(3))))[..],
        [(2, PmixMessage::Fetch { rank: 3, .. })]
    ));
    assert_eq!(bench.end_part(2), []);
    for refused in [bench.end_part(1), bench.call(0, 1, Call::Fetch(bench.proc(Some(6))))] {
        assert!(matches!(
            refused[..],
            [(1, PmixMessage::Answer { answer: Answer::Refused(Refusal::NotFound), .. })]
        ));
    }
}

#[test]
fn a_lookup_that_waits_is_answered_when_all_its_keys_are_there() {
    let mut bench = Bench::new();
    let publish = |key: &str| {
        let (owner, value, is_read_once, is_shared) = Default::default();
        Call::Publish(vec![(key.into(), Publication { owner, value, is_read_once, is_shared })])
    };
    assert_eq!(
        bench.call(0, 0, Call::Lookup { keys: vec!["a".into(), "b".into()], wait: true }),
        []
    );
    assert_eq!(bench.call(1, 0, publish("a")).len(), 1);
    let answers = bench.call(1, 1, publish("b"));
    assert!(
        matches!(&answers[0], (1, PmixMessage::Answer { answer: Answer::Found(found), .. }) if found.len() == 2)
    );
}

#[test]
fn a_barrier_opens_when_all_hosts_are_in_it_and_fails_if_a_rank_has_gone_without_it() {
    let mut bench = Bench::new();
    (0..3).for_each(|part| bench.report(part, JobReport::Barrier(0)));
    let release = Order::Release { attempt: bench.parts[0].attempt, barrier: 0 };
    assert_eq!(testing::orders(&mut bench.cx), [1, 2, 3].map(|host| (host, release.clone())));
    bench.hear(JobEvent::RankLeft {
        culprit: Culprit { part: bench.parts[2], rank: 5 },
        barriers: 1,
    });
    assert!(testing::events(&mut bench.cx).is_empty());
    bench.report(0, JobReport::Barrier(1));
    let events = testing::events(&mut bench.cx);
    assert!(matches!(
        events[..],
        [HeadEvent::Pmi(_, PmiEvent::Stuck { culprit: Culprit { rank: 5, .. }, .. })]
    ));
}
