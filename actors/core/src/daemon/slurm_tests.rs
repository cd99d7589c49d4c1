use rlaunch_wire::job::{JobSpec, Launch, Run, Share, Signal, Stop};
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, JobId};

use super::slurm_signals::HOLD_TIME;
use super::*;

const GRACE: Duration = Duration::from_secs(300);
const MILLISECOND: Duration = Duration::from_millis(1);
const USR1: Signal = Signal(10);

/// A daemon in a Slurm step, with one rank that runs. No head answers it.
struct Node {
    daemon: Daemon,
    part: AttemptId,
    now: Time,
    /// What it has sent the rank.
    signals: Vec<Signal>,
    is_throttled: bool,
}

impl Node {
    fn new() -> Self {
        let mut daemon = tests::member();
        daemon.enter_slurm_step();
        daemon.channel.timers.cancel(DaemonTimer::FirstContact);
        let part = AttemptId { job: JobId(1), serial: 0 };
        let spec = JobSpec {
            id: part,
            attempt: 0,
            dvm_identity: 0,
            launch: Launch { kill_grace: GRACE, ..Launch::default() },
            binding: None,
            first_rank: 0,
            size: 1,
            universe_size: 1,
            host_count: 1,
            process_mapping: None,
            output_window_bytes: 1000,
            has_gpu_tasks: false,
            confirms_output: false,
        };
        let runs = vec![Run { program: 0, ranks: 0..1 }];
        let share = Share { host_index: 0, first_local_rank: 0, local_size: 1, runs };
        let now = Time::default();
        daemon.obey(now, Order::Define(spec.into()));
        daemon.obey(now, Order::Run { attempt: part, share });
        let mut node = Self { daemon, part, now, signals: Vec::new(), is_throttled: false };
        node.feed(DaemonInput::Job(
            part,
            JobInput::Started { warnings: Vec::new(), pids: vec![2] },
        ));
        node
    }

    fn feed(&mut self, input: DaemonInput) {
        self.daemon.handle(self.now, input);
        while let Some(action) = self.daemon.poll_action() {
            match action {
                DaemonAction::Job(_, JobAction::Signal(signal) | JobAction::Stop(signal)) => {
                    self.signals.push(signal)
                }
                DaemonAction::Job(_, JobAction::Throttle(is_on)) => self.is_throttled = is_on,
                _ => {}
            }
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now = self.daemon.poll_timeout().min(end);
            self.feed(DaemonInput::Timeout);
        }
    }

    fn order(&mut self, order: Order) {
        self.daemon.obey_in_turn(self.now, order);
    }

    fn relay(&mut self, signal: Signal) {
        self.feed(DaemonInput::Slurm(SlurmSignal::Relayed(signal)));
    }

    fn has_left(&self) -> bool {
        self.daemon.phase == Phase::Gone
    }
}

#[test]
fn a_rank_gets_one_signal_in_whatever_order_its_copies_come() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = Node::new();
        let slurm_signals_all = random.bool();
        let requests = [USR1, USR1, Signal::TERM];
        for (number, signal) in (1..).zip(requests) {
            let mut copies = vec!["task"];
            if slurm_signals_all {
                copies.push("every process");
            }
            if random.bool() {
                copies.push("front end");
            }
            random.shuffle(&mut copies);
            for copy in copies {
                match copy {
                    "task" => node.relay(signal),
                    "every process" => {
                        node.signals.push(signal);
                        node.feed(DaemonInput::Slurm(SlurmSignal::Direct(signal)));
                    }
                    _ if signal == Signal::TERM => node.order(Order::Stop {
                        attempt: node.part,
                        stop: Stop { signal, grace: GRACE },
                    }),
                    _ => node.order(Order::Signal { attempt: node.part, number, signal }),
                }
                node.wait(MILLISECOND * random.u32(..240));
            }
            node.wait(Duration::from_secs(3));
        }
        assert_eq!(node.signals, requests, "seed {seed}");
    }
}

#[test]
fn two_signals_from_one_source_are_both_passed_on() {
    let mut node = Node::new();
    node.relay(USR1);
    node.relay(USR1);
    node.wait(HOLD_TIME);
    assert_eq!(node.signals, [USR1; 2]);
}

#[test]
fn only_the_grace_period_ends_ranks_once_slurm_has_ended_the_step() {
    let mut node = Node::new();
    assert!(node.daemon.policy.lease < GRACE);
    node.order(Order::Stop {
        attempt: node.part,
        stop: Stop { signal: Signal::KILL, grace: GRACE },
    });
    node.wait(MILLISECOND * 100);
    node.relay(Signal::TERM);
    node.wait(HOLD_TIME);
    node.daemon.shut_down(node.now);
    node.wait(GRACE - MILLISECOND);
    assert_eq!(node.signals, [Signal::TERM]);
    node.wait(MILLISECOND);
    assert_eq!(node.signals, [Signal::TERM, Signal::KILL]);
    assert!(!node.has_left());
    node.feed(DaemonInput::Job(node.part, JobInput::Finished));
    assert!(node.has_left());
}

#[test]
fn ranks_outlive_their_head_and_their_lease_and_may_print_while_they_save() {
    let mut node = Node::new();
    node.feed(DaemonInput::Hangup(Hangup::ByHead));
    node.daemon.handle_refusal(node.now);
    node.relay(Signal::TERM);
    node.wait(GRACE / 2);
    node.daemon.handle_refusal(node.now);
    let chunk = Chunk { rank: 0, stream: Stream::Stdout, bytes: vec![0; 2000].into() };
    node.feed(DaemonInput::Job(node.part, JobInput::Output(chunk)));
    assert_eq!(node.signals, [Signal::TERM]);
    assert!(!node.is_throttled && !node.has_left());
    node.feed(DaemonInput::Job(node.part, JobInput::Finished));
    assert!(node.has_left());
}
