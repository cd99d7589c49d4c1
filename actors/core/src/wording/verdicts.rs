//! Why a job has not succeeded, in the form that users are shown and that is stored.

use rlaunch_wire::client::Cause;

use super::{failures, restarts, tasks};
use crate::cause::{
    Exclusion, Fault, FetchFailure, InputLoss, MissingFiles, Obstacle, Reason, Verdict,
};
use crate::text::{count, fold, fold_messages, listed, span, unmatched_patterns};

const INPUT_IS_GONE: &str = "its standard input went with its front end";

pub fn cause(verdict: &Verdict) -> Cause {
    let mut cause = Cause::new(message(verdict));
    cause.stderr.clone_from(&verdict.stderr);
    cause.stacks.clone_from(&verdict.stacks);
    cause.is_dvms_end = matches!(verdict.reason, Reason::DvmEnds(_));

    let failure = match &verdict.reason {
        Reason::Failure(blame) => Some(&blame.failure),
        Reason::CannotRestart { grounds, .. } => grounds.failure(),
        _ => None,
    };
    if let Some(failure) = failure {
        cause.rank = failure.rank;
        cause.host = failure.host_at_fault().map(str::to_owned);
        cause.stacks.clone_from(&failure.stacks);
    }
    cause
}

fn message(verdict: &Verdict) -> String {
    let message = describe(&verdict.reason);
    if let Some(blame) = verdict.blame()
        && matches!(blame.failure.fault, Fault::Unstartable(_))
    {
        let hosts = std::iter::once(&blame.failure.host).chain(&verdict.also_on);
        return fold_messages(hosts.map(|host| (host.as_str(), message.as_str()))).concat();
    }
    if verdict.unfinished_hosts.is_empty() {
        return message;
    }
    let hosts = fold(verdict.unfinished_hosts.iter().map(String::as_str));
    format!("{hosts}: had not finished: {message}")
}

pub fn describe(reason: &Reason) -> String {
    match reason {
        Reason::Failure(blame) => failures::describe(&blame.failure),
        Reason::CannotRestart { grounds, obstacle } => {
            format!("{}\n{}", restarts::describe_grounds(grounds), describe_obstacle(obstacle))
        }
        Reason::TimedOut { limit } => {
            format!("the job ran out of time after {} (--timeout)", span(*limit))
        }
        Reason::Unplaceable { why, have_hosts_left: true } => {
            format!("hosts have left the DVM since the job came: {why}")
        }
        Reason::InputLost(loss) => {
            format!("the job cannot go on, since {}", describe_input_loss(loss))
        }
        Reason::OutputLost { host, ranks } => {
            let ranks = listed("rank", ranks);
            format!("{host} was lost before all the output of {ranks} had arrived")
        }
        Reason::FetchFailed(failure) => describe_fetch_failure(failure),
        Reason::NoUsableHost(exclusions) => describe_exclusions(exclusions),
        Reason::NoHostInTime { limit } => {
            let limit = span(*limit);
            format!("there was no host for the tasks within {limit} (job.restart_timeout)")
        }
        Reason::Interrupted { signal, .. } => format!("stopped by {signal}"),
        Reason::Killed { job, signal } => {
            format!("job {job} was ended by `rlaunch ctl kill`, with {signal}")
        }
        Reason::FrontEndGone => "its front end is gone".into(),
        Reason::ListLost => "its front end is gone, the rlaunch process that held the list, so its tasks were killed\n\
             run the same command again; if it has --task-log, add --resume to do only what is left"
            .into(),
        Reason::IllegalTransition => "the head has lost track of this job, and has ended it\n\
             that is a bug in rlaunch; run the job again"
            .into(),
        Reason::Unplaceable { why: text, have_hosts_left: false }
        | Reason::PreloadFailed(text)
        | Reason::FrontEndFailed { message: text, .. }
        | Reason::DvmEnds(text) => text.clone(),
    }
}

fn describe_obstacle(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Survivor { rank, host } => format!(
            "the job cannot restart, since a process of rank {rank} on {host} cannot be killed"
        ),
        Obstacle::InputIsGone => format!("the job cannot restart, since {INPUT_IS_GONE}"),
        Obstacle::NoOtherHost { ranks } => {
            format!("no other host has room for {}", count(*ranks, "rank"))
        }
        Obstacle::NoRoomInTime { ranks, limit } => {
            let ranks = count(*ranks, "rank");
            let limit = span(*limit);
            format!("there was no room to restart {ranks} within {limit} (job.restart_timeout)")
        }
    }
}

fn describe_input_loss(loss: &InputLoss) -> &str {
    match loss {
        InputLoss::SubmittedDetached => {
            "a rank reads standard input, which --detach does not pass on\n\
             have the program open a file, or give --stdin none for an input that is empty"
        }
        InputLoss::FrontEndGone => INPUT_IS_GONE,
        InputLoss::Unreadable(why) => why,
    }
}

fn describe_fetch_failure(failure: &FetchFailure) -> String {
    match failure {
        FetchFailure::Incomplete(missing) => {
            let mut by_host = Vec::new();
            for MissingFiles { host, unreadable } in missing {
                if unreadable.is_empty() {
                    by_host.push((host.as_str(), "its files were not all fetched".to_owned()));
                }
                for problem in unreadable {
                    by_host.push((host.as_str(), format!("cannot fetch {problem}")));
                }
            }
            paragraphs(&by_host)
        }
        FetchFailure::Unmatched(patterns) => unmatched_patterns(patterns),
    }
}

fn describe_exclusions(exclusions: &[Exclusion]) -> String {
    let mut by_host = Vec::new();
    for exclusion in exclusions {
        by_host.push(match exclusion {
            Exclusion::ExecutorFails(failure) => {
                (failure.host.as_str(), failures::describe(failure))
            }
            Exclusion::TasksFail { host, exit_code } => {
                (host.as_str(), tasks::fail_only_there(*exit_code))
            }
        });
    }
    paragraphs(&by_host)
}

/// One for each distinct message, with the hosts that it is about.
fn paragraphs(by_host: &[(&str, String)]) -> String {
    fold_messages(by_host.iter().map(|(host, message)| (*host, message.as_str()))).join("\n\n")
}
