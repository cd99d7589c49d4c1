//! Finds the listed hosts that are this machine, under whatever name.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rlaunch_wire::host::HostSpec;

use super::{Agent, AgentKind};
use crate::os;

const RESOLVER_THREADS: usize = 8;
/// A name that is slower than this is left to the agent, which can reach this machine too.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn mark_this_machine(hosts: &mut [HostSpec], agent: &Agent) {
    let mut unknown = Vec::new();
    for (index, host) in hosts.iter_mut().enumerate().filter(|(_, host)| is_plain(host)) {
        host.is_here = is_named_here(host);
        // The local agent's hosts are made up, and no resolver need hear of them.
        if !host.is_here && agent.kind != AgentKind::Local {
            unknown.push((index, host.name.clone()));
        }
    }
    if !unknown.is_empty() {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let is_own = |ip: &IpAddr| ip.is_loopback() || interfaces.iter().any(|own| own.ip() == *ip);
        for (index, addresses) in resolve(unknown) {
            hosts[index].is_here = addresses.iter().any(is_own);
        }
    }
}

/// Whether it is this machine by a name that needs no resolver.
pub(super) fn is_named_here(host: &HostSpec) -> bool {
    is_plain(host)
        && [&os::host_name(), "localhost"].iter().any(|own| host.name.eq_ignore_ascii_case(own))
}

/// Another port or user is another place to run, even on this machine.
fn is_plain(host: &HostSpec) -> bool {
    host.port.is_none() && (host.user.is_none() || host.user == std::env::var("USER").ok())
}

fn resolve(names: Vec<(usize, String)>) -> impl Iterator<Item = (usize, Vec<IpAddr>)> {
    let (answers, answered) = mpsc::channel();
    let threads = names.len().min(RESOLVER_THREADS);
    let names = Arc::new(Mutex::new(names.into_iter()));
    for _ in 0..threads {
        let (names, answers) = (names.clone(), answers.clone());
        let next = move || names.lock().ok()?.next();
        // With no thread to be had, its names are left to the agent as well.
        let _ = std::thread::Builder::new().spawn(move || {
            std::iter::from_fn(next).try_for_each(|(index, name)| {
                let found = (name, 0).to_socket_addrs().into_iter().flatten();
                answers.send((index, found.map(|address| address.ip()).collect()))
            })
        });
    }
    let deadline = Instant::now() + RESOLVER_TIMEOUT;
    std::iter::from_fn(move || {
        answered.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
    })
}
