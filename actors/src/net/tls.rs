//! Trust within one DVM. Its authority's key is only in the memory of its heads and their keeper,
//! and each certificate names one peer.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, GeneralSubtree, IsCa, Issuer, KeyPair,
    NameConstraints,
};
use rlaunch_wire::bootstrap::Credentials;
use rlaunch_wire::{Peer, Position};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::version::TLS13;
use serde::{Deserialize, Serialize};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// A DVM's certificate authority.
#[derive(Default)]
pub(crate) struct Authority {
    /// Made at its first use, by which time the agents are starting.
    signer: OnceLock<Signer>,
}

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

/// A certificate and its private key, in DER.
#[derive(Serialize, Deserialize)]
pub(crate) struct AuthorityKey {
    certificate: Vec<u8>,
    private_key: Vec<u8>,
}

impl Authority {
    pub fn import(key: AuthorityKey) -> io::Result<Self> {
        let key_pair = KeyPair::try_from(key.private_key).map_err(io::Error::other)?;
        let issuer = Issuer::new(params_of_authority(), key_pair);
        Ok(Self { signer: OnceLock::from(Signer { issuer, certificate: key.certificate }) })
    }

    pub fn export(&self) -> AuthorityKey {
        let Signer { issuer, certificate } = self.signer();
        AuthorityKey { certificate: certificate.clone(), private_key: issuer.key().serialize_der() }
    }

    /// Makes the key now, so that the processes which are forked from here on share it.
    pub fn make_key(&self) {
        self.signer();
    }

    fn signer(&self) -> &Signer {
        self.signer.get_or_init(|| {
            let params = params_of_authority();
            let key = new_key().expect("the kernel has random bytes");
            let certificate = params.self_signed(&key).expect("the parameters are constants");
            Signer { issuer: Issuer::new(params, key), certificate: certificate.der().to_vec() }
        })
    }

    pub fn issue(&self, peer: Peer) -> io::Result<Credentials> {
        self.sign(params_of(peer)?)
    }

    /// Credentials with which any daemon can make its own, but nobody the head's.
    pub fn delegate(&self) -> io::Result<Credentials> {
        self.sign(params_of_delegate())
    }

    fn sign(&self, params: CertificateParams) -> io::Result<Credentials> {
        let signer = self.signer();
        certify(&params, &signer.issuer, signer.certificate.clone())
    }
}

/// A daemon's own credentials, from those of [`Authority::delegate`].
pub(crate) fn issue_by(delegate: Credentials, position: Position) -> io::Result<Credentials> {
    let key = KeyPair::try_from(delegate.private_key).map_err(io::Error::other)?;
    let issuer = Issuer::new(params_of_delegate(), key);
    let mut own = certify(&params_of(Peer::Daemon(position))?, &issuer, delegate.authority)?;
    own.chain.extend(delegate.chain);
    Ok(own)
}

/// Credentials with a new key, and a chain of just its certificate.
fn certify(
    params: &CertificateParams,
    issuer: &Issuer<KeyPair>,
    authority: Vec<u8>,
) -> io::Result<Credentials> {
    let key = new_key().map_err(io::Error::other)?;
    let certificate = params.signed_by(&key, issuer).map_err(io::Error::other)?;
    let chain = vec![certificate.der().to_vec()];
    Ok(Credentials { authority, chain, private_key: key.serialize_der() })
}

fn params_of(peer: Peer) -> io::Result<CertificateParams> {
    CertificateParams::new([name_of(peer)]).map_err(io::Error::other)
}

fn params_of_authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
    params.distinguished_name.push(DnType::CommonName, "rlaunch DVM");
    params
}

fn params_of_delegate() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name.push(DnType::CommonName, "rlaunch step");
    let excluded_subtrees = vec![GeneralSubtree::DnsName(name_of(Peer::Head))];
    params.name_constraints =
        Some(NameConstraints { permitted_subtrees: Vec::new(), excluded_subtrees });
    params
}

/// P-256 has the fastest signatures in ring; rcgen's default, P-384, is many times slower.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The name in a peer's certificate.
pub(super) fn name_of(peer: Peer) -> String {
    match peer {
        Peer::Head => "head.rlaunch".to_owned(),
        Peer::Daemon(Position(position)) => format!("daemon-{position}.rlaunch"),
    }
}

/// The peer that a chain names. The chain must have been verified.
pub(super) fn holder_of(chain: &[CertificateDer]) -> Option<Peer> {
    let certificate = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
    let name = certificate.valid_dns_names().next()?;
    if name == name_of(Peer::Head) {
        return Some(Peer::Head);
    }
    let position = name.strip_prefix("daemon-")?.strip_suffix(".rlaunch")?.parse().ok()?;
    Some(Peer::Daemon(Position(position)))
}

/// The default key exchange, P-384, would be a quarter of all the work of starting a host.
fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but starts 50 ms sooner")]
    let provider = ring::default_provider();
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519], cipher_suites, ..provider }
}

/// A certificate is worthless once its DVM is gone, so its dates need no check, and a host's clock may be
/// as wrong as it likes. rcgen makes them valid from 1975 to 4096.
#[derive(Debug)]
struct StoppedClock;

impl TimeProvider for StoppedClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(1 << 30)))
    }
}

/// One peer's settings for both ends of a handshake.
pub(super) struct Keys {
    pub server: Arc<rustls::ServerConfig>,
    pub client: Arc<rustls::ClientConfig>,
}

impl Keys {
    pub fn new(credentials: &Credentials) -> Result<Self, Error> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from(&credentials.authority[..]))?;
        let roots = Arc::new(roots);
        let provider = Arc::new(provider());

        let chain = credentials.chain.iter().cloned().map(CertificateDer::from).collect();
        let key = PrivateKeyDer::Pkcs8(credentials.private_key.clone().into());
        let own = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
        let own = Arc::new(SingleCertAndKey::from(own));

        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let mut server =
            rustls::ServerConfig::builder_with_details(provider.clone(), Arc::new(StoppedClock))
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(verifier.build()?)
                .with_cert_resolver(own.clone());
        // Links are rarely made twice, so tickets would only slow every first handshake.
        server.send_tls13_tickets = 0;

        let mut client =
            rustls::ClientConfig::builder_with_details(provider, Arc::new(StoppedClock))
                .with_protocol_versions(&[&TLS13])?
                .with_root_certificates(roots)
                .with_client_cert_resolver(own);
        client.resumption = rustls::client::Resumption::disabled();
        Ok(Self { server: server.into(), client: client.into() })
    }
}
