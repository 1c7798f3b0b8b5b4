//! The TLS settings of `tls://` endpoints, for dialling and for listening.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::config::describe_tls_error;
use crate::pem;
use crate::trust::{self, Authorities};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Read(#[from] pem::PemError),
    #[error("cannot verify collectors with these authorities: {0}")]
    Authorities(#[from] VerifierBuilderError),
    #[error("{}", describe_tls_error(.0))]
    Unusable(#[from] rustls::Error),
    #[error("the system trusts no authority; name a PEM file with SSL_CERT_FILE")]
    NoAuthority,
}

#[derive(Clone)]
pub struct ServerTls {
    pub acceptor: TlsAcceptor,
    /// Our chain, and the authorities of collectors. The key follows from the chain.
    certificates: [Vec<CertificateDer<'static>>; 2],
}

impl PartialEq for ServerTls {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

impl Eq for ServerTls {}

impl ServerTls {
    /// With `authorities`, a collector must show a certificate from one of them.
    pub fn read(chain: &Path, key: &Path, authorities: Option<&Path>) -> Result<Self, TlsError> {
        let (chain, key) = (pem::certificates(chain)?, pem::key(key)?);
        let authorities = authorities.map(pem::certificates).transpose()?;
        let collectors = match &authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(all) => (Authorities::new(all.clone())
                .ok_or(VerifierBuilderError::NoRootAnchors)?)
            .of_clients(true)?,
        };
        let config = ServerConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(collectors)
            .with_single_cert(chain.clone(), key)?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificates: [chain, authorities.unwrap_or_default()],
        })
    }
}

/// If it `verifies`, it trusts the authorities that the system does now.
pub fn connector(verifies: bool) -> Result<TlsConnector, TlsError> {
    let verifier = if verifies {
        let authorities = Authorities::of_the_system();
        authorities.ok_or(TlsError::NoAuthority)?.of_servers()?
    } else {
        Arc::new(SkipVerify)
    };
    Ok(Arc::new(trust::client(verifier)?.with_no_client_auth()).into())
}

/// Takes any certificate. A signature by an unknown key proves nothing, so those are not checked
/// either, which also lets in the version 1 certificates that rustls cannot read.
#[derive(Debug)]
struct SkipVerify;

impl ServerCertVerifier for SkipVerify {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (pem::provider().signature_verification_algorithms).supported_schemes()
    }
}
