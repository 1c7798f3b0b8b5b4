//! The TLS settings of a route's `tls://` upstreams.

use std::sync::Arc;

use tokio_rustls::TlsConnector;

use super::TlsFiles;
use crate::pem;
use crate::trust::{self, Authorities};

/// Why `tls://` upstreams cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("--upstream-ca-file: {0}")]
    Authorities(pem::PemError),
    #[error(
        "no certificate to verify tls:// upstreams with; name a PEM file that has one with --upstream-ca-file"
    )]
    NoAuthority,
    #[error(transparent)]
    Identity(#[from] pem::PemError),
    #[error("cannot use {chain:?} with the key {key:?}: {cause}")]
    Mismatch {
        chain: std::path::PathBuf,
        key: std::path::PathBuf,
        cause: rustls::Error,
    },
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error(transparent)]
    Versions(#[from] rustls::Error),
}

pub fn connector(files: &TlsFiles) -> Result<TlsConnector, TlsError> {
    let authorities = match &files.authorities {
        Some(path) => Authorities::new(pem::certificates(path).map_err(TlsError::Authorities)?),
        None => Authorities::of_the_system(),
    };
    let builder = trust::client(authorities.ok_or(TlsError::NoAuthority)?.of_servers()?)?;
    let config = match &files.identity {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => builder
            .with_client_auth_cert(pem::certificates(chain)?, pem::key(key)?)
            .map_err(|cause| TlsError::Mismatch {
                chain: chain.clone(),
                key: key.clone(),
                cause,
            })?,
    };
    Ok(Arc::new(config).into())
}
