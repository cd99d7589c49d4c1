use rlaunch_wire::Peer;
use rlaunch_wire::client::HostState;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{Down, Origin, Renewal, ToDaemon};

use super::*;
use crate::head::interface::HeadAction;
use crate::head::testing::{self, SECOND};

/// Hands the cluster its own events until it has nothing more to do. Returns them.
fn settle(cluster: &mut Cluster, cx: &mut Context) -> Vec<HeadEvent> {
    let mut all = Vec::new();
    loop {
        let events = testing::events(cx);
        for event in &events {
            cluster.handle_event(cx, event);
        }
        if events.is_empty() && !cluster.step(cx, true) {
            cluster.check_invariants(cx);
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
        cx.actions.iter().filter(|action| matches!(action, HeadAction::StartAgent { .. })).count(),
        2
    );
    for host in [1, 2] {
        let error = LaunchError::DaemonFailed("no route".into());
        cluster.handle_agent_end(&mut cx, agent(host), error);
        settle(&mut cluster, &mut cx);
    }
    assert_eq!(cx.end_reason(), Some("h[1-2]: no route"));
}

#[test]
fn a_daemon_that_another_leader_has_launched_counts_among_its_hosts_launches() {
    let (mut cluster, mut cx) = start(1);
    let mut renewal = testing::renewal(1);
    renewal.origin.daemon.incarnation.launch = 4;
    cluster.admit(&mut cx, Position(1), renewal, testing::profile());
    settle(&mut cluster, &mut cx);
    assert_eq!(cx.ledger.hosts[Position(1)].launches_made, 4);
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
    assert!(!events.iter().any(|event| matches!(event, HeadEvent::Host(_, HostEvent::Lost(_)))));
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
    assert!(
        matches!(last, Some((_, Down::ToDaemon { message: ToDaemon::Dismiss, .. }))),
        "{last:?}"
    );
}

/// The cluster of a head that has taken over the same hosts, and so holds none of their agents.
fn take_over(cx: &mut Context) -> Cluster {
    cx.actions.clear();
    let mut cluster = Cluster::new(cx);
    cluster.resume(cx);
    settle(&mut cluster, cx);
    cluster
}

fn close(cluster: &mut Cluster, cx: &mut Context) {
    cx.end_dvm("enough");
    cx.emit(HeadEvent::Dvm(DvmEvent::Closing));
    settle(cluster, cx);
}

#[test]
fn a_head_without_agents_outlasts_its_children_unless_they_are_out_of_reach() {
    let (_, mut cx) = three_hosts();
    let mut cluster = take_over(&mut cx);
    close(&mut cluster, &mut cx);
    assert!(!cluster.have_daemons_left());

    // h1 passes the order on to h3.
    cluster.handle_child_lost(&mut cx, Position(1));
    assert!(!cluster.have_daemons_left());

    cluster.handle_refusal(&mut cx, testing::renewal(2).origin.daemon);
    settle(&mut cluster, &mut cx);
    assert!(cluster.have_daemons_left());
}

#[test]
fn the_dvms_end_spares_an_agent_that_is_on_its_way_to_a_daemon_on_pipes() {
    let (_, mut cx) = three_hosts();
    cx.ledger.change_host(Position(2), |host| host.transport = Some(Transport::Agent));
    let mut cluster = take_over(&mut cx);
    close(&mut cluster, &mut cx);
    assert!(matches!(cx.actions.make_contiguous(), [HeadAction::StartAgent { .. }]));
}
