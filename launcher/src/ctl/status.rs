//! What `ctl status` and `ctl jobs` print.

use std::collections::BTreeSet;

use rlaunch_core::text::{count, fold, fold_messages, span};
use rlaunch_wire::client::{HostStatus, JobStatus, LINK_DROPS_WINDOW, Status, UNSTABLE_LINK_DROPS};

use super::table;
use super::tree::{self, Branch, Leaves, census};

/// Up to this many hosts, each has a line. Beyond it, leaves that are alike share one.
const MAX_UNFOLDED_HOSTS: usize = 24;

pub(super) fn render(status: &Status) -> String {
    let hosts = &status.hosts;
    let mut text = format!("{}\n\n", headline(status));

    let leaves = if hosts.len() > MAX_UNFOLDED_HOSTS { Leaves::Folded } else { Leaves::Apart };
    let branches = tree::branches(status, leaves);
    let rows = branches.iter().map(host_row);
    text += &table::render(["HOST", "STATE", "SLOTS USED", "TRANSPORT"], rows);

    let reasons = hosts.iter().filter_map(|host| Some((&*host.name, host.reason.as_deref()?)));
    for reason in fold_messages(reasons) {
        text += &format!("\n{reason}\n");
    }
    if let Some(warning) = describe_unstable_links(hosts) {
        text += &format!("\n{warning}\n");
    }

    let unfinished = Vec::from_iter(status.jobs.iter().filter(|job| job.exit_code.is_none()));
    if !unfinished.is_empty() {
        text += &format!("\n{}", render_jobs(unfinished.into_iter()));
    }
    text
}

fn headline(status: &Status) -> String {
    let Status { dvm, head_host, head_pid, heads, version, hosts, .. } = status;
    let mut line = format!("DVM {dvm} (rlaunch {version}), head on {head_host} (pid {head_pid})");
    if heads.len() > 1 {
        let followers = fold(heads[1..].iter().map(String::as_str));
        line += &format!(" with copies on {followers}");
    }
    format!("{line}, {}", census(hosts))
}

fn host_row(branch: &Branch) -> [String; 4] {
    let [label, state, slots] = branch.cells();
    let transports = BTreeSet::from_iter(branch.hosts.iter().filter_map(|host| host.transport));
    let transports = Vec::from_iter(transports.iter().map(ToString::to_string));
    [label, state, slots, transports.join(", ")]
}

fn describe_unstable_links(hosts: &[HostStatus]) -> Option<String> {
    let unstable = hosts.iter().filter(|host| host.link_drops >= UNSTABLE_LINK_DROPS);
    let most = unstable.clone().map(|host| host.link_drops).max()?;
    let names = fold(unstable.map(|host| host.name.as_str()));
    let window = span(LINK_DROPS_WINDOW);
    Some(format!("{names}: unstable link, lost up to {most} times in the last {window}"))
}

pub(super) fn render_jobs<'a>(jobs: impl Iterator<Item = &'a JobStatus>) -> String {
    let jobs = Vec::from_iter(jobs);
    let rows = jobs.iter().map(|job| {
        let cause = job.cause.as_ref().and_then(|cause| cause.message.lines().next());
        [
            job.name.as_ref().map_or(job.id.to_string(), |name| format!("{} {name}", job.id)),
            job.state.to_string(),
            describe_size(job),
            describe_attempt(job),
            job.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            describe_work(job),
            cause.unwrap_or_default().to_owned(),
        ]
    });
    let size = size_header(jobs.iter().copied());
    table::render(["JOB", "STATE", size, "ATTEMPT", "EXIT", "COMMAND", "CAUSE"], rows)
}

/// What heads the column of [`describe_size`].
pub fn size_header<'a>(mut jobs: impl Iterator<Item = &'a JobStatus>) -> &'static str {
    if jobs.any(|job| job.tasks.is_some()) { "SIZE" } else { "RANKS" }
}

/// A job's ranks, or the slots that a task list holds.
pub fn describe_size(job: &JobStatus) -> String {
    match job.tasks {
        Some(_) if job.size == 0 => "-".into(),
        Some(_) => count(job.size, "slot"),
        None => job.size.to_string(),
    }
}

/// A task list has no attempts, though each of its tasks has tries.
pub fn describe_attempt(job: &JobStatus) -> String {
    let attempt = job.attempt.filter(|_| job.tasks.is_none());
    attempt.map(|attempt| attempt.to_string()).unwrap_or_default()
}

/// The job's command. A task list's progress comes before it.
pub fn describe_work(job: &JobStatus) -> String {
    let command = job.command.replace(char::is_control, " ");
    match job.tasks {
        Some(tally) if job.detached => format!("[{tally}] {command} (detached)"),
        Some(tally) => format!("[{tally}] {command}"),
        None => command,
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::client::HostState;
    use rlaunch_wire::transport::Transport::{Local, Quic};

    use super::*;

    fn dvm(size: u32, fanout: u32, lost: u32) -> Status {
        let hosts = (0..size).map(|at| HostStatus {
            reason: None,
            log: None,
            link_drops: 0,
            transport: (at != lost).then_some(if at == 0 { Local } else { Quic }),
            name: format!("n{at}"),
            state: if at == lost { HostState::Lost } else { HostState::Up },
            parent: (at != 0 && at != lost).then(|| format!("n{}", (at - 1) / fanout)),
            slots: 2,
            used: 0,
            pid: None,
            incarnation: 1,
        });
        Status {
            dvm: "d".into(),
            event_counts: Vec::new(),
            head_host: "n0".into(),
            head_pid: 9,
            heads: vec!["n0".into()],
            version: "1.2.3".into(),
            hosts: hosts.collect(),
            jobs: vec![],
        }
    }

    #[test]
    fn a_small_tree_has_a_line_for_each_host() {
        let expected = "\
DVM d (rlaunch 1.2.3), head on n0 (pid 9), 7 hosts: 6 up, 1 lost

HOST      STATE  SLOTS USED  TRANSPORT
n0        up     0/2         local
├─ n1     up     0/2         quic
│  ├─ n3  up     0/2         quic
│  └─ n4  up     0/2         quic
└─ n2     up     0/2         quic
   └─ n6  up     0/2         quic
n5        lost   0/2
";
        assert_eq!(render(&dvm(7, 2, 5)), expected);
    }

    #[test]
    fn a_drained_host_is_not_the_root_though_the_head_is_on_its_machine() {
        let mut status = dvm(2, 2, 9);
        status.hosts[0].state = HostState::Drained;
        let branches = tree::branches(&status, Leaves::Apart);
        let rows = Vec::from_iter(branches.iter().map(|branch| branch.cells()[..2].join(" ")));
        assert_eq!(rows, ["n0 head", "└─ n1 up", "n0 drained"]);
    }

    #[test]
    fn a_thousand_hosts_fit_on_a_page() {
        let text = render(&dvm(1000, 32, 500));
        assert!(
            text.lines().count() < 70 && text.lines().all(|line| line.chars().count() < 80),
            "{text}"
        );
        assert!(text.contains("n[481-499,501-512]") && text.contains("\nn500 "), "{text}");
    }
}
