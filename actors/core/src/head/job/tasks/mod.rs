//! A task list. The head keeps runners on every slot that the list may have, and tells its front
//! end who they are. It knows no task: the front end hands those out, and retries them.

mod exclusions;
mod runners;

use std::time::Duration;

use rlaunch_wire::client::{EventKind, JobControl, Outcome, Reply};
use rlaunch_wire::job::{ExitStatus, Signal, TaskMode};
use rlaunch_wire::tasks::RunnerGroupNews;
use rlaunch_wire::tree::{Order, RankExit};
use rlaunch_wire::{PartId, Position};

use self::exclusions::Exclusions;
use super::common::Common;
use super::incident::Incident;
use super::work::Work;
use super::{cordons, fetch, stop, timeouts};
use crate::cause::{Awaited, Fault, Reason};
use crate::head::context::Context;
use crate::head::ledger::{Change, Culprit, Intent, Job, Transition};
use crate::head::scheduler::Usage;
use crate::head::timer::JobTimer;
use crate::{Time, wording};

/// Placing runners looks at every host, so one look serves all the slots that fall free in this time.
const GROWTH_DELAY: Duration = Duration::from_millis(20);

/// None of this is in the ledger. A new head gives every host another chance.
#[derive(Debug)]
pub(super) struct Tasks {
    mode: TaskMode,
    exclusions: Exclusions,
    /// Since when the list has had no host.
    hostless_since: Option<Time>,
    /// In [`TaskMode::Jobs`], how many slots the front end was last told that there are.
    told_slots: Option<u64>,
}

impl Work for Tasks {
    fn start(&mut self, common: &mut Common, cx: &mut Context) {
        cx.log_job(EventKind::JobStarted, common.id, wording::tasks::STARTED);
        timeouts::arm(common, cx);
        common.audience.tell_status(cx);
        common.due.growth = true;
    }

    fn handle_exit(&mut self, common: &mut Common, cx: &mut Context, part: PartId, exit: RankExit) {
        let runner = Culprit { part, rank: exit.rank };
        let incident = match exit.status {
            ExitStatus::Code(0) => None,
            ExitStatus::NotStarted(error) if error.is_transient => {
                Some(Incident::of_failed_try(&cx.ledger, runner, error))
            }
            ExitStatus::NotStarted(error) => {
                Some(Incident::of_rank(&cx.ledger, runner, Fault::Unstartable(error)))
            }
            status => Incident::of_exit(&cx.ledger, runner, status, exit.details),
        };
        if let Some(incident) = incident {
            self.handle_incident(common, cx, incident);
        }
    }

    fn handle_unfit(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        part: PartId,
        reason: String,
    ) {
        if common.job(cx).takes_tasks() {
            let incident = cordons::cordon_unfit(common, cx, part, reason);
            self.handle_incident(common, cx, incident);
        }
    }

    fn handle_host_loss(&mut self, common: &mut Common, cx: &mut Context, incident: Incident) {
        if !incident.ranks.is_empty() {
            self.handle_incident(common, cx, incident);
        } else if common.job(cx).takes_tasks() {
            let message = wording::failures::describe(&incident.failure);
            let host = incident.part.position;
            common.audience.announce(cx, EventKind::RankFailed, Some(host), message);
        }
    }

    /// The whole runner group is stopped, so that the front end hears when none of its tasks can
    /// be running.
    fn handle_incident(&mut self, common: &mut Common, cx: &mut Context, incident: Incident) {
        let Incident { part, failure, .. } = incident;
        let host = part.position;
        let job = common.job(cx);
        if job.parts[&part].stop.is_some() {
            return;
        }
        let stop = match failure.fault {
            Fault::Drain { stop, .. } => stop,
            _ => job.stop_with(Signal::TERM),
        };
        common.parts.stop(cx, part, stop);

        if matches!(failure.fault, Fault::HostLost { .. }) {
            fail_for_lost_files(common, cx, &failure.host);
        }
        match failure.fault {
            // The cordon has been told of.
            Fault::UnfitHost { .. } => {}
            Fault::Unstartable(_) => {
                let note = wording::tasks::takes_no_tasks(&failure);
                common.audience.tell_notes_soon(cx, host, vec![note]);
            }
            _ => {
                let message = wording::tasks::will_run_again(&failure);
                common.audience.announce(cx, EventKind::RankFailed, Some(host), message);
            }
        }
        self.exclusions.add_failure(host, failure);
    }

    fn handle_part_end(&mut self, common: &mut Common, cx: &mut Context, part: PartId) {
        tell(common, cx, RunnerGroupNews::Left(part));
    }

    fn is_short_of_hosts(&self, job: &Job) -> bool {
        job.takes_tasks()
    }

    fn growth_delay(&self, _: &Job, _: Time) -> Duration {
        GROWTH_DELAY
    }

