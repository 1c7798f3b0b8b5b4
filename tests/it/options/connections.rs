//! How `forward` reaches an upstream: from where, over what, and on which connection.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::serve;
use crate::support::dns::{self, Transport};
use crate::support::kube::own_address;
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::upstream::Upstream;
use crate::support::wait_for;

/// Asks for `count` names, one after another, and says over how many connections they came.
fn connections_for(server: &Server, upstream: &Upstream, zone: &str, count: usize) -> usize {
    for n in 0..count {
        assert_eq!(server.ask(&format!("n{n}.q.{zone}")), "NOERROR 192.0.2.1");
    }
    let asked = upstream.asked(&format!("q.{zone}"));
    BTreeSet::from_iter(asked.iter().map(|each| each.from)).len()
}

#[test]
fn expire_and_max_age_end_the_reuse_of_a_connection() {
    let (home, upstream) = (Home::new(), Upstream::answering("192.0.2.1"));
    let line = |(zone, option)| {
        format!(
            "forward {zone} {} {{; force_tcp; {option}; }};",
            upstream.flag()
        )
    };
    let lines = [
        ("kept", "expire 1h"),
        ("idle", "expire 0"),
        ("aged", "max_age 1us"),
    ];
    let server = serve(&home, &lines.map(line).concat());
    let counts = lines.map(|(zone, _)| connections_for(&server, &upstream, zone, 6));
    // The first may find the check for a loop on its connection.
    assert!(matches!(counts, [1..=2, 6, 6]), "{counts:?}");
}

#[test]
fn max_idle_conns_closes_the_connections_that_a_burst_has_left() {
    let (home, upstream) = (Home::new(), Upstream::start());
    // It replies to three queries at once, and they come from three clients.
    let waiting = Mutex::new(Vec::new());
    upstream.script(move |asked| {
        let mut waiting = waiting.lock().unwrap();
        waiting.push(asked.clone());
        if waiting.len() == 3 || asked.name().contains("bcsdns-loop") {
            waiting
                .drain(..)
                .for_each(|each| each.send(&each.address("192.0.2.1", 300)));
        }
    });
    let options = "force_tcp; expire 1h; read_timeout 1m; max_idle_conns 1";
    let server = serve(
        &home,
        &format!("forward . {} {{; {options}; }}", upstream.flag()),
    );
    wait_for(false, || upstream.asked("bcsdns-loop").is_empty());
    let burst = |zone: &str| {
        let ask = |host: u8| {
            let socket =
                std::net::UdpSocket::bind((std::net::Ipv4Addr::new(127, 0, 0, host), 0)).unwrap();
            socket
                .set_read_timeout(Some(crate::support::PATIENCE))
                .unwrap();
            let query = dns::query(&format!("n{host}.{zone}"), "A")
                .to_vec()
                .unwrap();
            socket.send_to(&query, server.dns[0]).unwrap();
            socket
        };
        for socket in [1, 2, 3].map(ask) {
            assert_eq!(dns::describe(&dns::receive(&socket)), "NOERROR 192.0.2.1");
        }
        BTreeSet::from_iter(upstream.asked(zone).iter().map(|each| each.from))
    };
    let (first, second) = (burst("first"), burst("second"));
    assert_eq!((first.len(), first.intersection(&second).count()), (3, 1));
}

#[test]
fn queries_leave_from_the_source_address() {
    let (home, upstream, source) = (Home::new(), Upstream::answering("192.0.2.1"), own_address());
    let to = upstream.flag();
    let server = serve(
        &home,
        &format!(
            "forward udp {to} {{; source_address {source}; }}
             forward tcp {to} {{; source_address {source}; force_tcp; }}"
        ),
    );
    for (name, transport) in [("a.udp", Transport::Udp), ("a.tcp", Transport::Tcp)] {
        assert_eq!(server.ask(name), "NOERROR 192.0.2.1");
        let asked = &upstream.asked(name)[0];
        assert_eq!((asked.from.ip(), asked.transport), (source, transport));
    }
}

trait Stream: BufRead {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;
}

impl<S: Read + Write> Stream for BufReader<S> {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.get_mut().write_all(bytes).and(self.get_mut().flush())
    }
}

