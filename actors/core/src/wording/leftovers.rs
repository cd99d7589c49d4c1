//! Puts in words what rlaunch does about processes that a rank or task has left running.

use rlaunch_wire::leftovers::{Handling, LeftoverNotice, Owner};
use rlaunch_wire::policy::NEVER;

use crate::text::{listed, span};

/// Any further programs are only counted.
const NAMES_SHOWN: usize = 6;

/// The message for the user, with advice on its second line.
pub fn describe(notice: &LeftoverNotice) -> String {
    let owner = match &notice.owner {
        Owner::Ranks(ranks) => listed("rank", ranks),
        Owner::Task(number) => format!("task {number}"),
        Owner::Command => "the command".to_owned(),
    };
    let owner = format!("{owner} on {}", notice.hosts);
    let processes = name_processes(notice);
    let waiting = format!("waiting for {processes}, which {owner} left running");
    let stopped = format!("stopped {processes}, which {owner} left running");
    match notice.news.handling {
        Handling::AwaitedForOutput if notice.owner == Owner::Command => format!(
            "{waiting} with its output open\n\
             to leave a process behind without a wait, give it >/dev/null 2>&1"
        ),
        Handling::AwaitedForOutput => {
            format!("{waiting} with its output open\n--linger sets a limit to this wait")
        }
        Handling::AwaitedUpTo(NEVER) => waiting,
        Handling::AwaitedUpTo(limit) => {
            format!("{waiting}\nthe wait ends after {}; --linger changes that", span(limit))
        }
        Handling::StoppedAfter(limit) => {
            format!("{stopped}\nrlaunch had waited for {}; --linger gives more time", span(limit))
        }
        Handling::StoppedEarly => stopped,
    }
}

/// `gzip (pid 71), tee (pid 70)`. Pids are left out where many ranks have one each.
fn name_processes(notice: &LeftoverNotice) -> String {
    let has_pids = match &notice.owner {
        Owner::Ranks(ranks) => ranks.len() == 1,
        Owner::Task(_) => true,
        Owner::Command => false,
    };
    let processes = &notice.news.processes;
    let mut names = Vec::new();
    for (name, pid) in processes.iter().take(NAMES_SHOWN) {
        let name = name.escape_debug();
        names.push(if has_pids { format!("{name} (pid {pid})") } else { name.to_string() });
    }
    match processes.len() - names.len() {
        0 => names.join(", "),
        others => format!("{} and {others} more", names.join(", ")),
    }
}