    fn grow(&mut self, common: &mut Common, cx: &mut Context, usage: &Usage) {
        let job = common.job(cx);
        if !job.takes_tasks() {
            return;
        }
        let is_usable = |host| cx.is_up(host) && !self.exclusions.contains(host);
        let slots = runners::total_slots(cx, job, is_usable);
        match self.mode {
            TaskMode::Runners => {
                let homes = runners::place(cx, usage, common.id, is_usable);
                runners::launch(common, cx, homes);
                if slots > 0 && common.job(cx).parts.is_empty() {
                    common.audience.tell_of_wait(cx, Awaited::AnySlot);
                }
            }
            TaskMode::Jobs if self.told_slots != Some(slots) => {
                self.told_slots = Some(slots);
                tell(common, cx, RunnerGroupNews::Slots(slots));
            }
            TaskMode::Jobs => {}
        }

        if slots == 0 && common.job(cx).parts.is_empty() {
            self.wait_for_hosts(common, cx);
        } else {
            self.hostless_since = None;
        }
    }

    fn greet_output_client(&mut self, common: &mut Common, cx: &mut Context) {
        let groups = runners::groups(cx, &common.job(cx).part_ids());
        tell(common, cx, RunnerGroupNews::All(groups));
        self.told_slots = None;
        common.due.growth = true;
    }

    /// Runners on a host that is cordoned or draining end their tasks, and take no more.
    fn review_part(&mut self, cx: &mut Context, part: PartId) {
        if cx.ledger.hosts[part.position].intent != Intent::Serve {
            cx.links.order([part.position], Order::RetireRunners(part.attempt));
        }
    }

    fn forget_host(&mut self, host: Position) {
        self.exclusions.forget(host);
    }

    fn handle_control(&mut self, common: &mut Common, cx: &mut Context, control: JobControl) {
        match control {
            JobControl::Batch { part, delivery } if common.job(cx).parts.contains_key(&part) => {
                cx.links.order([part.position], Order::Batch { attempt: part.attempt, delivery });
            }
            JobControl::SetAside { host, exit_code } => self.set_aside(common, cx, host, exit_code),
            JobControl::Tally(tally) => common.record(cx, Change::Tallied(tally)),
            JobControl::Finish(outcome) => finish(common, cx, outcome),
            _ => {}
        }
    }
}

impl Tasks {
    pub fn new(mode: TaskMode) -> Self {
        Self { mode, exclusions: Exclusions::default(), hostless_since: None, told_slots: None }
    }

    /// The front end has found that tasks fail on this host alone.
    fn set_aside(&mut self, common: &Common, cx: &mut Context, host: Position, exit_code: u8) {
        let name = cx.ledger.hosts.name(host);
        let message = wording::tasks::set_aside(name, exit_code);
        self.exclusions.set_aside(host, name, exit_code);
        common.audience.announce(cx, EventKind::RankFailed, Some(host), message);

        let parts = Vec::from_iter(cx.ledger.jobs.parts_of_job_on(common.id, host));
        cx.links.order_parts(&parts, Order::RetireRunners);
    }

    /// For a list that has no host. It fails if none can come, or if none has come in time.
    fn wait_for_hosts(&mut self, common: &mut Common, cx: &mut Context) {
        let job = common.job(cx);
        let limit = job.recovery.timeout;
        let is_expected =
            |host| cx.ledger.hosts[host].may_serve() && !self.exclusions.contains(host);
        let exclusions = self.exclusions.all();
        if !exclusions.is_empty() && runners::total_slots(cx, job, is_expected) == 0 {
            stop::call_off(common, cx, Signal::TERM, Reason::NoUsableHost(exclusions));
            return;
        }

        if self.hostless_since.is_none() {
            let message = wording::tasks::NO_HOST_IS_LEFT.into();
            common.audience.announce(cx, EventKind::RestartWaiting, None, message);
        }
        let deadline = *self.hostless_since.get_or_insert(cx.now) + limit;
        if cx.now < deadline {
            cx.timers.set_at_latest(common.timer(JobTimer::Growth), deadline);
        } else {
            stop::call_off(common, cx, Signal::TERM, Reason::NoHostInTime { limit });
        }
    }
}

/// The front end has seen all its tasks end.
fn finish(common: &mut Common, cx: &mut Context, Outcome { exit_code, message }: Outcome) {
    let job = common.job(cx);
    if job.phase.is_ending() {
        return;
    }
    let stop = job.stop_with(Signal::TERM);
    let fetches = job.request.launch.needs.fetches();
    let verdict = message.map(|message| Reason::FrontEndFailed { exit_code, message }.into());
    stop::end(common, cx, verdict, stop);
    // The files are the list's results, and are waited for as long as their hosts live.
    if !fetches {
        stop::set_deadline(common, cx, stop.grace);
    }
}

fn fail_for_lost_files(common: &Common, cx: &mut Context, host: &str) {
    let job = common.job(cx);
    let Some(reason) = fetch::loss_with_host(job, host) else { return };
    let note = wording::verdicts::describe(&reason);
    if job.phase.verdict().is_none() {
        common.advance(cx, Transition::Failed(reason.into()));
    }
    common.audience.tell(cx, Reply::Note(note));
}

fn tell(common: &Common, cx: &mut Context, news: RunnerGroupNews) {
    cx.reply(common.audience.output_client(), Reply::RunnerGroups(news));
}
