use rlaunch_wire::client::{Greeting, Reply};
use rlaunch_wire::exit;

use super::*;
use crate::head::testing;

/// One that takes calls.
pub(super) fn member() -> Daemon {
    let id = testing::renewal(1).origin.daemon;
    let policy = testing::settings().policy;
    let (head, replicas, ancestors, predecessor, starts_on_pipe) = Default::default();
    let respawns = policy.respawns;
    let assignment = Assignment {
        id,
        policy,
        respawns,
        head,
        replicas,
        ancestors,
        predecessor,
        starts_on_pipe,
        takes_calls: false,
    };
    let mut daemon = Daemon::new(Time::default(), assignment, testing::profile(), 0);
    daemon.phase = Phase::Member;
    daemon.callers.greet(Greeting::default(), &mut daemon.channel);
    daemon
}

/// The exit code and the message of each call that it has ended.
fn outcomes(daemon: &mut Daemon) -> Vec<(u8, Option<String>)> {
    let outcome = |action| match action {
        DaemonAction::Reply { ref reply, .. } if let Reply::Done(outcome) = &**reply => {
            Some((outcome.exit_code, outcome.message.clone()))
        }
        _ => None,
    };
    std::iter::from_fn(|| daemon.poll_action()).filter_map(outcome).collect()
}

#[test]
fn the_dvms_end_is_a_success_only_for_a_call_that_waits_for_it() {
    for is_late in [false, true] {
        let mut daemon = member();
        daemon.phase = if is_late { Phase::ShuttingDown } else { Phase::Member };
        for (number, request) in (0..).zip([Request::Status, Request::Shutdown { force: true }]) {
            daemon.take_call(CallerId { epoch: 0, number }, Some(request));
        }
        daemon.shut_down(Time::default());
        let message = "the DVM has ended before it answered".into();
        assert_eq!(outcomes(&mut daemon), [(exit::FAILED, Some(message)), (0, None)]);
    }
}

/// The front end then finds its call closed, and goes on by another host.
#[test]
fn a_request_that_comes_as_a_drained_daemon_leaves_gets_no_answer() {
    let mut daemon = member();
    daemon.channel.timers.set(DaemonTimer::Leave, Time::default());
    let call = DaemonInput::Caller {
        caller: CallerId { epoch: 0, number: 0 },
        request: Some(Request::Status),
    };
    daemon.handle(Time::default(), call);
    assert_eq!((outcomes(&mut daemon), daemon.phase), (Vec::new(), Phase::Gone));
}
