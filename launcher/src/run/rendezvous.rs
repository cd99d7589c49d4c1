//! Numbers the nodes of a torchrun line that is run once on each, and names no `--node-rank`.
//!
//! The node that has the endpoint's address is node 0. It listens there until the others have come,
//! and then leaves the port to its rank 0.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_actors::os::describe;
use rlaunch_core::text::span;
use rlaunch_wire::layout::HostCount;
use rlaunch_wire::needs::TorchNode;

use crate::failure::Failure;

/// torchrun's `join_timeout`, and its `last_call_timeout` for more nodes once there are enough.
const JOIN_WAIT: Duration = Duration::from_secs(600);
const LAST_CALL: Duration = Duration::from_secs(30);
const ANSWER_WAIT: Duration = Duration::from_secs(5);
const REDIAL_DELAY: Duration = Duration::from_millis(100);
const MAX_LINE_BYTES: u64 = 1024;

pub(super) fn meet(
    host: &str,
    port: u16,
    run_id: &str,
    nodes: HostCount,
) -> Result<TorchNode, Failure> {
    let (deadline, greeting) = (Instant::now() + JOIN_WAIT, format!("rlaunch {run_id:?}\n"));
    let met = loop {
        // Under Kubernetes the name may come only when its pod does.
        let reached = (host, port).to_socket_addrs().and_then(|addresses| {
            let addresses = Vec::from_iter(addresses);
            match addresses.iter().find_map(|&address| listen(address)) {
                Some(listener) => Ok(gather(&listener, &greeting, nodes, deadline)),
                None => Ok(join(TcpStream::connect(&addresses[..])?, &greeting)),
            }
        });
        match reached {
            Err(_) if Instant::now() < deadline => std::thread::sleep(REDIAL_DELAY),
            reached => break reached.flatten(),
        }
    };
    met.map_err(|error| {
        Failure::internal(format!("no rendezvous at {host}:{port}: {}", describe(&error)))
    })
}

/// On all addresses, since a host's own name often leads to loopback there.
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
    let count = loop {
        let count = others.len() as u32 + 1;
        if count >= nodes.min {
            deadline = deadline.min(Instant::now() + LAST_CALL);
        }
        let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()));
        let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        if count == nodes.max || poll(&mut waiting, left.unwrap_or(PollTimeout::MAX))? == 0 {
            break count;
        }
        let (other, _) = listener.accept()?;
        others.extend(
            (read_line(&other, ANSWER_WAIT).is_ok_and(|line| line == greeting)).then_some(other),
        );
    };
    if count < nodes.min {
        return Err(io::Error::other(format!(
            "{count} of {} nodes came within {}",
            nodes.min,
            span(JOIN_WAIT)
        )));
    }
    (1..).zip(others).try_for_each(|(rank, mut other)| writeln!(other, "{rank} {count}"))?;
    Ok(TorchNode { rank: 0, count })
}

fn join(mut first: TcpStream, greeting: &str) -> io::Result<TorchNode> {
    first.write_all(greeting.as_bytes())?;
    let line = read_line(&first, JOIN_WAIT).or_else(|error| match error.kind() {
        ErrorKind::ConnectionReset => Ok(String::new()),
        _ => Err(error),
    })?;
    match Vec::from_iter(line.split_whitespace().map(str::parse))[..] {
        [Ok(rank), Ok(count)] if rank < count => Ok(TorchNode { rank, count }),
        _ => Err(io::Error::other("the job there has begun or ended, or has another --rdzv-id")),
    }
}

fn read_line(stream: &TcpStream, patience: Duration) -> io::Result<String> {
    stream.set_read_timeout(Some(patience))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line).map(|_| line)
}
