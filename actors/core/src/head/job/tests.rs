use rlaunch_wire::PartId;
use rlaunch_wire::client::{JobControl, JobState, JobStatus};
use rlaunch_wire::job::{ExitStatus, JobRequest};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::{JobReport, Order, RankExit};

use super::*;
use crate::head::events::QueueEvent;
use crate::head::interface::{ClientId, HeadAction};
use crate::head::ledger::{Change, HeldSlots, Transition};
use crate::head::scheduler::Scheduler;
use crate::head::testing;

/// One job of four ranks on two hosts, whose first orders have gone out.
struct Bench {
    cx: Context,
    jobs: Jobs,
    parts: Vec<PartId>,
}

const JOB: JobId = JobId(1);

impl Bench {
    fn new(request: JobRequest) -> Self {
        let mut cx = testing::running(2);
        let mut jobs = Jobs::default();
        let parts = testing::start(&mut cx, request);
        jobs.add(&cx, JOB);
        jobs.handle_event(&mut cx, &HeadEvent::Queue(JOB, QueueEvent::Placed));
        testing::orders(&mut cx);
        Self { cx, jobs, parts }
    }

    /// Returns the job's result, if this brings it about.
    fn act(&mut self, act: impl FnOnce(&mut Supervisor, &mut Context)) -> Option<JobStatus> {
        let Self { cx, jobs, .. } = self;
        jobs.with(cx, JOB, act);
        let scheduler = Scheduler::new(cx);
        while jobs.step(cx, scheduler.usage()) {}
        cx.ledger.jobs.check_invariants();
        jobs.check_invariants(cx);
        testing::events(cx).into_iter().find_map(|event| match event {
            HeadEvent::Job(_, JobEvent::Ended(status)) => Some(*status),
            _ => None,
        })
    }

    fn report(&mut self, part: usize, report: JobReport) -> Option<JobStatus> {
        let part = self.parts[part];
        self.act(|job, cx| job.handle_report(cx, part, report))
    }

    fn exit(&mut self, rank: u32, code: u8) {
        let status = ExitStatus::Code(code);
        let exit = RankExit {
            rank,
            status,
            barriers: 0,
            unfinalized: false,
            has_joined_pmix: false,
            details: Default::default(),
        };
        self.report(rank as usize / 2, JobReport::Exited(exit));
    }
}

#[test]
fn the_first_failure_stops_all_ranks_and_is_the_result_once_every_host_is_done() {
    let mut bench = Bench::new(testing::request(4, OnFailure::Abort));
    bench.exit(2, 7);
    assert!(matches!(
        testing::orders(&mut bench.cx)[..],
        [(1, Order::Stop { .. }), (2, Order::Stop { .. })]
    ));
    bench.exit(0, 9);
    assert_eq!(bench.report(0, JobReport::Finished(Default::default())), None);
    assert_eq!(
        bench.report(1, JobReport::Finished(Default::default())).unwrap().exit_code,
        Some(7)
    );
}

#[test]
fn a_transition_that_the_phase_does_not_allow_fails_the_job() {
    let Bench { mut cx, mut jobs, parts } = Bench::new(testing::request(4, OnFailure::Abort));
    jobs.with(&mut cx, JOB, |_, cx| {
        cx.ledger.change_job(JOB, Change::Phase(Transition::Announced))
    });
    let orders = testing::orders(&mut cx);
    assert!(matches!(orders[..], [(1, Order::Stop { .. }), (2, Order::Stop { .. })]));

    for part in parts {
        let finished = JobReport::Finished(Default::default());
        jobs.with(&mut cx, JOB, |job, cx| job.handle_report(cx, part, finished));
    }
    jobs.with(&mut cx, JOB, Supervisor::finish_if_done);
    let outcome = find_status(&cx.ledger, JOB).unwrap().outcome();
    assert_eq!(outcome.exit_code, rlaunch_wire::exit::FAILED);
    assert!(outcome.message.unwrap().contains("a bug in rlaunch"));
}

#[test]
fn a_job_restarts_only_when_no_part_of_its_last_attempt_is_left() {
    let mut bench = Bench::new(testing::request(4, OnFailure::RestartJob));
    bench.exit(0, 1);
    bench.report(0, JobReport::Finished(Default::default()));
    assert_eq!(bench.cx.ledger.jobs[JOB].attempt, 0);
    bench.report(1, JobReport::Finished(Default::default()));
    assert_eq!(testing::last_logged(&bench.cx), "4 ranks on 2 hosts, as attempt 1");
}

#[test]
fn a_report_about_another_hosts_rank_changes_nothing() {
    let mut bench = Bench::new(testing::request(4, OnFailure::Abort));
    let length = bench.cx.ledger.length();
    bench.report(0, JobReport::Cleared(3));
    bench.report(0, JobReport::Aborted { rank: 3, code: 1 });
    assert_eq!(bench.cx.ledger.length(), length);
}

#[test]
fn a_job_whose_front_end_goes_ends_only_when_a_writer_has_recorded_it() {
    let mut bench = Bench::new(testing::request(4, OnFailure::Abort));
    bench.act(|job, cx| job.attach(cx, ClientId(5)));
    bench.act(|job, cx| job.handle_client_gone(cx, ClientId(5)));
    assert!(matches!(bench.cx.actions.back(), Some(HeadAction::StartOutputWriter(JOB))));
    assert_eq!(
        [0, 1].map(|part| bench.report(part, JobReport::Finished(Default::default()))),
        [None, None]
    );
    bench.act(|job, cx| job.attach(cx, ClientId(6)));
    let result = bench.act(|job, cx| job.handle_control(cx, ClientId(6), JobControl::Recorded));
    assert_eq!(result.unwrap().state, JobState::Succeeded);
}

#[test]
fn a_job_that_was_called_off_ends_at_its_deadline_and_keeps_its_slots() {
    let mut bench = Bench::new(testing::request(4, OnFailure::Abort));
    bench.act(|job, cx| job.kill(cx, Signal::KILL));
    let result = bench.act(|job, cx| job.handle_timer(cx, JobTimer::Deadline));
    assert_eq!(result.unwrap().state, JobState::Cancelled);
    assert_eq!(bench.cx.ledger.jobs[JOB].slots_on(Position(1)), HeldSlots { all: 2, own: 2 });
}
