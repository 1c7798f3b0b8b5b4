//! Certificates and keys in PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Passed to each configuration, as the process's default is not this crate's to set.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube uses it too and it needs only a C compiler"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// At least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(format!("{path:?} has no certificate in PEM form")),
        Ok(all) => Ok(all),
        Err(cause) => Err(format!("cannot read the certificates in {path:?}: {cause}")),
    }
}

pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let advice = "it must be in PEM form, without a password";
    PrivateKeyDer::from_pem_file(path)
        .map_err(|cause| format!("cannot read the key in {path:?}: {cause}; {advice}"))
}
