//! Mutual TLS from a folder with `ca.crt`, `tls.crt` and `tls.key`, read again when it changes.
//!
//! A member is anyone with a certificate from `ca.crt`. If the folder also has `mirrors.crt`, a
//! certificate from that is a mirror's. Names are not checked, as a node's address can change with
//! every restart.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Certificates;

const FILES: [&str; 4] = {
    let [authority, chain, key] = Certificates::FILES;
    [authority, chain, key, Certificates::MIRRORS_FILE]
};

type Contents = [Result<Vec<u8>, Unreadable>; FILES.len()];
type Given = [Option<Vec<u8>>; FILES.len()];

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use the certificates in {path:?}: {cause}; --peer-tls-dir needs ca.crt, tls.crt and \
     tls.key in PEM form"
)]
pub struct TlsError {
    path: PathBuf,
    #[source]
    cause: CertificateError,
}

/// Why a set of certificates is unusable. A node that already has a usable set keeps it.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Read(#[from] Unreadable),
    #[error("{0} holds no readable certificate")]
    NoCertificate(&'static str),
    #[error("tls.key holds no readable key")]
    NoKey,
    #[error(transparent)]
    BuildVerifier(#[from] VerifierBuilderError),
    #[error("tls.crt is no current X.509 v3 certificate from ca.crt for servers and clients ({0})")]
    Verify(#[source] rustls::Error),
    #[error("tls.crt is a mirror's certificate, which is only for a node with --mirror")]
    OfMirror,
    #[error(transparent)]
    Configure(#[from] rustls::Error),
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{file}: {source}")]
pub struct Unreadable {
    file: &'static str,
    source: Arc<io::Error>,
}

/// A file that fails in the same way as before has not changed, so it is not reported again.
impl PartialEq for Unreadable {
    fn eq(&self, other: &Self) -> bool {
        let key = |each: &Self| (each.file, each.source.kind(), each.source.raw_os_error());
        key(self) == key(other)
    }
}

/// Whose certificate a node has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    /// It is from an authority in `ca.crt`.
    Member,
    /// It is from one in `mirrors.crt`.
    Mirror,
}

/// What one set of files gives.
pub struct Keys {
    acceptor: TlsAcceptor,
    to_members: TlsConnector,
    to_any: TlsConnector,
    members: Arc<dyn ClientCertVerifier>,
    /// The text of `ca.crt`.
    pub authority: Vec<u8>,
    /// That of `mirrors.crt`, or empty.
    pub mirrors_authority: Vec<u8>,
    pub holder: Holder,
}

fn holder(members: &dyn ClientCertVerifier, chain: &[CertificateDer<'_>]) -> Holder {
    match chain.split_first() {
        Some((own, rest)) if (members.verify_client_cert(own, rest, UnixTime::now())).is_ok() => {
            Holder::Member
        }
        _ => Holder::Mirror,
    }
}

impl Keys {
    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(tokio_rustls::server::TlsStream<TcpStream>, Holder)> {
        let stream = self.acceptor.accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let holder = holder(&*self.members, chain);
        Ok((stream, holder))
    }

    pub async fn connect(
        &self,
        address: SocketAddr,
        stream: TcpStream,
        least: Holder,
    ) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
        let connector = match least {
            Holder::Member => &self.to_members,
            Holder::Mirror => &self.to_any,
        };
        connector.connect(address.ip().into(), stream).await
    }
}

pub struct Tls {
    path: PathBuf,
    /// The least that this node's own certificate must be.
    own: Holder,
    state: Mutex<State>,
}

struct State {
    /// The files as last seen.
    seen: Contents,
    /// These stand in for files that the folder lacks.
    given: Given,
    /// The last that could be made.
    keys: Option<Arc<Keys>>,
}

impl Tls {
    /// If it `may_wait`, a folder without certificates is no error, and no peer is called until it has some.
    pub fn load(path: &Path, own: Holder, may_wait: bool) -> Result<Self, TlsError> {
        let (seen, given, path) = (read(path), Given::default(), path.to_owned());
        let is_empty = || (Certificates::FILES.iter()).all(|file| !path.join(file).exists());
        let keys = match build(&seen, &given, own) {
            Ok(keys) => Some(keys),
            Err(_) if may_wait && is_empty() => None,
            Err(cause) => return Err(TlsError { path, cause }),
        };
        let state = Mutex::new(State { seen, given, keys });
        Ok(Self { path, own, state })
    }

    pub fn is_waiting(&self) -> bool {
        self.current().is_err()
    }

    /// Uses these files, each given by its name, for as long as the folder lacks them.
    pub fn stand_in<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a str, Vec<u8>)>,
    ) -> Result<(), CertificateError> {
        let mut state = crate::replication::lock(&self.state);
        let mut given = state.given.clone();
        for (name, bytes) in files {
            if let Some(place) = FILES.iter().position(|known| *known == name) {
                given[place] = Some(bytes);
            }
        }
        if given != state.given {
            state.keys = Some(build(&state.seen, &given, self.own)?);
            state.given = given;
        }
        Ok(())
    }

    /// For one new connection.
    pub fn current(&self) -> io::Result<Arc<Keys>> {
        let contents = read(&self.path);
        let mut state = crate::replication::lock(&self.state);
        if state.seen != contents {
            match build(&contents, &state.given, self.own) {
                Ok(keys) => {
                    tracing::info!("loaded new peer certificates");
                    state.keys = Some(keys);
                }
                Err(error) => {
                    let error = error.to_string();
                    tracing::warn!(
                        error,
                        "the new peer certificates are unusable; keeping the old"
                    );
                }
            }
            state.seen = contents;
        }
        let missing = || io::Error::other("this node has no peer certificates yet");
        state.keys.clone().ok_or_else(missing)
    }
}

fn read(path: &Path) -> Contents {
    FILES.map(|file| {
        crate::small_file::read(&path.join(file)).map_err(|error| Unreadable {
            file,
            source: error.into(),
        })
    })
}

fn certificates(
    pem: &[u8],
    file: &'static str,
) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(CertificateError::NoCertificate(file)),
    }
}

