//! Numbers the nodes of a torchrun line that is run once on each, and names no `--node-rank`.
//!
//! The node that has the endpoint's address is node 0. It listens there until the others have come,
//! and then leaves the port to its rank 0.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_core::text::span;
use rlaunch_os::describe;
use rlaunch_wire::layout::HostCount;
use rlaunch_wire::needs::TorchNode;

use crate::failure::Failure;

/// torchrun's `join_timeout`.
const JOIN_WAIT: Duration = Duration::from_secs(600);
/// torchrun's `last_call_timeout`: the wait for more nodes, once there are enough.
const LAST_CALL: Duration = Duration::from_secs(30);
/// A node greets as soon as it has connected, so a caller that is silent this long is no node.
const GREETING_WAIT: Duration = Duration::from_secs(5);
const REDIAL_DELAY: Duration = Duration::from_millis(100);
const MAX_LINE_BYTES: u64 = 1024;

pub(super) fn meet(
    host: &str,
    port: u16,
    run_id: &str,
    nodes: HostCount,
) -> Result<TorchNode, Failure> {
    let deadline = Instant::now() + JOIN_WAIT;
    let greeting = format!("rlaunch {run_id:?}\n");
    let met = loop {
        match reach(host, port) {
            Ok(Side::First(listener)) => break gather(&listener, &greeting, nodes, deadline),
            Ok(Side::Other(first)) => break join(first, &greeting),
            // Under Kubernetes the name may come only when its pod does.
            Err(_) if Instant::now() < deadline => std::thread::sleep(REDIAL_DELAY),
            Err(error) => break Err(error),
        }
    };
    met.map_err(|error| {
        Failure::internal(format!("no rendezvous at {host}:{port}: {}", describe(&error)))
    })
}

enum Side {
    /// This is node 0.
    First(TcpListener),
    /// This is another node, connected to node 0.
    Other(TcpStream),
}

fn reach(host: &str, port: u16) -> io::Result<Side> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    match addresses.iter().find_map(|&address| listen(address)) {
        Some(listener) => Ok(Side::First(listener)),
        None => TcpStream::connect(&addresses[..]).map(Side::Other),
    }
}

/// `None` if the address is another machine's, or the port is taken. It listens on all addresses,
/// since a host's own name often leads to loopback there.
fn listen(address: SocketAddr) -> Option<TcpListener> {
    TcpListener::bind((address.ip(), 0)).ok()?;
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    TcpListener::bind((any, address.port())).ok()
}

fn gather(
    listener: &TcpListener,
    greeting: &str,
    nodes: HostCount,
    mut deadline: Instant,
) -> io::Result<TorchNode> {
    let mut others = Vec::new();
    let mut count = 1;
    while count < nodes.max {
        if count >= nodes.min {
            deadline = deadline.min(Instant::now() + LAST_CALL);
        }
        if !has_caller_by(deadline, listener)? {
            break;
        }
        let (other, _) = listener.accept()?;
        if read_line(&other, GREETING_WAIT).is_ok_and(|line| line == greeting) {
            others.push(other);
            count += 1;
        }
    }

    if count < nodes.min {
        return Err(io::Error::other(format!(
            "{count} of {} nodes came within {}",
            nodes.min,
            span(JOIN_WAIT)
        )));
    }
    for (rank, mut other) in (1..).zip(others) {
        writeln!(other, "{rank} {count}")?;
    }
    Ok(TorchNode { rank: 0, count })
}

fn has_caller_by(deadline: Instant, listener: &TcpListener) -> io::Result<bool> {
    let time_left = deadline.saturating_duration_since(Instant::now());
    let timeout = PollTimeout::try_from(time_left).unwrap_or(PollTimeout::MAX);
    let ready = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], timeout)?;
    Ok(ready > 0)
}

fn join(mut first: TcpStream, greeting: &str) -> io::Result<TorchNode> {
    first.write_all(greeting.as_bytes())?;
    let answer = match read_line(&first, JOIN_WAIT) {
        Err(error) if error.kind() == ErrorKind::ConnectionReset => String::new(),
        answer => answer?,
    };

    let numbers: Vec<_> = answer.split_whitespace().map(str::parse).collect();
    match numbers[..] {
        [Ok(rank), Ok(count)] if rank < count => Ok(TorchNode { rank, count }),
        _ => Err(io::Error::other("the job there has begun or ended, or has another --rdzv-id")),
    }
}

fn read_line(stream: &TcpStream, timeout: Duration) -> io::Result<String> {
    stream.set_read_timeout(Some(timeout))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(line)
}
