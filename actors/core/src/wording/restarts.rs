//! What users are told as a job recovers: of restarts, and of the hosts that it leaves and takes.

use std::time::Duration;

use rlaunch_wire::policy::NEVER;
use rlaunch_wire::{JobId, Rank};

use super::failures::{self, first_line};
use super::jobs::Size;
use crate::cause::{Clearance, Failure, Fault, Grounds};
use crate::text::{count, fold, span};

/// A shorter delay is over before anybody has read of it.
const DELAY_WORTH_TELLING: Duration = Duration::from_secs(1);

/// What starts again.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Job,
    Ranks(&'a [Rank]),
}

/// What a restart takes from the budget, if there is anything to say of that.
#[derive(Clone, Copy)]
pub enum Cost {
    Charged { number: usize, budget: u32 },
    SameEventAsLast,
}

pub fn restarting(
    failure: &Failure,
    scope: Scope,
    attempt: u32,
    delay: Duration,
    cost: Option<Cost>,
) -> String {
    let whom = match scope {
        Scope::Job => "the job".to_owned(),
        Scope::Ranks([rank]) => format!("rank {rank}"),
        Scope::Ranks(ranks) => count(ranks.len(), "rank"),
    };
    let headline = failures::headline(failure);
    let mut message = format!("{headline}; restarting {whom} as attempt {attempt}");
    if delay >= DELAY_WORTH_TELLING {
        message += &format!(" in {}", span(delay));
    }
    match cost {
        Some(Cost::Charged { number, budget }) => {
            message += &format!(" (restart {number} of {budget})");
        }
        Some(Cost::SameEventAsLast) => {
            message += " (not counted, since the last restart was for the same event)";
        }
        None => {}
    }
    message
}

pub fn budget_is_spent(failure: &Failure) -> String {
    format!("{}; no restart is left (--max-restarts)", failures::headline(failure))
}

pub fn awaiting_cause(echo: &Failure, wait: Duration) -> String {
    let headline = failures::headline(echo);
    let wait = span(wait);
    format!("{headline}; it seems to have lost a peer, so the others get up to {wait} to show why")
}

/// For ranks that the job does without. `is_tolerated` if it can still succeed, under ULFM.
pub fn written_off(failure: &Failure, is_tolerated: bool, do_others_run: bool) -> String {
    let mut message = failures::headline(failure);
    if is_tolerated && matches!(failure.fault, Fault::HostLost { .. }) {
        message += "; its output may be cut short";
    }
    if do_others_run {
        message += "; the other ranks run on";
    }
    message
}

pub fn waiting_for_room(job: JobId, ranks: u32, limit: Duration, host: Option<&str>) -> String {
    let ranks = count(ranks, "rank");
    let limit = if limit == NEVER { String::new() } else { format!(", for up to {}", span(limit)) };
    let host = host.unwrap_or("a host");
    format!(
        "job {job} is waiting for room to restart {ranks}{limit}: \
         free slots on its hosts, the return of {host}, or a new host from `rlaunch ctl add`"
    )
}

pub(super) fn describe_grounds(grounds: &Grounds) -> String {
    match grounds {
        Grounds::Failure(failure) | Grounds::FalseStart(failure) => failures::describe(failure),
        Grounds::Growth { hosts } => format!("{} are there for the job", count(*hosts, "host")),
    }
}

pub fn growing(grounds: &Grounds, attempt: u32) -> String {
    let grounds = describe_grounds(grounds);
    format!("{grounds}; restarting it as attempt {attempt}, which is not counted")
}

pub fn resized(from: Size, to: Size) -> String {
    let verb = if to.hosts < from.hosts { "shrinks" } else { "grows" };
    format!("the job {verb} from {from} to {to}")
}

pub fn missing_spares<'a>(hosts: impl IntoIterator<Item = &'a str>, left: u32) -> String {
    format!("going on without {}, so the job has {} left", fold(hosts), count(left, "spare"))
}

/// Why a host is cordoned that lacks what a job needs, given all that its daemon said.
pub fn unfitness(reason: &str) -> String {
    first_line(reason).to_owned()
}

/// A note from that host.
pub fn cordoned_as_unfit(reason: &str) -> String {
    format!("cordoned, since {}", unfitness(reason))
}

/// Why a host is cordoned that keeps failing a job.
pub fn sickness(job: JobId, strikes: u32) -> String {
    format!("{} of job {job} began there", count(strikes, "failure"))
}

pub fn cordoned_as_sick(host: &str, job: JobId, strikes: u32) -> String {
    let reason = sickness(job, strikes);
    format!("{host}: cordoned, since {reason}; `rlaunch ctl uncordon` puts it back")
}

pub fn describe_clearance(clearance: Clearance) -> String {
    match clearance {
        Clearance::FailureFollowedRank(rank) => format!("the failure has followed rank {rank}"),
        Clearance::FailsElsewhereToo => "the job fails on other hosts too".into(),
        Clearance::NoRoomElsewhere => "there is no room elsewhere".into(),
        Clearance::JobFailedAnyway(job) => format!("the fault may be job {job}'s own"),
    }
}

pub fn in_use_again<'a>(hosts: impl IntoIterator<Item = &'a str>, clearance: Clearance) -> String {
    format!("{}: in use again, since {}", fold(hosts), describe_clearance(clearance))
}
