//! Merges the mentions of hosts into one entry for each, in the order of first mention.

use std::collections::{HashMap, HashSet};

use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};
use rlaunch_wire::job::MAX_RANKS;

use super::pattern::{self, Pattern};
use crate::failure::quote;

/// What a hostfile's `key=value` words say about the hosts on their line.
#[derive(Debug, Default)]
pub(super) struct Attributes<'a> {
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
    pub port: Option<u16>,
    pub user: Option<&'a str>,
}

/// Hosts, and the order in which they were mentioned.
#[derive(Debug, Default)]
pub struct Listing {
    pub hosts: Vec<HostSpec>,
    /// Empty if each host was mentioned once.
    pub mentions: Vec<Mentions>,
}

/// Mentions of one host that follow each other.
#[derive(Clone, Debug)]
pub struct Mentions {
    pub host: String,
    pub times: u32,
    /// Of all these mentions together.
    pub slots: u32,
}

/// [`Mentions`] with an index for the name, which a file of millions of lines need not copy.
#[derive(Debug)]
struct Run {
    host: usize,
    times: u32,
    slots: u32,
}

impl From<Vec<HostSpec>> for Listing {
    fn from(hosts: Vec<HostSpec>) -> Self {
        Self { hosts, mentions: Vec::new() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// [`Slots::One`] stands for a bare name here.
    hosts: Vec<HostSpec>,
    /// By the name in lower case, as DNS compares them.
    index: HashMap<String, usize>,
    excluded: HashSet<String>,
    names_read: usize,
    runs: Vec<Run>,
}

impl Roster {
    pub fn add_list(&mut self, list: &str, attributes: &Attributes) -> Result<(), String> {
        if pattern::items(list).next().is_none() {
            return Err(format!("{}: expected a host name", quote(list)));
        }
        refuse_number_after_name(list)?;
        for item in pattern::items(list) {
            let pattern = pattern::parse(item)?;
            self.add(pattern, attributes)
                .map_err(|problem| format!("{}: {problem}", quote(item)))?;
        }
        Ok(())
    }

    fn add(&mut self, pattern: Pattern, attributes: &Attributes) -> Result<(), String> {
        let Attributes { max_slots, port, .. } = *attributes;
        let user = agree("user", pattern.user, attributes.user)?.map(str::to_owned);
        // As in Open MPI, max_slots alone gives the slots too.
        let slots = agree("number of slots", pattern.slots, attributes.slots)?.or(max_slots);
        if max_slots.is_some_and(|max_slots| slots > Some(max_slots)) {
            return Err("its slots are more than its max_slots".into());
        }

        self.names_read += pattern.names.len();
        for name in pattern.names {
            if pattern.excludes {
                self.excluded.insert(name.to_ascii_lowercase());
            } else {
                let slots = slots.map_or(Slots::One, Slots::Declared);
                self.merge(HostSpec {
                    user: user.clone(),
                    port,
                    max_slots,
                    ..HostSpec::new(name, slots)
                })?;
            }
        }

        if self.hosts.len().max(self.excluded.len()) > MAX_HOSTS {
            Err(format!("that is over the limit of {MAX_HOSTS} hosts"))
        } else if self.names_read > MAX_RANKS as usize {
            Err(format!("that is over the limit of {MAX_RANKS} entries"))
        } else {
            Ok(())
        }
    }

    fn merge(&mut self, new: HostSpec) -> Result<(), String> {
        let index = *self.index.entry(new.name.to_ascii_lowercase()).or_insert(self.hosts.len());
        let added_slots = new.slots.count(1);
        match self.runs.last_mut() {
            Some(run) if run.host == index => {
                run.times += 1;
                run.slots = run.slots.saturating_add(added_slots);
            }
            _ => self.runs.push(Run { host: index, times: 1, slots: added_slots }),
        }

        let Some(host) = self.hosts.get_mut(index) else {
            self.hosts.push(new);
            return Ok(());
        };
        host.user = agree("user", host.user.take(), new.user)?;
        host.port = agree("port", host.port, new.port)?;

        let old_slots = host.slots.count(1);
        host.slots = Slots::Declared(old_slots.saturating_add(added_slots));
        if host.max_slots.is_some() || new.max_slots.is_some() {
            let old_max = host.max_slots.unwrap_or(old_slots);
            let added_max = new.max_slots.unwrap_or(added_slots);
            host.max_slots = Some(old_max.saturating_add(added_max));
        }
        Ok(())
    }

    /// `bare` is the slots of a host that was named once, with no count.
    pub fn finish(mut self, bare: Slots) -> Listing {
        let mut mentions = Vec::new();
        let mention_count: usize = self.runs.iter().map(|run| run.times as usize).sum();
        if mention_count > self.hosts.len() {
            for Run { host, times, slots } in self.runs {
                mentions.push(Mentions { host: self.hosts[host].name.clone(), times, slots });
            }
        }

        self.hosts.retain(|host| !self.excluded.contains(&host.name.to_ascii_lowercase()));
        for host in &mut self.hosts {
            if host.slots == Slots::One {
                host.slots = bare;
            }
        }
        Listing { hosts: self.hosts, mentions }
    }
}

/// `node1,4` is a spreadsheet's row, or short for two hosts. It does not mean a host named `4`.
fn refuse_number_after_name(list: &str) -> Result<(), String> {
    let is_number = |item: &str| item.bytes().all(|byte| byte.is_ascii_digit());
    for (name, number) in pattern::items(list).zip(pattern::items(list).skip(1)) {
        if is_number(number) && !is_number(name) {
            return Err(format!(
                "{}: a comma separates hosts, and {number} is not a host's name; \
                 write HOST:{number} for slots, or n[1,{number}] for several hosts",
                quote(list)
            ));
        }
    }
    Ok(())
}

/// The value that either mention gives for `what`, unless they give two.
pub(super) fn agree<T>(what: &str, one: Option<T>, other: Option<T>) -> Result<Option<T>, String>
where
    T: PartialEq + std::fmt::Display,
{
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            Err(format!("its {what} is given as both {one} and {other}"))
        }
        (one, other) => Ok(one.or(other)),
    }
}
