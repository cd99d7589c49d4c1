//! A task list. The head keeps an executor on each host that the list may use, and gives it the room
//! that the front end asks for. It knows no task: the front end hands those out, and retries them.

mod exclusions;
mod executors;
mod homeless;

use std::time::Duration;

use rlaunch_wire::client::{EventKind, JobControl, Outcome, Reply};
use rlaunch_wire::job::{Signal, StartError, TaskMode};
use rlaunch_wire::tasks::{ListNews, Resources};
use rlaunch_wire::tree::{JobReport, Order};
use rlaunch_wire::{JobId, PartId, Position};

use self::exclusions::Exclusions;
use self::homeless::Homeless;
use super::common::Common;
use super::incident::Incident;
use super::work::Work;
use super::{cordons, stop, timeouts};
use crate::cause::{Awaited, Fault, Reason};
use crate::head::context::Context;
use crate::head::ledger::{Change, Intent, Job, Ledger, PartChange};
use crate::head::scheduler::{Offers, Usage};
use crate::head::timer::JobTimer;
use crate::placement::Use;
use crate::{Time, wording};

/// Finding room looks at every host, so one look serves all the slots that fall free in this time.
const GROWTH_DELAY: Duration = Duration::from_millis(20);

/// None of this is in the ledger. A new head gives every host another chance.
#[derive(Debug)]
pub(super) struct Tasks {
    mode: TaskMode,
    /// The sizes of the tasks that the front end wants room for.
    wanted: Vec<Resources>,
    homeless: Homeless,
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

    fn handle_report(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        part: PartId,
        report: JobReport,
    ) {
        let executor = &common.job(cx).parts[&part];
        match report {
            JobReport::ExecutorRetires if executor.takes_tasks() => {
                common.record(cx, Change::Part(part, PartChange::ExecutorRetired));
                // Under `-n`, another host may now get the room that this one has had.
                common.due.growth = true;
            }
            JobReport::ExecutorEnded(error) if executor.is_busy() => {
                self.handle_executor_end(common, cx, part, error);
            }
            _ => {}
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
        if common.job(cx).parts[&incident.part].is_busy() {
            self.handle_incident(common, cx, incident);
        } else if common.job(cx).takes_tasks() {
            let message = wording::failures::describe(&incident.failure);
            let host = incident.part.position;
            common.audience.announce(cx, EventKind::RankFailed, Some(host), message);
        }
    }

    /// The executor is stopped, so that the front end hears when none of its tasks can be running.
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
        tell(common, cx, ListNews::Left(part));
    }

    fn is_short_of_hosts(&self, job: &Job) -> bool {
        job.takes_tasks()
    }

    fn growth_delay(&self, _: &Job, _: Time) -> Duration {
        GROWTH_DELAY
    }

    fn grow(&mut self, common: &mut Common, cx: &mut Context, usage: &Usage) {
        if !common.job(cx).takes_tasks() {
            return;
        }
        self.exclusions.forget_repaired(|host| cx.ledger.hosts[host].intent == Intent::Serve);
        if let Some(earlier) = earlier_run(&cx.ledger, common.id) {
            common.audience.tell_of_wait(cx, Awaited::EarlierRun(earlier));
            return;
        }
        let has_hosts = match self.mode {
            TaskMode::Executors => self.grow_executors(common, cx, usage),
            TaskMode::Jobs => self.tell_slots(common, cx),
        };
        if !has_hosts && common.job(cx).parts.is_empty() {
            self.wait_for_hosts(common, cx);
        } else {
            self.hostless_since = None;
        }
    }

    fn greet_output_client(&mut self, common: &mut Common, cx: &mut Context) {
        let executors = executors::describe(cx, &common.job(cx).part_ids());
        tell(common, cx, ListNews::All(executors));
        self.told_slots = None;
        common.due.growth = true;
    }

    fn review_part(&mut self, common: &Common, cx: &mut Context, part: PartId) {
        executors::close_if_out_of_use(common, cx, part);
    }

    fn forget_host(&mut self, host: Position) {
        self.exclusions.forget(host);
    }

    fn handle_control(&mut self, common: &mut Common, cx: &mut Context, control: JobControl) {
        match control {
            JobControl::ToExecutor { part, delivery }
                if common.job(cx).parts.contains_key(&part) =>
            {
                let order = Order::ToExecutor { attempt: part.attempt, delivery };
                cx.links.order([part.position], order);
            }
            JobControl::Wants(sizes) => {
                self.wanted = sizes;
                common.due.growth = true;
            }
            JobControl::Keeps { part, holding } => executors::shrink(common, cx, part, holding),
            JobControl::SetAside { host, exit_code } => self.set_aside(common, cx, host, exit_code),
            JobControl::Tally(tally) => common.record(cx, Change::Tallied(tally)),
            JobControl::Finish(outcome) => finish(common, cx, outcome),
            _ => {}
        }
    }
}

