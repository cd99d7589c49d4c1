//! Keeps a task list's runners on every slot that it may have, and tells its front end who they are.

use rlaunch_wire::client::{Cause, EventKind, JobState, Outcome, Reply};
use rlaunch_wire::job::{JobKind, Run, Share, Signal, Stop};
use rlaunch_wire::tasks::{Crew, CrewNews};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{PartId, Position, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::job::hiring::MAX_FAILURES;
use crate::head::job::restart::{FailureKind, RankFailure, rooms};
use crate::head::ledger::{Change, Intent, Verdict};
use crate::head::scheduler::{Offers, Usage};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::placement::Use;
use crate::text::{fold_messages, span};

impl Supervisor {
    /// For a front end that has just come.
    pub(super) fn introduce_crews(&mut self, cx: &mut Context) {
        self.tell_crews(cx, CrewNews::All(crews(cx, &cx.ledger.jobs[self.id].part_ids())));
        self.hiring.slots = None;
        self.due.growth = true;
    }

    pub(super) fn tell_crews(&self, cx: &mut Context, news: CrewNews) {
        if cx.ledger.jobs[self.id].kind().is_task_list() {
            cx.reply(self.audience.output_client(), Reply::Crews(news));
        }
    }

    pub(super) fn hire(&mut self, cx: &mut Context, usage: &Usage) {
        let (id, job) = (self.id, &cx.ledger.jobs[self.id]);
        if !job.takes_tasks() {
            return;
        }
        let is_usable = |host| cx.is_up(host) && !self.hiring.is_barred(host);
        let slots = rooms(job, &Offers::of(cx, is_usable, |_| Use::default()), |_| 0).free_slots(0);
        if job.kind() == JobKind::Ensemble {
            if self.hiring.slots.replace(slots) != Some(slots) {
                self.tell_crews(cx, CrewNews::Slots(slots));
            }
            return self.mind_lack_of_hosts(cx, slots == 0);
        }
        let (hosts, own) = (Offers::of(cx, is_usable, |host| usage.by_all(host)), |host| {
            usage.by_job(id, host).slots
        });
        let wanted =
            job.request.layout.demands[0].ranks.map(|most| most.saturating_sub(job.runners()));
        let mut next_rank = job.next_rank();
        let homes = rooms(job, &hosts, own).fill(wanted).into_iter().zip(0..).map(
            |((offer, count), host_index)| {
                let (host, ranks) = (hosts.positions[offer], next_rank..next_rank + count);
                next_rank = ranks.end;
                let runs = vec![Run { program: 0, ranks }];
                (
                    host,
                    Share {
                        host_index,
                        first_local_rank: own(host),
                        local_size: own(host) + count,
                        runs,
                    },
                )
            },
        );
        let (homes, attempt) = (Vec::from_iter(homes), cx.ledger.jobs.next_attempt(id));
        let parts = Vec::from_iter(homes.iter().map(|&(position, _)| PartId { attempt, position }));
        if !parts.is_empty() {
            cx.ledger.change_job(id, Change::Hired(attempt, homes));
            self.launch(cx, &parts);
            self.tell_crews(cx, CrewNews::Joined(crews(cx, &parts)));
        }
        let is_idle = cx.ledger.jobs[id].parts.is_empty();
        if is_idle && slots > 0 {
            self.announce_wait(cx, "a free slot");
        }
        self.mind_lack_of_hosts(cx, is_idle && slots == 0);
    }

    /// Runners on a host that is cordoned or draining end their tasks, and take no more.
    pub(in crate::head::job) fn review_crew(&mut self, cx: &mut Context, part: PartId) {
        if cx.ledger.jobs[self.id].kind() == JobKind::Tasks
            && cx.ledger.hosts[part.position].intent != Intent::Serve
        {
            cx.links.order([part.position], Order::CloseStdin(part.attempt));
        }
    }

    /// The whole crew is stopped, so that its front end hears when none of its tasks can be running.
    pub(super) fn handle_crew_failure(&mut self, cx: &mut Context, failure: RankFailure) {
        let (part, job) = (failure.part, &cx.ledger.jobs[self.id]);
        let (host, grace) = (part.position, job.request.launch.kill_grace);
        if job.parts[&part].stop.is_some() {
            return;
        }
        let stop = match failure.kind {
            FailureKind::Drain(stop) => stop,
            _ => Stop { signal: Signal::TERM, grace },
        };
        self.stop_part(cx, part, stop);
        let weight = match failure.kind {
            FailureKind::Unstartable | FailureKind::UnfitHost => MAX_FAILURES,
            FailureKind::Drain(_) => 0,
            _ => 1,
        };
        self.hiring.add_failures(host, weight, failure.exit_code, failure.message.clone());
        if matches!(failure.kind, FailureKind::HostLost { .. }) {
            self.mourn_results(cx, host);
        }
        match failure.kind {
            FailureKind::UnfitHost => {}
            FailureKind::Unstartable => {
                let note = format!("it takes no tasks, since {}", failure.headline());
                self.audience.tell_notes_soon(cx, host, vec![note])
            }
            _ => {
                let message = format!("{}; its tasks will run again", failure.headline());
                self.audience.announce(cx, EventKind::RankFailed, Some(host), message);
            }
        }
    }

    /// Tasks that have finished do not run again, and a host's files are fetched only as it leaves.
    fn mourn_results(&self, cx: &mut Context, host: Position) {
        let job = &cx.ledger.jobs[self.id];
        if !job.request.launch.needs.fetches() {
            return;
        }
        let message = format!(
            "the files of any tasks that had finished on {} were not fetched, and stay there",
            cx.ledger.hosts.name(host)
        );
        if job.verdict.is_none() {
            let verdict =
                Verdict::blameless(JobState::Failed, exit::FAILED, Cause::new(message.clone()));
            cx.ledger.change_job(self.id, Change::Verdict(verdict));
        }
        self.audience.tell(cx, Reply::Note(message));
    }

    pub(super) fn set_aside(&mut self, cx: &mut Context, host: Position, exit_code: u8) {
        let why = format!("tasks fail there at once with exit code {exit_code}, and not elsewhere");
        let note = format!(
            "{}: set aside, since {why}\n\
             once it is mended, `rlaunch ctl drain` and `rlaunch ctl add` bring it back",
            cx.ledger.hosts.name(host)
        );
        self.audience.announce(cx, EventKind::RankFailed, Some(host), note);
        self.hiring.add_failures(host, MAX_FAILURES, exit::FAILED, why);
        let parts = Vec::from_iter(cx.ledger.jobs.parts_of_job_on(self.id, host));
        cx.links.order_parts(&parts, Order::CloseStdin);
    }

    /// The front end has seen all its tasks end.
    pub(super) fn finish_list(
        &mut self,
        cx: &mut Context,
        Outcome { exit_code, message }: Outcome,
    ) {
        let job = &cx.ledger.jobs[self.id];
        if job.is_ending {
            return;
        }
        let (grace, fetches) = (job.request.launch.kill_grace, job.request.launch.needs.fetches());
        if let Some(message) = message {
            let verdict = Verdict::blameless(JobState::Failed, exit_code, Cause::new(message));
            cx.ledger.change_job(self.id, Change::Verdict(verdict));
        }
        if !fetches {
            self.set_deadline(cx, grace);
        }
        self.end(cx, Stop { signal: Signal::TERM, grace });
    }

    fn mind_lack_of_hosts(&mut self, cx: &mut Context, is_hostless: bool) {
        if !is_hostless {
            return self.hiring.hostless_since = None;
        }
        let is_expected = |host| cx.ledger.hosts[host].may_serve() && !self.hiring.is_barred(host);
        let expected = rooms(
            &cx.ledger.jobs[self.id],
            &Offers::of(cx, is_expected, |_| Use::default()),
            |_| 0,
        )
        .free_slots(0);
        let first_barred = self.hiring.barred().next().filter(|_| expected == 0);
        if let Some((_, exit_code, _)) = first_barred {
            let reasons = self.hiring.barred().map(|(at, _, why)| (cx.ledger.hosts.name(at), why));
            let message = fold_messages(reasons).join("\n\n");
            return self.call_off(cx, Signal::TERM, JobState::Failed, exit_code, message);
        }
        let timeout = cx.ledger.jobs[self.id].recovery.timeout;
        if self.hiring.hostless_since.is_none() {
            let message = "no host is left for the tasks; they wait for one to return, or for `rlaunch ctl add`";
            self.audience.announce(cx, EventKind::RestartWaiting, None, message.into());
        }
        match *self.hiring.hostless_since.get_or_insert(cx.now) + timeout {
            deadline if cx.now < deadline => {
                cx.timers.set_at_latest(HeadTimer::Job(self.id, JobTimer::Growth), deadline)
            }
            _ => {
                let message = format!(
                    "there was no host for the tasks within {} (job.restart_timeout)",
                    span(timeout)
                );
                self.call_off(cx, Signal::TERM, JobState::Failed, exit::FAILED, message)
            }
        }
    }
}

fn crews(cx: &Context, parts: &[PartId]) -> Vec<Crew> {
    let crews = parts.iter().filter_map(|&part| {
        let ranks = cx.ledger.jobs.part(part)?.share.runs.first()?.ranks.clone();
        Some(Crew { part, host: cx.ledger.hosts.name(part.position).to_owned(), ranks })
    });
    crews.collect()
}
