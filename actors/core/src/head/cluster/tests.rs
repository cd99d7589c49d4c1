use rlaunch_wire::Peer;
use rlaunch_wire::client::HostState;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::survey::Check;
use rlaunch_wire::tree::{Down, Origin, Renewal, ToDaemon};

use super::*;
use crate::head::Retry;
use crate::head::interface::HeadAction;
use crate::head::testing::{self, SECOND};

/// Hands the cluster its own events until it has nothing more to do. Returns them.
fn settle(cluster: &mut Cluster, cx: &mut Context) -> Vec<HeadEvent> {
    let mut all = Vec::new();
    loop {
        let events = testing::events(cx);
        events.iter().for_each(|event| cluster.handle_event(cx, event));
        if events.is_empty() && !cluster.step(cx, true) {
            return all;
        }
        all.extend(events);
    }
}

fn start(hosts: u32) -> (Cluster, Context) {
    let mut cx = testing::empty();
    let mut cluster = Cluster::new(&cx);
    cluster.start(&mut cx, testing::specs(hosts));
    settle(&mut cluster, &mut cx);
    (cluster, cx)
}

/// With a fanout of 2, h3 is below h1.
fn three_hosts() -> (Cluster, Context) {
    let (mut cluster, mut cx) = start(3);
    for (host, parent) in [(1, Peer::Head), (2, Peer::Head), (3, Peer::Daemon(Position(1)))] {
        cluster.admit(
            &mut cx,
            Position(host),
            Renewal { parent, ..testing::renewal(host) },
            testing::profile(),
        );
        settle(&mut cluster, &mut cx);
    }
    assert!(cx.is_running());
    testing::orders(&mut cx);
    (cluster, cx)
}

fn agent(host: u32) -> AgentId {
    AgentId { position: Position(host), launch: 1 }
}

#[test]
fn only_so_many_agents_start_at_once_and_a_failed_start_names_all_its_hosts() {
    let (mut cluster, mut cx) = start(3);
    assert_eq!(
        cx.actions.iter().filter(|action| matches!(action, HeadAction::StartAgent(..))).count(),
        2
    );
    for host in [1, 2] {
        let error =
            LaunchError { check: Check::Agent, reason: "no route".into(), retry: Retry::Useless };
        cluster.handle_agent_end(&mut cx, agent(host), error);
        settle(&mut cluster, &mut cx);
    }
    assert_eq!(cx.end_reason(), Some("h[1-2]: no route"));
}

#[test]
fn a_silent_host_is_unreachable_until_its_lease_is_over_unless_the_head_was_paused() {
    let (mut cluster, mut cx) = three_hosts();
    let mut state_after = |passed, paused| {
        cx.now = cx.now + passed;
        cluster.handle_event(&mut cx, &HeadEvent::Tick(paused));
        cx.host_state(Position(2))
    };
    assert_eq!(state_after(SECOND * 100, SECOND * 100), HostState::Up);
    assert_eq!(state_after(SECOND * 29, Duration::ZERO), HostState::Unreachable);
    assert_eq!(state_after(SECOND * 10, Duration::ZERO), HostState::Lost);
}

#[test]
fn a_refused_packet_starts_a_keeper_and_writes_nothing_off() {
    let (mut cluster, mut cx) = three_hosts();
    cluster.handle_refusal(&mut cx, testing::renewal(2).origin.daemon);
    let events = settle(&mut cluster, &mut cx);
    assert!(
        !events.iter().any(|event| matches!(event, HeadEvent::Host(_, HostEvent::Lost { .. })))
    );
    assert_eq!(cluster.launches().agents_on(Position(2)).count(), 2);
}

#[test]
fn a_draining_host_leaves_once_its_children_have_moved() {
    let (mut cluster, mut cx) = three_hosts();
    cluster.drain(&mut cx, Position(1));
    settle(&mut cluster, &mut cx);
    assert_eq!(testing::orders(&mut cx), [(3, Order::Ancestors(Vec::new()))]);

    let moved = testing::renewal(3);
    cluster.renew(
        &mut cx,
        Position(3),
        vec![Renewal { origin: Origin { path: 2, ..moved.origin }, ..moved }],
    );
    settle(&mut cluster, &mut cx);
    assert_eq!(testing::orders(&mut cx).last(), Some(&(1, Order::Leave)));

    cluster.handle_notice(&mut cx, agent(1), Notice::Gone);
    settle(&mut cluster, &mut cx);
    assert_eq!(cx.host_state(Position(1)), HostState::Drained);
}

#[test]
fn a_drained_daemon_that_lingers_is_dismissed_and_not_told_that_its_lease_is_lost() {
    let (mut cluster, mut cx) = three_hosts();
    cluster.drain(&mut cx, Position(2));
    settle(&mut cluster, &mut cx);
    cluster.handle_refusal(&mut cx, testing::renewal(2).origin.daemon);
    settle(&mut cluster, &mut cx);
    assert_eq!(cx.host_state(Position(2)), HostState::Drained);

    cluster.renew(&mut cx, Position(2), vec![testing::renewal(2)]);
    let last = std::iter::from_fn(|| cx.links.down.poll()).last();
    assert!(matches!(last, Some((_, Down::ToDaemon(_, ToDaemon::Dismiss)))), "{last:?}");
}