impl Tasks {
    pub fn new(mode: TaskMode) -> Self {
        Self {
            mode,
            wanted: Vec::new(),
            homeless: Homeless::default(),
            exclusions: Exclusions::default(),
            hostless_since: None,
            told_slots: None,
        }
    }

    fn is_usable(&self, cx: &Context, host: Position) -> bool {
        cx.is_up(host) && !self.exclusions.contains(host)
    }

    /// Returns whether the list has any host, free or not.
    fn grow_executors(&mut self, common: &mut Common, cx: &mut Context, usage: &Usage) -> bool {
        executors::grow(common, cx, usage, &self.wanted, |cx, host| self.is_usable(cx, host));

        let job = common.job(cx);
        let in_use = Offers::of(cx, |host| self.is_usable(cx, host), |_| Use::default());
        let in_use = in_use.for_tasks(job);
        if in_use.is_empty() {
            return false;
        }
        let known = Offers::of(cx, |_| true, |_| Use::default()).for_tasks(job);
        let review = self.homeless.review(cx.now, &self.wanted, &in_use, &known, job.recovery);
        let is_waiting = job.parts.is_empty()
            && self.wanted.iter().any(|&size| in_use.check(size, None).is_ok());

        if is_waiting {
            common.audience.tell_of_wait(cx, Awaited::AnySlot);
        }
        for note in review.notes {
            common.audience.announce(cx, EventKind::RestartWaiting, None, note);
        }
        for refusal in review.refusals {
            tell(common, cx, refusal);
        }
        if review.look_again_at != Time::NEVER {
            cx.timers.set_at_latest(common.timer(JobTimer::Growth), review.look_again_at);
        }
        true
    }

    /// For an ensemble. Returns whether it has any slot, free or not.
    fn tell_slots(&mut self, common: &Common, cx: &mut Context) -> bool {
        let slots = total_slots(cx, common.job(cx), |host| self.is_usable(cx, host));
        if self.told_slots.replace(slots) != Some(slots) {
            tell(common, cx, ListNews::Slots(slots));
        }
        slots > 0
    }

    fn handle_executor_end(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        part: PartId,
        error: Option<StartError>,
    ) {
        common.record(cx, Change::Part(part, PartChange::ExecutorEnded));
        if let Some(error) = error {
            let incident = Incident::of_part(&cx.ledger, part, Fault::Unstartable(error));
            self.handle_incident(common, cx, incident);
        }
    }

    /// The front end has found that tasks fail on this host alone.
    fn set_aside(&mut self, common: &Common, cx: &mut Context, host: Position, exit_code: u8) {
        let name = cx.ledger.hosts.name(host);
        let message = wording::tasks::set_aside(name, exit_code);
        self.exclusions.set_aside(host, name, exit_code);
        common.audience.announce(cx, EventKind::RankFailed, Some(host), message);

        let parts = Vec::from_iter(cx.ledger.jobs.parts_of_job_on(common.id, host));
        cx.links.order_parts(&parts, Order::RetireExecutor);
    }

    /// For a list that has no host. It fails if none can come, or if none has come in time.
    fn wait_for_hosts(&mut self, common: &mut Common, cx: &mut Context) {
        let job = common.job(cx);
        let limit = job.recovery.timeout;
        let is_expected =
            |host| cx.ledger.hosts[host].may_serve() && !self.exclusions.contains(host);
        let exclusions = self.exclusions.all();
        if !exclusions.is_empty() && total_slots(cx, job, is_expected) == 0 {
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
    let verdict = message.map(|message| Reason::FrontEndFailed { exit_code, message }.into());
    stop::end(common, cx, verdict, stop);
    stop::set_deadline(common, cx, stop.grace);
}

/// A job that may still run tasks which this list would run again. Its front end is dead, or this one
/// could not have locked the log, but its tasks have their grace period, or their host is out of reach.
fn earlier_run(ledger: &Ledger, id: JobId) -> Option<JobId> {
    let own = &ledger.jobs[id].request;
    own.layout.tasks.log.as_ref()?;
    ledger.jobs.started.range(..id).copied().find(|&earlier| {
        let Job { request, parts, .. } = &ledger.jobs[earlier];
        let has_same_log = request.layout.tasks.log == own.layout.tasks.log
            && request.launch.origin == own.launch.origin;
        has_same_log && !parts.is_empty()
    })
}

/// The slots that the list could have on the usable hosts, if nothing else ran there.
fn total_slots(cx: &Context, job: &Job, is_usable: impl Fn(Position) -> bool) -> u64 {
    let hosts = Offers::of(cx, is_usable, |_| Use::default());
    hosts.rooms_for(job, |_| 0).free_slots(0)
}

fn tell(common: &Common, cx: &mut Context, news: ListNews) {
    cx.reply(common.audience.output_client(), Reply::List(news));
}
