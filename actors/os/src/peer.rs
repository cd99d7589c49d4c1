//! Who is at the other end of a loopback TCP connection, by the kernel's sock_diag(7).

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use socket2::SockRef;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// A netlink header, then an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
/// Offsets in the answer, which is a netlink header and then an `inet_diag_msg`.
const TYPE_AT: usize = 4;
const STATE_AT: usize = 17;
const USER_AT: usize = 80;
/// A socket that has been closed belongs to nobody, which reads as root. So only this state counts.
const ESTABLISHED: u8 = 1;

/// Whether a process of this user holds the other end.
pub fn is_ours(connection: &impl AsFd) -> io::Result<bool> {
    let connection = SockRef::from(connection);
    let Some(SocketAddr::V4(theirs)) = connection.peer_addr()?.as_socket() else {
        return Ok(false);
    };
    let Some(SocketAddr::V4(ours)) = connection.local_addr()?.as_socket() else {
        return Ok(false);
    };

    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    nix::unistd::write(&kernel, &request_about(theirs, ours))?;
    let mut answer = [0; 512];
    nix::unistd::read(&kernel, &mut answer)?;

    let me = nix::unistd::geteuid().as_raw();
    let is_found = answer[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    let is_mine = answer[USER_AT..].starts_with(&me.to_ne_bytes());
    Ok(is_found && answer[STATE_AT] == ESTABLISHED && is_mine)
}

/// Asks about the one socket that has these two ends.
fn request_about(source: SocketAddrV4, destination: SocketAddrV4) -> Vec<u8> {
    let fields: [&[u8]; 14] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // sequence number, port id
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4], // in any state
        &source.port().to_be_bytes(),
        &destination.port().to_be_bytes(),
        &source.ip().octets(),
        &[0; 12], // room for an IPv6 address
        &destination.ip().octets(),
        &[0; 12],
        &[0; 4],    // on any interface
        &[0xff; 8], // with any cookie
    ];
    fields.concat()
}
