//! Who is at the other end of a loopback TCP connection, by the kernel's sock_diag(7).

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use socket2::SockRef;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
/// In the answer: a netlink header, then an `inet_diag_msg`.
const STATE_AT: usize = 17;
const USER_AT: usize = 80;
/// A socket that has been closed belongs to nobody, which reads as root.
const ESTABLISHED: u8 = 1;

pub(crate) fn is_ours(connection: &impl AsFd) -> io::Result<bool> {
    let connection = SockRef::from(connection);
    let ends = (connection.peer_addr()?.as_socket(), connection.local_addr()?.as_socket());
    let (Some(SocketAddr::V4(theirs)), Some(SocketAddr::V4(ours))) = ends else { return Ok(false) };
    let request: [&[u8]; 14] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // sequence number, port id
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4], // in any state
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &theirs.ip().octets(),
        &[0; 12],
        &ours.ip().octets(),
        &[0; 12],
        &[0; 4],    // on any interface
        &[0xff; 8], // with any cookie
    ];
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    nix::unistd::write(&kernel, &request.concat())?;
    let mut answer = [0; 512];
    nix::unistd::read(&kernel, &mut answer)?;
    let me = nix::unistd::geteuid().as_raw().to_ne_bytes();
    let is_found =
        answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && answer[STATE_AT] == ESTABLISHED;
    Ok(is_found && answer[USER_AT..][..me.len()] == me)
}
