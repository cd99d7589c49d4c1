use rlaunch_wire::JobId;
use rlaunch_wire::client::EventKind;
use rlaunch_wire::policy::OnFailure;

use super::*;
use crate::head::events::HostEvent;
use crate::head::job::find_status;
use crate::head::ledger::Absence;
use crate::head::testing;

struct Bench {
    cx: Context,
    cluster: Cluster,
    clients: Clients,
}

impl Bench {
    fn new() -> Self {
        let mut cx = testing::running(2);
        testing::start(&mut cx, testing::request(1, OnFailure::Abort));
        Self { cluster: Cluster::new(&cx), cx, clients: Clients::default() }
    }

    fn ask(&mut self, client: u64, request: Request) -> Vec<(u64, Reply)> {
        let Self { cx, cluster, clients } = &mut *self;
        let client = ClientId(client);
        let (replicas, scheduler, jobs) = &mut Default::default();
        clients.handle_request(
            ClientCommand { client, cx, cluster, replicas, scheduler, jobs },
            request,
        );
        self.settle()
    }

    fn hear(&mut self, event: HeadEvent) -> Vec<(u64, Reply)> {
        self.cx.emit(event);
        self.settle()
    }

    fn settle(&mut self) -> Vec<(u64, Reply)> {
        let Self { cx, cluster, clients } = self;
        for event in cx.take_events() {
            clients.handle_event(cx, &mut Jobs::default(), &event);
        }
        while clients.step(cx, cluster) {}
        testing::replies(cx).into_iter().map(|(client, reply)| (client.0, reply)).collect()
    }
}

fn drain(host: &str) -> Request {
    Request::Drain { hosts: vec![host.into()], mode: DrainMode::Wait, deadline: None }
}

#[test]
fn a_drain_is_answered_by_news_of_its_own_host() {
    let mut bench = Bench::new();
    assert_eq!(bench.ask(1, drain("h2")), []);
    bench.cx.ledger.change_host(Position(2), |host| {
        host.member = None;
        host.absence = Absence::Drained;
    });
    assert_eq!(bench.hear(HeadEvent::Host(Position(1), HostEvent::Changed)), []);
    assert_eq!(
        bench.hear(HeadEvent::Host(Position(2), HostEvent::Changed)),
        [(1, Reply::Done(Outcome::default()))]
    );
}

#[test]
fn the_dvms_end_fails_a_drain_and_leaves_a_jobs_waiter_to_hear_the_result() {
    let mut bench = Bench::new();
    bench.ask(1, drain("h1"));
    bench.ask(2, Request::Wait(JobId(1)));
    let failed = Reply::Done(Outcome::failure(exit::FAILED, "the DVM was stopped"));
    assert_eq!(bench.ask(3, Request::Shutdown { force: true }), [(1, failed)]);
    let status = find_status(&bench.cx.ledger, JobId(1)).unwrap();
    let ended = bench.hear(HeadEvent::Job(JobId(1), JobEvent::Ended(status.into())));
    assert!(matches!(ended[..], [(2, Reply::Job(_)), (2, Reply::Done(_))]));
    assert_eq!(
        bench.hear(HeadEvent::Dvm(DvmEvent::Closed)),
        [(3, Reply::Done(Outcome::default()))]
    );
}

#[test]
fn a_follower_gets_past_events_and_then_new_ones_each_once() {
    let mut bench = Bench::new();
    bench.ask(1, Request::Cordon(vec!["h1".into()]));
    assert!(matches!(
        bench.ask(2, Request::Events { follow: true })[..],
        [(2, Reply::Event { number: 1, .. })]
    ));
    bench.cx.log_host(EventKind::Uncordon, Position(1), "");
    assert!(matches!(bench.settle()[..], [(2, Reply::Event { number: 2, .. })]));
}
