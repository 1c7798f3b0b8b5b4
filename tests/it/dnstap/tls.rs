//! Collectors over TLS.

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::collector::{Collector, patient, tcp_listener};
use super::corefile;
use crate::support::kube::own_address;
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::{eventually, wait_for};

#[expect(deprecated, reason = "the program is built with ring")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[test]
fn a_collector_over_tls_needs_a_trusted_certificate_for_its_host_unless_skipverify() {
    let [known, misnamed, unknown] = ["127.0.0.1", "other.test", "127.0.0.1"]
        .map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let home = Home::new();
    home.write("ca.crt", known.cert.pem() + &misnamed.cert.pem());
    let cases = [
        (known, "", true),
        (misnamed, "", false),
        (
            rcgen::generate_simple_self_signed([]).unwrap(),
            "skipverify",
            true,
        ),
        (unknown, "", false),
    ];
    let listeners = cases.each_ref().map(|_| tcp_listener());
    let lines = (cases.iter().zip(&listeners))
        .map(|((_, option, _), (_, at))| format!("dnstap tls://{at} full {{\n{option}\n}}\n"));
    home.write("Corefile", corefile(&String::from_iter(lines)));
    let mut program = home.command(&["--conf", "Corefile"]);
    program.env("SSL_CERT_FILE", "ca.crt");
    let server = Server::spawn(program.env_remove("SSL_CERT_DIR")).ready();
    server.ask("a.test");
    for ((own, _, is_trusted), (listener, _)) in cases.into_iter().zip(listeners) {
        let config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into());
        let config = Arc::new(config.unwrap());
        let greet = || {
            let tls = rustls::ServerConnection::new(config.clone()).unwrap();
            Collector::greet(rustls::StreamOwned::new(tls, patient(listener.accept()?.0)))
        };
        if is_trusted {
            eventually(greet).has("a.test");
        } else {
            wait_for(true, || {
                greet().err().unwrap().to_string().contains("alert")
            });
        }
    }
}

#[test]
fn listen_over_tls_admits_only_its_authoritys_collectors_unless_skipverify() {
    let (home, ip) = (Home::new(), own_address());
    let (authority, stranger) = (Authority::new(), Authority::new());
    authority.issue(&home, "own", &authority);
    stranger.issue(&home, "other", &authority);
    let tls = "tls own/tls.crt own/tls.key own/ca.crt";
    let server = home.serve_corefile(&corefile(&format!(
        "dnstap listen tls://{ip}:26000 full {{\n{tls}\n}}
         dnstap listen tls://{ip}:26001 full {{\n{tls}\nskipverify\n}}"
    )));
    let file = |folder: &str, name| home.path().join(folder).join(name);
    let certificate = |folder, name| CertificateDer::from_pem_file(file(folder, name)).unwrap();
    for (port, folder, is_admitted) in [
        (26000, Some("own"), true),
        (26000, Some("other"), false),
        (26000, None, false),
        (26001, None, true),
    ] {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate("own", "ca.crt")).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match folder {
            None => config.with_no_client_auth(),
            Some(folder) => {
                let key = PrivateKeyDer::from_pem_file(file(folder, "tls.key")).unwrap();
                let chain = vec![certificate(folder, "tls.crt")];
                config.with_client_auth_cert(chain, key).unwrap()
            }
        };
        let tls = rustls::ClientConnection::new(config.into(), "anything".try_into().unwrap());
        let stream = patient(eventually(|| TcpStream::connect((ip, port))));
        let greeted = Collector::greet(rustls::StreamOwned::new(tls.unwrap(), stream));
        assert_eq!(greeted.is_ok(), is_admitted, "{port} {folder:?}");
        if let Ok(mut collector) = greeted {
            collector.sees(&server, "a.test");
        }
    }
}
