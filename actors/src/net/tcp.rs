//! Links over TCP with mutual TLS, for where UDP does not get through.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use rlaunch_os as os;
use rlaunch_wire::Peer;
use rlaunch_wire::packet::MAX_PAYLOAD_BYTES;
use rlaunch_wire::transport::{DialError, Transport};
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::codec::LengthDelimitedCodec;

use super::addresses::canonical;
use super::connection::{Caller, Carrier, Connection};
use super::stream::StreamConnection;
use super::tls::{self, Keys};

pub(super) async fn dial(
    keys: &Keys,
    peer: Peer,
    address: SocketAddr,
    idle_timeout: Duration,
) -> Result<Connection, DialError> {
    let handshake = async {
        let name = ServerName::try_from(tls::name_of(peer)).map_err(io::Error::other)?;
        let socket = tune(TcpStream::connect(address).await?)?;
        TlsConnector::from(keys.client.clone()).connect(name, socket).await
    };
    let stream = handshake.await.map_err(explain)?;
    Ok(connection(stream.into(), address, idle_timeout))
}

/// `None` unless the caller proves that it belongs to the DVM.
pub(super) async fn answer(
    keys: &Keys,
    socket: TcpStream,
    address: SocketAddr,
    idle_timeout: Duration,
) -> Option<Caller> {
    let socket = tune(socket).ok()?;
    let stream = TlsAcceptor::from(keys.server.clone()).accept(socket).await.ok()?;
    let (_, session) = stream.get_ref();
    let peer = tls::holder_of(session.peer_certificates()?)?;
    Some(Caller { peer, connection: connection(stream.into(), address, idle_timeout) })
}

fn tune(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    // BBR copes with a lossy path. Where the kernel does not offer it, the default will do.
    let _ = SockRef::from(&socket).set_tcp_congestion(b"bbr");
    Ok(socket)
}

fn connection(
    stream: TlsStream<TcpStream>,
    peer: SocketAddr,
    idle_timeout: Duration,
) -> Connection {
    let packets =
        LengthDelimitedCodec::builder().max_frame_length(MAX_PAYLOAD_BYTES).new_framed(stream);
    let (sink, source) = packets.split();
    let source = source.map_ok(Into::into).boxed();
    let carrier = Carrier::Stream(StreamConnection::new(Box::pin(sink), source, idle_timeout));
    Connection { transport: Transport::Tcp, address: Some(canonical(peer)), carrier }
}

fn explain(error: io::Error) -> DialError {
    match error.kind() {
        io::ErrorKind::ConnectionRefused => DialError::Refused,
        io::ErrorKind::TimedOut => DialError::TimedOut,
        io::ErrorKind::InvalidData => DialError::Tls(error.to_string()),
        _ => DialError::Other(os::describe(&error).to_lowercase()),
    }
}
