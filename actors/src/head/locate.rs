//! Finds the listed hosts that are this machine, under whatever name.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rlaunch_os as os;
use rlaunch_wire::host::HostSpec;

use super::agent::{Agent, AgentKind};

const RESOLVER_THREADS: usize = 8;
/// A name that is slower than this is left to the agent, which can reach this machine too.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(1);

/// A name to look up, with its place in the list of hosts.
struct Query {
    index: usize,
    name: String,
}

struct Answer {
    index: usize,
    addresses: Vec<IpAddr>,
}

/// Sets [`HostSpec::is_here`].
pub(super) fn mark_this_machine(hosts: &mut [HostSpec], agent: &Agent) {
    let mut queries = Vec::new();
    for (index, host) in hosts.iter_mut().enumerate().filter(|(_, host)| is_plain(host)) {
        host.is_here = is_named_here(host);
        // The local agent's hosts are made up, and no resolver need hear of them.
        if !host.is_here && agent.kind != AgentKind::Local {
            queries.push(Query { index, name: host.name.clone() });
        }
    }
    if queries.is_empty() {
        return;
    }

    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let is_own = |ip: &IpAddr| ip.is_loopback() || interfaces.iter().any(|own| own.ip() == *ip);
    for Answer { index, addresses } in resolve_all(queries) {
        hosts[index].is_here = addresses.iter().any(is_own);
    }
}

/// Whether the host is this machine by a name that needs no resolver.
pub(super) fn is_named_here(host: &HostSpec) -> bool {
    let name = &host.name;
    is_plain(host)
        && (name.eq_ignore_ascii_case("localhost") || name.eq_ignore_ascii_case(&os::host_name()))
}

/// Another port or user is another place to run, even on this machine.
fn is_plain(host: &HostSpec) -> bool {
    let is_own_user = host.user.is_none() || host.user == std::env::var("USER").ok();
    host.port.is_none() && is_own_user
}

/// Returns the answers that come within [`RESOLVER_TIMEOUT`].
fn resolve_all(queries: Vec<Query>) -> Vec<Answer> {
    let receiver = start_resolvers(queries);
    let deadline = Instant::now() + RESOLVER_TIMEOUT;
    let mut answers = Vec::new();
    while let Some(time_left) = deadline.checked_duration_since(Instant::now())
        && let Ok(answer) = receiver.recv_timeout(time_left)
    {
        answers.push(answer);
    }
    answers
}

/// The threads end when they have no query left, or nobody to answer.
fn start_resolvers(queries: Vec<Query>) -> mpsc::Receiver<Answer> {
    let (sender, receiver) = mpsc::channel();
    let threads = queries.len().min(RESOLVER_THREADS);
    let queries = Arc::new(Mutex::new(queries.into_iter()));
    for _ in 0..threads {
        let sender = sender.clone();
        let queries = queries.clone();
        let next_query = move || queries.lock().ok()?.next();
        // With no thread to be had, the names are left to the agent as well.
        let _ = std::thread::Builder::new().spawn(move || {
            while let Some(query) = next_query() {
                if sender.send(resolve(query)).is_err() {
                    break;
                }
            }
        });
    }
    receiver
}

fn resolve(Query { index, name }: Query) -> Answer {
    let addresses = match (name, 0).to_socket_addrs() {
        Ok(found) => found.map(|address| address.ip()).collect(),
        Err(_) => Vec::new(),
    };
    Answer { index, addresses }
}
