//! What has gone wrong for a job's ranks.

use std::collections::BTreeSet;

use rlaunch_wire::Rank;
use rlaunch_wire::inspection::StackGroup;
use rlaunch_wire::pmix::Role;

use super::hosts;
use crate::cause::{Exit, Failure, Fault, Finding, Hang, HangLimit, Silent, Stuck};
use crate::stacks::{describe_place, name_hosts, name_ranks, summarize};
use crate::text::{count, span};

/// The whole message, with its hints.
pub fn describe(failure: &Failure) -> String {
    let host = &failure.host;
    let who = || name_rank(failure.rank.unwrap_or_default(), failure.role, host);
    match &failure.fault {
        Fault::Exit(exit) => format!("{} {}", who(), describe_exit(exit)),
        Fault::Abort { code } => format!("{} aborted the job with code {code}", who()),
        Fault::Hang(hang) | Fault::Standstill(hang) => describe_hang(hang, &failure.stacks),
        Fault::Stuck(stuck) => format!("{} {}", who(), describe_stuck(stuck)),
        // Without its host, so that it can be folded with the same failure on other hosts.
        Fault::Unstartable(error) => error.message.clone(),
        Fault::HostLost { loss, ranks, log } => {
            let mut message = format!("{host} was lost: {loss}");
            if *ranks > 0 {
                let ranks = count(*ranks, "rank");
                message += &format!("\nthe job had {ranks} there, whose output may be cut short");
            }
            if let Some(path) = log {
                message += &format!("\nits daemon's log is {path} there");
            }
            message
        }
        Fault::Drain { cause, .. } => hosts::drained(host, *cause),
        Fault::UnfitHost { reason } => format!("{host}: {reason}"),
    }
}

/// The message without its hints.
pub fn headline(failure: &Failure) -> String {
    first_line(&describe(failure)).to_owned()
}

/// For a list of failures, in which each must name its host.
pub fn history_entry(failure: &Failure) -> String {
    match failure.fault {
        Fault::Unstartable(_) => format!("{}: {}", failure.host, headline(failure)),
        _ => headline(failure),
    }
}

pub(super) fn first_line(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}

fn name_rank(rank: Rank, role: Role, host: &str) -> String {
    match role {
        Role::Main => format!("rank {rank} on {host}"),
        Role::Spawned { .. } => format!("spawned rank {rank} on {host}"),
        Role::Debugger { .. } => format!("the debugger on {host}"),
    }
}

fn describe_exit(exit: &Exit) -> String {
    let status = &exit.status;
    match &exit.exception {
        Some(exception) if exit.was_stopped => format!("raised {exception}"),
        Some(exception) => format!("{status}: {exception}"),
        None if exit.is_out_of_memory => {
            format!("{status}, most likely by the out-of-memory killer")
        }
        None => status.to_string(),
    }
}

fn describe_stuck(stuck: &Stuck) -> String {
    match stuck {
        Stuck::LeftBarrier => {
            "exited while other ranks waited for it in a PMI barrier, as in MPI_Init".into()
        }
        Stuck::RestartedAlone => "was restarted alone, so it cannot meet the other ranks\n\
                                  an MPI program needs --on-failure restart-job"
            .into(),
        Stuck::NoPmix(why) => format!("needs PMIx, but {why}"),
        Stuck::SkippedInit => "exited without calling MPI_Init, while other ranks ran on".into(),
        Stuck::SkippedFinalize => {
            "exited without calling MPI_Finalize, while other ranks ran on".into()
        }
    }
}

fn describe_hang(hang: &Hang, stacks: &[StackGroup]) -> String {
    let limit = match hang.limit {
        HangLimit::EachRank(limit) => format!("{} (--hang-timeout)", span(limit)),
        HangLimit::WholeJob(limit) => format!("{} (--silence-timeout)", span(limit)),
    };
    let silence = match &hang.silent {
        Silent::One { rank, role, host } => {
            format!("{} showed no sign of life for {limit}", name_rank(*rank, *role, host))
        }
        Silent::Several { ranks, are_all } => {
            let all = if *are_all { "all of " } else { "" };
            format!("{all}{} showed no sign of life for up to {limit}", name_ranks(ranks))
        }
        Silent::WholeJob => format!("all ranks were silent for {limit}"),
    };
    match &hang.finding {
        Some(finding) => format!("{silence}; {}", describe_finding(finding, stacks)),
        None => silence,
    }
}

fn describe_finding(finding: &Finding, stacks: &[StackGroup]) -> String {
    match finding {
        Finding::StandOut { ranks, hosts, place } => {
            let who = name_ranks_on(ranks, hosts);
            let stand = if ranks.len() == 1 { "stands" } else { "stand" };
            format!("{who} {stand} out, being {}", describe_place(place))
        }
        Finding::NotInitialized { ranks, hosts, others } => {
            let who = name_ranks_on(ranks, hosts);
            let wait = if others.len() == 1 { "waits" } else { "wait" };
            let has = if ranks.len() == 1 { "has" } else { "have" };
            format!("{} {wait} for {who}, which {has} not called MPI_Init", name_ranks(others))
        }
        Finding::NoneStandsOut => format!("none stands out: {}", summarize(stacks)),
    }
}

fn name_ranks_on(ranks: &BTreeSet<Rank>, hosts: &BTreeSet<String>) -> String {
    format!("{} on {}", name_ranks(ranks), name_hosts(hosts.iter().map(String::as_str)))
}
