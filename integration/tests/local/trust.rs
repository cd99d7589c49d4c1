//! What strangers and garbage can do to a running job: nothing.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use quinn::ConnectionError;
use quinn::crypto::rustls::QuicClientConfig;
use rlaunch_integration::{Counter, Dvm, Launch, PATIENCE, Sandbox};
use rlaunch_wire::bootstrap::{Bootstrap, Credentials, Welcome};
use rlaunch_wire::client::Opening;
use rlaunch_wire::tree::{Down, Up};
use rlaunch_wire::{ProcessId, frame};
use rustls::pki_types::PrivateKeyDer;

const GARBAGE: &[u8] = b"\x03\0\0\0\xff\xff\xff";
const TLS_ALERT: u8 = 21;
const OVERSIZED: &[u8] = b"\xff\xff\xff\xff";

/// The agent keeps a copy of what it hands to each daemon.
fn eavesdropping_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh(r#"tee $host.bootstrap | sh -c "$command"; exit"#);
    sandbox
}

fn bootstrap(sandbox: &Sandbox, host: &str) -> Bootstrap {
    let mut read = None;
    rlaunch_integration::wait_until("the agent has made its copy", || {
        let bytes = std::fs::read(sandbox.path(&format!("{host}.bootstrap"))).unwrap_or_default();
        read = Welcome::read(&mut &bytes[..], |_| true).ok();
        read.is_some()
    });
    let Some(Welcome::Personal(bootstrap)) = read else { panic!("it is not for one host") };
    bootstrap
}

fn credentials(bootstrap: &Bootstrap) -> &Credentials {
    bootstrap.credentials.as_ref().unwrap()
}

/// Dials the head with a certificate and its key, sends the bytes, and returns the first answer.
#[tokio::main(flavor = "current_thread")]
async fn dial(
    dvm: &Bootstrap,
    identity: Option<(Vec<u8>, Vec<u8>)>,
    bytes: &[u8],
) -> Result<Down, ConnectionError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(credentials(dvm).authority.clone().into()).unwrap();
    #[expect(deprecated, reason = "the provider that rlaunch uses")]
    let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
    let tls = match identity {
        Some((certificate, key)) => builder
            .with_client_auth_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.into()))
            .unwrap(),
        None => builder.with_no_client_auth(),
    };
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    let connection =
        endpoint.connect_with(config, dvm.assignment.head[0], "head.rlaunch").unwrap().await?;
    let mut stream = connection.open_uni().await?;
    let _ = stream.write_all(bytes).await;
    let Ok(Some(answer)) = connection.accept_uni().await?.read_chunk(1024, true).await else {
        return Err(connection.closed().await);
    };
    Ok(frame::read(&mut &answer.bytes[..]).unwrap())
}

#[test]
fn the_tree_refuses_strangers_and_garbage() {
    let sandbox = eavesdropping_sandbox();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    let counter = Counter::start(&dvm, "a");
    // Its certificate stays valid, and now nobody else is using it.
    dvm.ctl("drain b").succeeds();
    let b = bootstrap(&sandbox, "b");
    let genuine = || Some((credentials(&b).chain[0].clone(), credentials(&b).private_key.clone()));
    let attach = frame::encode(&Up::Attach);
    assert_eq!(dial(&b, genuine(), &attach), Ok(Down::Accept));

    let forged = rcgen::generate_simple_self_signed(["daemon-1.rlaunch".to_owned()]).unwrap();
    for identity in [None, Some((forged.cert.der().to_vec(), forged.signing_key.serialize_der()))] {
        assert!(matches!(dial(&b, identity, &attach), Err(ConnectionError::ConnectionClosed(_))));
    }
    for bytes in [GARBAGE, OVERSIZED] {
        assert!(matches!(dial(&b, genuine(), bytes), Err(ConnectionError::ApplicationClosed(_))));
    }
    let (socket, mut rng) = (UdpSocket::bind("127.0.0.1:0").unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let datagram = Vec::from_iter((0..rng.usize(..1400)).map(|_| rng.u8(..)));
        socket.send_to(&datagram, b.assignment.head[0]).unwrap();
    }
    for bytes in [GARBAGE, &attach.repeat(9)] {
        let mut socket = TcpStream::connect(b.assignment.head[0]).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer.first(), Some(&TLS_ALERT));
    }
    counter.finish();
}

#[test]
fn the_control_socket_hangs_up_on_garbage() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    let counter = Counter::start(&dvm, "a");
    for bytes in [GARBAGE, OVERSIZED] {
        let mut socket = UnixStream::connect(sandbox.path("state/default.sock")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        let mut answer = &answer[..];
        assert_eq!(frame::read::<u32>(&mut answer).unwrap(), rlaunch_wire::PROTOCOL);
        frame::read::<Opening>(&mut answer).unwrap();
        assert_eq!(answer, b"");
    }
    counter.finish();
}

#[test]
fn nothing_from_the_bootstrap_shows_in_any_command_line_or_environment() {
    let sandbox = eavesdropping_sandbox();
    let job = sandbox.rlaunch("-H a sh -c 'echo; exec sleep 600'").start();
    job.await_lines(1);
    let key = bootstrap(&sandbox, "a").credentials.unwrap().private_key;
    let given = sandbox.command("env").run().stdout;
    for process in sandbox.processes() {
        let visible = [process.read("cmdline"), process.read("environ")].concat();
        assert!(!visible.windows(16).any(|window| key.windows(16).any(|part| part == window)));
        // In no encoding either: 256 bits need a longer word than any that is there.
        let visible = String::from_utf8(visible).unwrap();
        let words = visible.split(['\0', '/', ' ']).filter(|word| !given.contains(word));
        // A daemon's mark is four short numbers, which together pass that length as the uptime grows.
        let is_mark =
            |word: &&str| word.strip_prefix("RLAUNCH_DAEMON=").and_then(ProcessId::parse).is_some();
        let mut words = words.filter(|word| !is_mark(word));
        assert_eq!(words.find(|word| word.rsplit('=').any(|value| value.len() > 40)), None);
    }
}

#[test]
fn a_state_directory_that_others_can_write_to_is_refused() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("true").run().succeeds();
    let state = sandbox.path("state");
    assert_eq!(state.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    std::fs::set_permissions(&state, PermissionsExt::from_mode(0o777)).unwrap();
    sandbox.rlaunch("true").run().ends(125, &["other users", "RLAUNCH_STATE_DIR"]);
}
