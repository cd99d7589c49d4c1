//! Draws a DVM's tree and its jobs.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_core::text::{count, fold, fold_messages, span};
use rlaunch_wire::client::{
    HostState, HostStatus, JobStatus, LINK_DROPS_WINDOW, Status, UNSTABLE_LINK_DROPS,
};

use super::table;

/// Up to this many hosts, each has a line. Beyond it, leaves that are alike share one.
const MAX_UNFOLDED_HOSTS: usize = 24;
/// A chain of hosts would otherwise run off the screen.
const MAX_INDENT_CHARS: usize = 30;

/// One line of the tree.
pub struct Branch<'a> {
    /// With the drawing to its left.
    pub label: String,
    /// All in one state. There are none for a head whose machine is not listed.
    pub hosts: Vec<&'a HostStatus>,
}

impl<'a> Branch<'a> {
    fn new(drawing: &str, hosts: Vec<&'a HostStatus>) -> Self {
        Self {
            label: format!("{drawing}{}", fold(hosts.iter().map(|host| host.name.as_str()))),
            hosts,
        }
    }

    /// The label, the state and the slots in use.
    pub fn cells(&self) -> [String; 3] {
        let sum = |each: fn(&HostStatus) -> u32| {
            self.hosts.iter().map(|host| u64::from(each(host))).sum::<u64>()
        };
        let (label, slots) =
            (self.label.clone(), format!("{}/{}", sum(|host| host.used), sum(|host| host.slots)));
        match self.hosts.first() {
            Some(host) => [label, host.state.to_string(), slots],
            None => [label, "head".into(), String::new()],
        }
    }
}

/// `7 hosts: 6 up, 1 lost`.
pub fn census(hosts: &[HostStatus]) -> String {
    let states = by_state(hosts.iter())
        .into_iter()
        .map(|alike| format!("{} {}", alike.len(), alike[0].state));
    format!("{}: {}", count(hosts.len(), "host"), Vec::from_iter(states).join(", "))
}

pub(super) fn render(status: &Status) -> String {
    let Status { dvm, head_host, head_pid, heads, version, hosts, jobs, .. } = status;
    let copies = match &heads[..] {
        [_, others @ ..] if !others.is_empty() => {
            format!(" with copies on {}", fold(others.iter().map(|it| &**it)))
        }
        _ => String::new(),
    };
    let mut text = format!(
        "DVM {dvm} (rlaunch {version}), head on {head_host} (pid {head_pid}){copies}, {}\n\n",
        census(hosts)
    );
    let branches = tree(status, hosts.len() > MAX_UNFOLDED_HOSTS);
    let rows = branches.iter().map(|branch| {
        let [label, state, slots] = branch.cells();
        let transports = BTreeSet::from_iter(branch.hosts.iter().filter_map(|host| host.transport));
        [label, state, slots, Vec::from_iter(transports.iter().map(ToString::to_string)).join(", ")]
    });
    text += &table::render(["HOST", "STATE", "SLOTS USED", "TRANSPORT"], rows);
    let reasons = hosts.iter().filter_map(|host| Some((&*host.name, host.reason.as_deref()?)));
    text.extend(fold_messages(reasons).iter().map(|reason| format!("\n{reason}\n")));
    let unstable = hosts.iter().filter(|host| host.link_drops >= UNSTABLE_LINK_DROPS);
    if let Some(most) = unstable.clone().map(|host| host.link_drops).max() {
        let (names, window) = (fold(unstable.map(|host| &*host.name)), span(LINK_DROPS_WINDOW));
        text +=
            &format!("\n{names}: unstable link, lost up to {most} times in the last {window}\n");
    }
    let unfinished = jobs.iter().filter(|job| job.exit_code.is_none());
    if unfinished.clone().next().is_some() {
        text += &format!("\n{}", render_jobs(unfinished));
    }
    text
}

pub(super) fn render_jobs<'a>(jobs: impl Iterator<Item = &'a JobStatus>) -> String {
    let rows = jobs.map(|job| {
        let cause = job.cause.as_ref().and_then(|cause| cause.message.lines().next());
        [
            job.name.as_ref().map_or(job.id.to_string(), |name| format!("{} {name}", job.id)),
            job.state.to_string(),
            job.size.to_string(),
            job.attempt.map(|attempt| attempt.to_string()).unwrap_or_default(),
            job.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            describe_work(job),
            cause.unwrap_or_default().to_owned(),
        ]
    });
    table::render(["JOB", "STATE", "RANKS", "ATTEMPT", "EXIT", "COMMAND", "CAUSE"], rows)
}

/// Its command, after how far it has come if it is a task list.
pub fn describe_work(job: &JobStatus) -> String {
    let progress = job.tasks.map(|tally| format!("[{tally}] ")).unwrap_or_default();
    progress + &job.command.replace(char::is_control, " ")
}

pub fn tree(status: &Status, folding: bool) -> Vec<Branch<'_>> {
    // The head may outlive its machine's daemon.
    let is_root =
        |host: &&HostStatus| host.name == status.head_host && host.state != HostState::Drained;
    let (root, others): (Vec<_>, Vec<_>) = status.hosts.iter().partition(is_root);
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for host in others {
        children.entry(host.parent.as_deref()).or_default().push(host);
    }
    let mut rows = vec![Branch { label: status.head_host.clone(), hosts: root }];
    // Each entry is a line's hosts, the drawing to the left of its branch, and whether it is last.
    let mut pending = Vec::new();
    let (mut parent, mut indent) = (status.head_host.as_str(), String::new());
    loop {
        let below = children.remove(&Some(parent)).unwrap_or_default();
        let stands_alone =
            |host: &&HostStatus| !folding || children.contains_key(&Some(&*host.name));
        let (alone, leaves): (Vec<_>, Vec<_>) = below.into_iter().partition(stands_alone);
        let lines = alone.into_iter().map(|host| vec![host]).chain(by_state(leaves.into_iter()));
        pending.extend(
            lines.rev().enumerate().map(|(from_end, hosts)| (hosts, indent.clone(), from_end == 0)),
        );

        let Some((hosts, left, is_last)) = pending.pop() else { break };
        parent = &hosts[0].name;
        rows.push(Branch::new(&format!("{left}{}", if is_last { "└─ " } else { "├─ " }), hosts));
        indent = left
            .chars()
            .chain(if is_last { "   " } else { "│  " }.chars())
            .take(MAX_INDENT_CHARS)
            .collect();
    }
    // Hosts with no daemon, and orphans that have yet to find a parent.
    rows.extend(
        by_state(children.into_values().flatten()).into_iter().map(|hosts| Branch::new("", hosts)),
    );
    rows
}

fn by_state<'a>(hosts: impl Iterator<Item = &'a HostStatus>) -> Vec<Vec<&'a HostStatus>> {
    let mut groups = BTreeMap::<HostState, Vec<_>>::new();
    hosts.for_each(|host| groups.entry(host.state).or_default().push(host));
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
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
        let rows =
            Vec::from_iter(tree(&status, false).iter().map(|branch| branch.cells()[..2].join(" ")));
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
