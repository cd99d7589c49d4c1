//! Changes which hosts a job runs on: sets sick ones aside, gives them back, and takes more.

use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::client::{Cause, EventKind, Reply};
use rlaunch_wire::job::{Signal, Stop};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::restart::sick_hosts::{self, Diagnosis};
use crate::head::job::restart::{RankFailure, can_leave, elastic, hosts_at_hand, rules};
use crate::head::ledger::{Change, Grounds, SuspicionStep};
use crate::head::scheduler::{Offers, Usage};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::placement::Use;
use crate::text::{count, fold};

/// Hiring looks at every host, so one look serves all the slots that fall free in this time.
const HIRING_DELAY: Duration = Duration::from_millis(20);

impl Supervisor {
    /// For a failure that leads to a restart.
    pub(super) fn weigh_against_host(&mut self, cx: &mut Context, failure: &RankFailure) {
        match sick_hosts::weigh(cx, failure) {
            Some(Diagnosis::SickHost(host, ranks)) => {
                self.suspects.entry(host).or_default().extend(ranks)
            }
            Some(Diagnosis::FaultyProgram(evidence)) => {
                self.release_sick_hosts(cx, true, &evidence)
            }
            None => {}
        }
    }

    /// Returns whether there was any suspect. The cluster must then act before ranks are placed.
    pub(super) fn set_suspects_aside(&mut self, cx: &mut Context, usage: &Usage) -> bool {
        let Some((host, ranks)) = self.suspects.pop_first() else { return false };
        let suspicion = &cx.ledger.jobs[self.id].suspicion;
        if suspicion.sick.contains(&host) && !cx.is_up(host) {
            sick_hosts::record(cx, self.id, SuspicionStep::Sick(host, ranks));
        } else if let Some(&(strikes, _)) = suspicion.strikes.get(&host)
            && cx.is_up(host)
            && can_leave(cx, usage, self.id, host, ranks.len())
        {
            let reason = format!("{} of job {} began there", count(strikes, "failure"), self.id);
            let note = format!(
                "{}: cordoned, since {reason}; `rlaunch ctl uncordon` puts it back",
                cx.ledger.hosts.name(host)
            );
            self.audience.tell(cx, Reply::Note(note));
            sick_hosts::record(cx, self.id, SuspicionStep::Sick(host, ranks));
            self.emit(cx, JobEvent::HostUnfit(host, reason));
        }
        true
    }

    pub(super) fn release_sick_hosts(
        &mut self,
        cx: &mut Context,
        is_program_at_fault: bool,
        why: &str,
    ) {
        self.suspects.clear();
        let sick = Vec::from_iter(cx.ledger.jobs[self.id].suspicion.sick.iter().copied());
        sick_hosts::record(cx, self.id, SuspicionStep::Released { is_program_at_fault });
        self.give_back(cx, sick, why);
    }

    /// For a job that has ended.
    pub(super) fn release_wrongly_cordoned(&self, cx: &mut Context) {
        let hosts = sick_hosts::wrongly_cordoned(&cx.ledger.jobs[self.id]);
        if cx.settings.standing {
            self.give_back(cx, hosts, &format!("the fault may be job {}'s own", self.id));
        }
    }

    fn give_back(&self, cx: &mut Context, mut hosts: Vec<Position>, why: &str) {
        hosts.retain(|&host| cx.ledger.hosts[host].is_cordoned_by(self.id));
        if !hosts.is_empty() {
            let names = fold(hosts.iter().map(|&host| cx.ledger.hosts.name(host)));
            self.audience.tell(cx, Reply::Note(format!("{names}: in use again, since {why}")));
        }
        hosts.into_iter().for_each(|host| self.emit(cx, JobEvent::HostAcquitted(host, why.into())));
    }

    /// For a job that has just been placed. A DVM of its own has named its missing hosts already.
    pub(super) fn warn_of_missing_spares(&self, cx: &mut Context) {
        let layout = &cx.ledger.jobs[self.id].request.layout;
        if layout.spares > 0 && cx.settings.standing {
            let away = Offers::new(cx, |_| Use::default()).away(cx, layout);
            let (names, left) = (
                away.iter().map(|&host| cx.ledger.hosts.name(host)),
                layout.spares.saturating_sub(away.len() as u32),
            );
            let note = format!(
                "going on without {}, so the job has {} left",
                fold(names),
                count(left, "spare")
            );
            if !away.is_empty() {
                self.audience.tell(cx, Reply::Note(note));
            }
        }
    }

    /// For when hosts or slots may have become free.
    pub(in crate::head::job) fn plan_growth(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        let due = cx.now
            + if job.takes_tasks() { HIRING_DELAY } else { elastic::grow_delay(job, cx.now) };
        cx.timers.set_at_latest(HeadTimer::Job(self.id, JobTimer::Growth), due);
    }

    pub(in crate::head::job) fn grow(&mut self, cx: &mut Context, usage: &Usage) {
        let job = &cx.ledger.jobs[self.id];
        if job.kind().is_task_list() {
            return self.hire(cx, usage);
        }
        let (hosts, own) =
            (hosts_at_hand(cx, usage, self.id), job.start.as_ref().map(|start| start.homes.len()));
        if own.is_none_or(|own| hosts <= own) || job.is_stopping() {
            return;
        } else if !elastic::can_be_interrupted(cx, job) {
            let next_look = cx.now + job.recovery.grow_delay.max(cx.settings.policy.tick());
            return cx.timers.set(HeadTimer::Job(self.id, JobTimer::Growth), next_look);
        }
        let headline = format!("{} are there for the job", count(hosts, "host"));
        let message = format!(
            "{headline}; restarting it as attempt {}, which is not counted",
            job.attempt + 1
        );
        let retry = rules::free_restart(job, cx.now, Cause::new(headline), Grounds::Failure);
        let stop = Stop { signal: Signal::TERM, grace: job.request.launch.kill_grace };
        cx.ledger
            .change_job(self.id, Change::Grows(elastic::recent_growths(job, cx.now) + 1, cx.now));
        self.audience.announce(cx, EventKind::Restart, None, message);
        self.restart_job(cx, retry, stop);
    }

    /// For a job that has just restarted, and had this many hosts and ranks before.
    pub(super) fn announce_size(&self, cx: &mut Context, hosts: usize, ranks: u32) {
        let job = &cx.ledger.jobs[self.id];
        let Some(start) = job.start.as_ref().filter(|_| job.request.layout.is_elastic()) else {
            return;
        };
        if (start.homes.len(), start.size) != (hosts, ranks) {
            let size = |hosts: usize, ranks| {
                format!("{} on {}", count(ranks, "rank"), count(hosts, "host"))
            };
            let verb = if start.homes.len() < hosts { "shrinks" } else { "grows" };
            let (from, to) = (size(hosts, ranks), size(start.homes.len(), start.size));
            self.audience.announce(
                cx,
                EventKind::JobResized,
                None,
                format!("the job {verb} from {from} to {to}"),
            );
        }
    }
}
