//! Whose TLS certificates are taken: those that given authorities have signed, and theirs.
//!
//! `openssl req -x509` marks a certificate as an authority. CoreDNS lets a peer use it as its own
//! if that very certificate is trusted, and rustls alone does not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, DistinguishedName, Error,
    RootCertStore, SignatureScheme,
};

use crate::pem;

#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

/// rustls's verifier, and the authorities that it was made of.
#[derive(Debug)]
struct Verifier<V: ?Sized>(Arc<V>, Authorities);

impl Authorities {
    /// Returns `None` if none of the certificates can be read.
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        (!roots.is_empty()).then(|| Self {
            certificates,
            roots: roots.into(),
        })
    }

    /// Those that the system trusts now.
    pub fn of_the_system() -> Option<Self> {
        Self::new(rustls_native_certs::load_native_certs().certs)
    }

    pub fn of_servers(self) -> Result<Arc<dyn ServerCertVerifier>, VerifierBuilderError> {
        let roots = Arc::clone(&self.roots);
        let usual = WebPkiServerVerifier::builder_with_provider(roots, pem::provider());
        Ok(Arc::new(Verifier(usual.build()?, self)))
    }

    /// Unless one `is_required`, a client may also show no certificate.
    pub fn of_clients(
        self,
        is_required: bool,
    ) -> Result<Arc<dyn ClientCertVerifier>, VerifierBuilderError> {
        let roots = Arc::clone(&self.roots);
        let usual = WebPkiClientVerifier::builder_with_provider(roots, pem::provider());
        let usual = match is_required {
            true => usual.build()?,
            false => usual.allow_unauthenticated().build()?,
        };
        Ok(Arc::new(Verifier(usual, self)))
    }

    /// Whether rustls has refused a trusted certificate for being an authority. It has then checked
    /// the dates, which come first.
    fn excuse(&self, refusal: &Error, shown: &CertificateDer<'_>) -> bool {
        let Error::InvalidCertificate(CertificateError::Other(cause)) = refusal else {
            return false;
        };
        cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
            && self.certificates.contains(shown)
    }
}

/// A client that takes the servers that `verifier` does.
pub fn client(
    verifier: Arc<dyn ServerCertVerifier>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let builder = ClientConfig::builder_with_provider(pem::provider());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok((builder.dangerous()).with_custom_certificate_verifier(verifier))
}

impl ServerCertVerifier for Verifier<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.0.verify_server_cert(shown, chain, name, ocsp, now) {
            Err(refusal) if self.1.excuse(&refusal, shown) => {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.0).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.0).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

impl ClientCertVerifier for Verifier<dyn ClientCertVerifier> {
    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.0.verify_client_cert(shown, chain, now) {
            Err(refusal) if self.1.excuse(&refusal, shown) => Ok(ClientCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.0).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.0).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(last_year: i32) -> CertificateDer<'static> {
        let mut wanted = CertificateParams::new(["dns.test".into()]).unwrap();
        wanted.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        wanted.not_after = date_time_ymd(last_year, 1, 1);
        (wanted.self_signed(&KeyPair::generate().unwrap()).unwrap()).into()
    }

    #[test]
    fn an_authoritys_own_certificate_is_taken_if_it_is_trusted_current_and_for_the_name() {
        let [good, expired, unknown] = [4000, 2001, 4000].map(self_signed);
        let trusted = || Authorities::new(vec![good.clone(), expired.clone()]).unwrap();
        let servers = trusted().of_servers().unwrap();
        let clients = trusted().of_clients(true).unwrap();
        let takes = |shown: &CertificateDer<'_>, name: &str| {
            let (name, now) = (name.try_into().unwrap(), UnixTime::now());
            let as_server = servers.verify_server_cert(shown, &[], &name, &[], now);
            let as_client = clients.verify_client_cert(shown, &[], now);
            [as_server.is_ok(), as_client.is_ok()]
        };
        assert_eq!(takes(&good, "dns.test"), [true, true]);
        assert_eq!(takes(&good, "other.test"), [false, true]);
        assert_eq!(takes(&expired, "dns.test"), [false, false]);
        assert_eq!(takes(&unknown, "dns.test"), [false, false]);
    }
}
