//! A DVM's tree as lines of text, for `ctl status` and `top`.

use std::collections::BTreeMap;

use rlaunch_core::text::{count, fold};
use rlaunch_wire::client::{HostState, HostStatus, Status};

/// A chain of hosts would otherwise run off the screen.
const MAX_INDENT_CHARS: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaves {
    /// Each host has a line.
    Apart,
    /// Leaves with one parent and one state share a line.
    Folded,
}

/// One line of the tree.
pub struct Branch<'a> {
    /// The hosts' names, with the drawing to their left.
    pub label: String,
    /// All in one state. There are none for a head whose machine is not listed.
    pub hosts: Vec<&'a HostStatus>,
}

impl<'a> Branch<'a> {
    fn new(drawing: &str, hosts: Vec<&'a HostStatus>) -> Self {
        let names = fold(hosts.iter().map(|host| host.name.as_str()));
        Self { label: format!("{drawing}{names}"), hosts }
    }

    /// The label, the state and the slots in use.
    pub fn cells(&self) -> [String; 3] {
        let label = self.label.clone();
        let Some(first) = self.hosts.first() else { return [label, "head".into(), String::new()] };
        let used: u64 = self.hosts.iter().map(|host| u64::from(host.used)).sum();
        let slots: u64 = self.hosts.iter().map(|host| u64::from(host.slots)).sum();
        [label, first.state.to_string(), format!("{used}/{slots}")]
    }
}

/// A line that is yet to be drawn.
struct Pending<'a> {
    hosts: Vec<&'a HostStatus>,
    /// The drawing to the left of its fork.
    indent: String,
    is_last_child: bool,
}

/// Hosts by the name of their parent.
type Children<'a> = BTreeMap<Option<&'a str>, Vec<&'a HostStatus>>;

/// Depth first, and without recursion, since a tree may be a chain of all its hosts.
pub fn branches(status: &Status, leaves: Leaves) -> Vec<Branch<'_>> {
    let mut root = Vec::new();
    let mut children = Children::new();
    for host in &status.hosts {
        // The head may outlive its machine's daemon.
        if host.name == status.head_host && host.state != HostState::Drained {
            root.push(host);
        } else {
            children.entry(host.parent.as_deref()).or_default().push(host);
        }
    }

    let mut drawn = vec![Branch { label: status.head_host.clone(), hosts: root }];
    let mut pending = take_children(&mut children, &status.head_host, "", leaves);
    while let Some(Pending { hosts, indent, is_last_child }) = pending.pop() {
        let fork = if is_last_child { "└─ " } else { "├─ " };
        let below_fork = if is_last_child { "   " } else { "│  " };
        let deeper: String =
            indent.chars().chain(below_fork.chars()).take(MAX_INDENT_CHARS).collect();
        pending.extend(take_children(&mut children, &hosts[0].name, &deeper, leaves));
        drawn.push(Branch::new(&format!("{indent}{fork}"), hosts));
    }

    // Hosts with no daemon, and orphans that have yet to find a parent.
    for hosts in by_state(children.into_values().flatten()) {
        drawn.push(Branch::new("", hosts));
    }
    drawn
}

/// The lines of one parent's children, the last line first.
fn take_children<'a>(
    children: &mut Children<'a>,
    parent: &'a str,
    indent: &str,
    leaves: Leaves,
) -> Vec<Pending<'a>> {
    let mut lines = Vec::new();
    let mut folded = Vec::new();
    for host in children.remove(&Some(parent)).unwrap_or_default() {
        let is_leaf = !children.contains_key(&Some(host.name.as_str()));
        if is_leaf && leaves == Leaves::Folded {
            folded.push(host);
        } else {
            lines.push(vec![host]);
        }
    }
    lines.extend(by_state(folded));

    let mut pending = Vec::new();
    for hosts in lines.into_iter().rev() {
        let is_last_child = pending.is_empty();
        pending.push(Pending { hosts, indent: indent.to_owned(), is_last_child });
    }
    pending
}

/// `7 hosts: 6 up, 1 lost`.
pub fn census(hosts: &[HostStatus]) -> String {
    let mut states = Vec::new();
    for alike in by_state(hosts) {
        states.push(format!("{} {}", alike.len(), alike[0].state));
    }
    format!("{}: {}", count(hosts.len(), "host"), states.join(", "))
}

fn by_state<'a>(hosts: impl IntoIterator<Item = &'a HostStatus>) -> Vec<Vec<&'a HostStatus>> {
    let mut groups = BTreeMap::<HostState, Vec<_>>::new();
    for host in hosts {
        groups.entry(host.state).or_default().push(host);
    }
    groups.into_values().collect()
}
