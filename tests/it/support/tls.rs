//! A certificate authority, and clients that trust it.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::dns;
use super::server::Home;

/// The name of a server of DNS over TLS or HTTPS.
pub const HOST: &str = "dns.example";

/// A certificate and its key, in PEM form.
pub type Identity = [String; 2];
pub type Encrypted = StreamOwned<ClientConnection, TcpStream>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        let name = fastrand::u64(..).to_string();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn identity(&self, host: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([host.into()]).unwrap();
        (params.distinguished_name).push(rcgen::DnType::CommonName, "peer");
        let certificate = params.signed_by(&key, &self.0).unwrap();
        [certificate.pem(), key.serialize_pem()]
    }

    fn write(&self, home: &Home, folder: &str, host: &str, trusted: String) {
        let [certificate, key] = self.identity(host);
        std::fs::create_dir_all(home.path().join(folder)).unwrap();
        home.write(&format!("{folder}/ca.crt"), trusted);
        home.write(&format!("{folder}/tls.crt"), certificate);
        home.write(&format!("{folder}/tls.key"), key);
    }

    /// Writes a folder with a certificate from this authority, which trusts `trusted` too.
    pub fn issue(&self, home: &Home, folder: &str, trusted: &Self) {
        self.write(home, folder, "anything", trusted.0.pem() + &self.0.pem());
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt` for [`HOST`].
    pub fn install(&self, home: &Home) {
        self.write(home, ".", HOST, self.0.pem());
    }

    /// A client that trusts only this authority. Its handshake comes with its first query.
    pub fn connect(&self, server: SocketAddr, identity: Option<&Identity>) -> Encrypted {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "the program has no other provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some([certificate, key]) => {
                let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
        };
        let connection = ClientConnection::new(config.into(), HOST.try_into().unwrap());
        StreamOwned::new(connection.unwrap(), dns::tcp(server))
    }
}