/// For the name `anything`. Its authority is in `tls/ca.crt`.
fn tls_config(home: &Home) -> ServerConfig {
    let authority = Authority::new();
    authority.issue(home, "tls", &authority);
    let chain = vec![CertificateDer::from_pem_file(home.path().join("tls/tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(home.path().join("tls/tls.key")).unwrap();
    #[expect(deprecated, reason = "ring is the only provider that the crate has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    config.unwrap()
}

/// It calls `exchange` for each connection until that fails.
fn tls_server(
    home: &Home,
    exchange: impl Fn(&mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let (config, exchange) = (Arc::new(tls_config(home)), Arc::new(exchange));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let session = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = BufReader::new(StreamOwned::new(session, stream));
            let exchange = Arc::clone(&exchange);
            std::thread::spawn(move || while exchange(&mut stream).is_ok() {});
        }
    });
    address
}

fn relay(upstream: SocketAddr, query: &[u8]) -> Vec<u8> {
    dns::exchange(upstream, Transport::Udp, query)
        .to_vec()
        .unwrap()
}

#[test]
fn each_tls_upstream_may_have_its_own_server_name() {
    let (home, behind) = (Home::new(), Upstream::answering("192.0.2.1").address);
    let port = tls_server(&home, move |stream| {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut query)?;
        stream.send(&dns::frame(&relay(behind, &query)))
    })
    .port();
    let server = serve(
        &home,
        &format!(
            "root tls
             forward right tls://127.0.0.1%anything:{port} {{; tls ca.crt; tls_servername other; }}
             forward wrong tls://127.0.0.1%other:{port} {{; tls ca.crt; }}"
        ),
    );
    server.check("a.right A => NOERROR 192.0.2.1\na.wrong A => SERVFAIL");
}

#[test]
fn an_https_upstream_is_asked_with_post_or_get_and_its_http_errors_are_failures() {
    let (home, behind) = (Home::new(), Upstream::answering("192.0.2.1").address);
    let requests = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = Arc::clone(&requests);
    let address = tls_server(&home, move |stream| {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut query = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut query)?;
        let words = Vec::from_iter(head.split(' '));
        let (path, encoded) = words[1].split_once("?dns=").unwrap_or((words[1], ""));
        query.extend(URL_SAFE_NO_PAD.decode(encoded).unwrap());
        let (host, kind) = (
            header("host: ").unwrap(),
            header("content-type: ").unwrap_or("-"),
        );
        seen.lock()
            .unwrap()
            .insert(format!("{} {host}{path} {kind}", words[0]));
        let is_barred = query.windows(6).any(|label| label == b"barred");
        let (status, body) = (if is_barred { 403 } else { 200 }, relay(behind, &query));
        let head = format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.send(&[head.as_bytes(), &body].concat())
    });
    let options = "tls tls/ca.crt; tls_servername anything";
    let server = serve(
        &home,
        &format!(
            "forward post https://{address} {{; {options}; }}
             forward get https://{address}/dns-query {{; {options}; doh_method GET; }}
             forward wrong https://{address} {{; tls tls/ca.crt; }}"
        ),
    );
    server.check(
        "a.post A      => NOERROR 192.0.2.1
         a.get A       => NOERROR 192.0.2.1
         barred.post A => SERVFAIL
         b.post A      => NOERROR 192.0.2.1
         a.wrong A     => SERVFAIL",
    );
    let url = format!("anything:{}/dns-query", address.port());
    let expected = [
        format!("GET {url} -"),
        format!("POST {url} application/dns-message"),
    ];
    assert_eq!(*requests.lock().unwrap(), expected.into());
}

#[test]
fn an_https_upstream_may_speak_only_http2_and_the_age_of_its_reply_counts() {
    let (home, behind) = (Home::new(), Upstream::answering("192.0.2.1").address);
    let (mut config, runtime) = (tls_config(&home), tokio::runtime::Runtime::new().unwrap());
    config.alpn_protocols = vec![b"h2".into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap();
    let respond = move |request: hyper::Request<Incoming>| async move {
        let url = format!("https://anything:{}/dns-query", address.port());
        assert_eq!(request.uri().to_string(), url);
        let query = request.collect().await.unwrap().to_bytes();
        let reply = Full::new(Bytes::from(relay(behind, &query)));
        hyper::Response::builder().header("age", 280).body(reply)
    };
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else {
                continue;
            };
            let http2 = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(
                http2.serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond)),
            );
        }
    });
    let options = "tls tls/ca.crt; tls_servername anything";
    let server = serve(
        &home,
        &format!("forward . https://{address} {{; {options}; }}"),
    );
    for name in ["a.test", "b.test"] {
        let reply = dns::send(server.dns[0], Transport::Udp, &dns::query(name, "A"));
        assert_eq!(dns::describe(&reply), "NOERROR 192.0.2.1");
        assert_eq!(reply.answers[0].ttl, 20);
    }
}