fn build(seen: &Contents, given: &Given, own: Holder) -> Result<Arc<Keys>, CertificateError> {
    let file = |at: usize| (seen[at].clone()).or_else(|cause| given[at].clone().ok_or(cause));
    let [authority, chain, key, mirrors] = std::array::from_fn(file);
    let (authority, mut roots) = (authority?, RootCertStore::empty());
    for certificate in certificates(&authority, FILES[0])? {
        roots.add(certificate)?;
    }
    let mirrors_authority = mirrors.clone().unwrap_or_default();
    let member_roots = Arc::new(roots.clone());
    if !(mirrors.as_ref()).is_err_and(|it| it.source.kind() == io::ErrorKind::NotFound) {
        for certificate in certificates(&mirrors?, FILES[3])? {
            roots.add(certificate)?;
        }
    }
    let chain = certificates(&chain?, FILES[1])?;
    let key = PrivateKeyDer::from_pem_slice(&key?).map_err(|_| CertificateError::NoKey)?;

    let (roots, provider) = (Arc::new(roots), crate::pem::provider());
    let algorithms = provider.signature_verification_algorithms;
    let clients_of = |roots: &Arc<_>| {
        WebPkiClientVerifier::builder_with_provider(Arc::clone(roots), provider.clone()).build()
    };
    let (clients, members) = (clients_of(&roots)?, clients_of(&member_roots)?);
    let [servers, member_servers] =
        [roots, member_roots].map(|roots| AnyName { roots, algorithms });

    // What every peer would refuse is unusable, and this is the place to say why.
    let (first, rest, now) = (&chain[0], &chain[1..], UnixTime::now());
    let any_name = ServerName::from(std::net::IpAddr::from([0; 4]));
    (clients.verify_client_cert(first, rest, now))
        .and_then(|_| servers.verify_server_cert(first, rest, &any_name, &[], now))
        .map_err(CertificateError::Verify)?;
    let holder = holder(&*members, &chain);
    if (own, holder) == (Holder::Member, Holder::Mirror) {
        return Err(CertificateError::OfMirror);
    }

    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain.clone(), key.clone_key())?;
    let client = |servers: AnyName| {
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(servers))
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        Ok::<_, rustls::Error>(TlsConnector::from(Arc::new(config)))
    };
    Ok(Arc::new(Keys {
        acceptor: Arc::new(server).into(),
        to_members: client(member_servers)?,
        to_any: client(servers)?,
        members,
        authority,
        mirrors_authority,
        holder,
    }))
}

/// Verifies all that the usual verifier does, except the name.
#[derive(Debug)]
struct AnyName {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(certificate)?,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
