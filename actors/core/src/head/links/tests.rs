use rlaunch_wire::client::Request;
use rlaunch_wire::tree::Down;

use super::*;
use crate::head::testing;

const ATTEMPT: AttemptId = AttemptId { serial: 1, job: JobId(1) };
const NOTHING_YET: Ack = Ack { received: 0, consumed: 0, missing: None };

/// The hosts to which fragments have gone, once for each fragment.
fn fragments(links: &mut Links) -> Vec<u32> {
    let sent = std::iter::from_fn(|| links.down.poll());
    sent.filter(|(_, message)| matches!(message, Down::Segment { .. }))
        .map(|(child, _)| child.0)
        .collect()
}

#[test]
fn a_daemon_that_was_written_off_gets_no_lease_and_no_order() {
    let mut cx = testing::running(2);
    cx.links.close(Position(2));
    let renewals = vec![testing::renewal(1), testing::renewal(2)];
    let granted = cx.links.grant(Position(1), renewals, |_| ToDaemon::Evict);
    assert_eq!(granted, [testing::renewal(1)]);
    assert!(matches!(
        cx.links.down.poll(),
        Some((_, Down::ToDaemon { message: ToDaemon::Evict, .. }))
    ));
    cx.links.order([Position(1), Position(2)], Order::Leave);
    assert_eq!(testing::orders(&mut cx), [(1, Order::Leave)]);
}

#[test]
fn a_large_order_waits_for_all_its_hosts_but_not_for_one_that_is_unreachable() {
    let mut links = testing::running(2).links;
    let entries = vec![("key".into(), "x".repeat(Fragment::MAX_BYTES).into())];
    links.order(
        [Position(1), Position(2)],
        Order::Publish { attempt: ATTEMPT, barrier: 0, keys: entries },
    );
    assert_eq!(links.handle_large_order_ack(1, Position(1), NOTHING_YET), Some(ATTEMPT));
    assert_eq!(fragments(&mut links), [0; 0]);
    links.set_unreachable(Position(2), true);
    assert_eq!(fragments(&mut links), [1, 1]);
    links.forget_part(PartId { attempt: ATTEMPT, position: Position(2) });
    links.handle_large_order_ack(1, Position(2), NOTHING_YET);
    assert_eq!(fragments(&mut links), [0; 0]);
}

fn first_request(request: Request) -> Segment<Parcel<CallerMessage>> {
    Segment::Item { number: 0, item: Parcel::Whole(CallerMessage::Request(request)) }
}

#[test]
fn a_call_that_has_ended_is_not_served_again_but_an_earlier_one_that_comes_late_is() {
    let mut links = testing::running(1).links;
    let host = Position(1);
    let [first, second] = [0, 1].map(|serial| CallId { epoch: 0, serial });
    let (client, messages) =
        links.receive_requests(host, second, first_request(Request::Status)).unwrap();
    assert_eq!(messages.len(), 1);

    links.callers.forget(client);
    assert_eq!(links.receive_requests(host, second, first_request(Request::Status)), None);
    let late = links.receive_requests(host, first, first_request(Request::AwaitStart));
    assert_eq!(late.unwrap().1, [CallerMessage::Request(Request::AwaitStart)]);
    links.check_invariants();
}
