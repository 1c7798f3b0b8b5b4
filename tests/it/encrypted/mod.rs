//! DNS over TLS and over HTTPS.

mod timeouts;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hickory_server::proto::op::Message;

use crate::support::dns::{self, describe, dig_command, query};
use crate::support::kube::own_address;
use crate::support::process::{Process, command, limited};
use crate::support::server::{Home, Server};
use crate::support::tls::{Authority, HOST};
use crate::support::{eventually, wait_for};

const NAME: &str = "www.corp.example";
const ANSWER: &str = "NOERROR 192.0.2.10";
const TLS: &str = "tls tls.crt tls.key";
/// Well below the default timeouts, and far above those that the tests set.
const SOON: Duration = Duration::from_secs(9);

/// With certificates, and a master file in which `big` has 2,000 addresses.
fn home() -> (Home, Authority) {
    let (home, authority) = (Home::new(), Authority::new());
    authority.install(&home);
    let big = (0..2000).map(|n| format!("big A 10.0.{}.{}\n", n / 256, n % 256));
    let zone = "$TTL 300\n@ SOA ns me 1 1 1 1 60\n@ NS ns\nwww A 192.0.2.10\n";
    home.write("corp.zone", zone.to_owned() + &String::from_iter(big));
    (home, authority)
}

/// `lines` has `;` for a line's end.
fn block(heading: &str, lines: &str) -> String {
    let lines = lines.replace(';', "\n");
    format!("{heading} {{\nfile corp.zone corp.example\n{lines}\n}}\n")
}

fn packet(name: &str) -> Vec<u8> {
    query(name, "A").to_vec().unwrap()
}

fn receive(stream: &mut impl Read) -> io::Result<Message> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply)?;
    Ok(Message::from_vec(&reply).unwrap())
}

fn ask(stream: &mut (impl Read + Write)) -> Option<String> {
    stream.write_all(&dns::frame(&packet(NAME))).ok()?;
    receive(stream).ok().as_ref().map(describe)
}

#[track_caller]
fn assert_answers(stream: &mut (impl Read + Write)) {
    assert_eq!(ask(stream).as_deref(), Some(ANSWER));
}

#[track_caller]
fn assert_is_closed_soon(mut stream: impl Read) {
    let started = Instant::now();
    let _ = stream.read_to_end(&mut Vec::new());
    assert!(started.elapsed() < SOON);
}

/// The head in lower case, and the body.
fn http(stream: &mut (impl Read + Write), start: &str, body: &[u8]) -> (String, Vec<u8>) {
    let length = body.len();
    let head = format!("{start} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].to_ascii_lowercase().into());
    }
    let length = head
        .lines()
        .find_map(|it| it.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    (head, body)
}

fn post(stream: &mut (impl Read + Write)) -> String {
    let (_, body) = http(stream, "POST /dns-query", &packet(NAME));
    describe(&Message::from_vec(&body).unwrap())
}

#[test]
fn each_scheme_has_its_own_blocks_and_its_own_label() {
    let (home, authority) = home();
    let server = home.serve_corefile(
        &[
            "other.example {\n}\n".into(),
            block("tls://.:0", &format!("bind 127.0.0.2; {TLS}")),
            block("https://.:0", &format!("bind 127.0.0.3; {TLS}")),
        ]
        .concat(),
    );
    assert_eq!(server.ask(NAME), "REFUSED");
    assert_answers(&mut authority.connect(server.dns[1], None));
    assert_eq!(post(&mut authority.connect(server.dns[2], None)), ANSWER);
    for (scheme, address) in ["dns", "tls", "https"].iter().zip(&server.dns) {
        let label = format!("server=\"{scheme}://{address}\"");
        assert_eq!(server.metric("coredns_dns_requests_total", &[&label]), 1.0);
    }
    let status = ["status=\"200\""];
    assert_eq!(
        server.metric("coredns_dns_https_responses_total", &status),
        1.0
    );
    assert_eq!(ask(&mut dns::tcp(server.dns[1])), None);
    assert!(dns::try_ask(server.dns[1], NAME, SOON).is_none());
    assert!(server.logged("WARN").is_empty());
}

#[test]
fn a_tls_client_that_asks_for_much_before_it_reads_gets_all_of_it() {
    let (home, authority) = home();
    let server = home.serve_corefile(&block("tls://.", TLS));
    let mut stream = authority.connect(server.dns[0], None);
    let queries = dns::frame(&packet("big.corp.example")).repeat(30);
    stream.write_all(&queries).unwrap();
    for _ in 0..30 {
        assert_eq!(receive(&mut stream).unwrap().answers.len(), 2000);
    }
}

#[test]
fn https_takes_get_and_post_with_or_without_a_certificate() {
    fn check(stream: &mut (impl Read + Write)) {
        let get = |name| {
            format!(
                "GET /dns-query?dns={}",
                URL_SAFE_NO_PAD.encode(packet(name))
            )
        };
        for (name, outcome, age) in [
            (NAME, ANSWER, 300),
            ("no.corp.example", "NXDOMAIN", 60),
            ("t.test", "NXDOMAIN", 7),
        ] {
            let (head, body) = http(stream, &get(name), b"");
            assert_eq!(describe(&Message::from_vec(&body).unwrap()), outcome);
            assert!(head.contains("content-type: application/dns-message\r"));
            assert!(head.contains(&format!("cache-control: max-age={age}\r")));
        }
        assert_eq!(post(stream), ANSWER);
        for (start, body, status) in [
            ("GET /", vec![], "404"),
            ("GET /dns-query", vec![], "400"),
            ("GET /dns-query?dns=!", vec![], "400"),
            ("DELETE /dns-query", vec![], "400"),
            ("POST /dns-query", vec![0; 3], "400"),
            ("POST /dns-query", packet("drop.example"), "500"),
            ("POST /dns-query", vec![0; 65_536], "400"),
        ] {
            assert_eq!(&http(stream, start, &body).0[9..12], status, "{start}");
        }
    }
    let ((home, authority), acl) = (home(), "acl drop.example {; drop; }");
    let acl = format!(
        "{acl}; template IN A t.test {{; rcode NXDOMAIN; authority \"t.test. 600 SOA a. b. 1 2 3 4 7\"; }}"
    );
    let server = home.serve_corefile(
        &(block("https://.", &format!("{TLS}; {acl}"))
            + &block("https://.:0", &format!("bind 127.0.0.2; {acl}"))),
    );
    check(&mut authority.connect(server.dns[0], None));
    check(&mut dns::tcp(server.dns[1]));
}

#[test]
fn a_renewed_certificate_is_used_for_new_connections_and_the_old_ones_stay() {
    let ((home, old), new) = (home(), Authority::new());
    let server = home.serve_corefile(&block(
        "tls://.",
        &format!("{TLS}; timeouts {{; idle 1h; }}"),
    ));
    let mut kept = old.connect(server.dns[0], None);
    assert_answers(&mut kept);

    let [certificate, key] = new.identity(HOST);
    home.write("tls.crt", certificate);
    let problem = || server.status()["reloadError"].to_string();
    wait_for(true, || {
        problem().contains("is not that of the first certificate")
    });
    assert_answers(&mut old.connect(server.dns[0], None));

    home.write("tls.key", key);
    wait_for("null", problem);
    assert_answers(&mut new.connect(server.dns[0], None));
    assert_eq!(ask(&mut old.connect(server.dns[0], None)), None);
    assert_answers(&mut kept);
}

#[test]
fn client_auth_decides_which_clients_are_served() {
    // For a client without a certificate, with a stranger's, and with the authority's.
    let table = [
        ("nocert", [true, true, true]),
        ("request", [true, true, true]),
        ("require", [false, true, true]),
        ("verify_if_given", [true, false, true]),
        ("require_and_verify", [false, false, true]),
    ];
    let (home, authority) = home();
    let blocks = table.iter().zip(2..).map(|((policy, _), host)| {
        let lines = format!("bind 127.0.0.{host}; {TLS} ca.crt {{; client_auth {policy}; }}");
        block("tls://.:0", &lines)
    });
    let server = home.serve_corefile(&(block(".", "") + &String::from_iter(blocks)));
    let clients = [
        None,
        Some(Authority::new().identity(HOST)),
        Some(authority.identity(HOST)),
    ];
    for ((policy, expected), address) in table.into_iter().zip(&server.dns[1..]) {
        let is_served = |client: &Option<_>| ask(&mut authority.connect(*address, client.as_ref()));
        let seen = clients.each_ref().map(|client| is_served(client).is_some());
        assert_eq!(seen, expected, "{policy}");
    }
}

#[test]
fn clients_that_never_finish_a_handshake_make_room_for_those_that_do() {
    let (home, authority) = home();
    home.write(
        "Corefile",
        block("tls://.", &format!("{TLS}; timeouts {{; read 1h; }}")),
    );
    let flags = ["--workers", "1", "--conf", "Corefile"];
    let server = Server::spawn(&mut home.prepare(limited("-n 64"), &flags)).ready();
    let _silent = Vec::from_iter((0..40).map(|_| dns::tcp(server.dns[0])));
    assert_answers(&mut authority.connect(server.dns[0], None));
    assert!(server.metric("bcsdns_dns_connections_shed_total", &[]) >= 9.0);
}

#[test]
fn past_max_connections_the_longest_idle_one_is_closed() {
    let (home, _) = home();
    let lines = "https {; max_connections 2; }; timeouts {; idle 1h; }";
    let server = home.serve_corefile(&block("https://.", lines));
    let [first, mut second, _third] = [(); 3].map(|()| {
        let mut stream = dns::tcp(server.dns[0]);
        assert_eq!(post(&mut stream), ANSWER);
        stream
    });
    assert_is_closed_soon(first);
    assert_eq!(post(&mut second), ANSWER);
}

/// What dig and curl get from the listeners of TLS, HTTPS and plain HTTP, as rows that differ from
/// what is expected.
fn mismatches_of_real_clients(home: &Home, [tls, https, plain]: [SocketAddr; 3]) -> Vec<String> {
    let run = |command: &mut std::process::Command| {
        let output = command.current_dir(home.path()).output().expect("client");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    };
    let dig = |server: SocketAddr, mode: &str, question: &str| {
        let mut dig = dig_command();
        dig.args([format!("@{}", server.ip()), format!("-p{}", server.port())]);
        if !mode.contains("plain") {
            dig.args(["+tls-ca=ca.crt", &format!("+tls-hostname={HOST}")]);
        }
        run(dig
            .args([mode, "+short", "+timeout=30"])
            .args(question.split(' ')))
    };
    let mut rows = Vec::new();
    for (server, mode) in [(tls, "+tls"), (https, "+https"), (https, "+https-get")] {
        rows.push((mode.to_owned(), dig(server, mode, NAME), "192.0.2.10"));
        let count = dig(server, mode, "big.corp.example").lines().count();
        rows.push((mode.to_owned(), count.to_string(), "2000"));
    }
    home.write("query", packet(NAME));
    let get = format!("?dns={}", URL_SAFE_NO_PAD.encode(packet(NAME)));
    for (scheme, server, version, expected) in [
        ("https", https, "--http2", "200 2 max-age=300"),
        ("https", https, "--http1.1", "200 1.1 max-age=300"),
        ("http", plain, "--http1.1", "200 1.1 max-age=300"),
    ] {
        for (parameters, body) in [(get.as_str(), &[][..]), ("", &["--data-binary", "@query"])] {
            let (mut curl, port) = (command("curl"), server.port());
            curl.args(["-qs", "--cacert", "ca.crt", "-o", "reply", version]);
            curl.args(["-w", "%{http_code} %{http_version} %header{cache-control}"]);
            curl.args(["--resolve", &format!("{HOST}:{port}:{}", server.ip())]);
            let url = format!("{scheme}://{HOST}:{port}/dns-query{parameters}");
            rows.push((url.clone(), run(curl.args(body).arg(&url)), expected));
            let reply = std::fs::read(home.path().join("reply")).unwrap_or_default();
            let reply = Message::from_vec(&reply).map(|reply| describe(&reply));
            rows.push((url, reply.unwrap_or_default(), ANSWER));
        }
    }
    let wrong = rows
        .into_iter()
        .filter(|(_, seen, expected)| seen != expected);
    wrong.map(|row| format!("{row:?}")).collect()
}

/// If `BCSDNS_TEST_COREDNS` is the path of CoreDNS 1.13 or later, that must do the same.
#[test]
#[ignore = "needs dig and curl: run scripts/e2e"]
fn dig_and_curl_are_answered_as_by_coredns() {
    let (home, _) = home();
    let install = || {
        let ip = own_address();
        let blocks = [
            block(".:21053", &format!("bind {ip}")),
            block("tls://.:21853", &format!("bind {ip}; {TLS}")),
            block("https://.:21443", &format!("bind {ip}; {TLS}")),
            block("https://.:21080", &format!("bind {ip}")),
        ];
        home.write("Corefile", blocks.concat());
        [21853, 21443, 21080].map(|port| SocketAddr::new(ip, port))
    };
    let addresses = install();
    let ours = home.start(&["--conf", "Corefile"]).ready();
    assert_eq!(mismatches_of_real_clients(&home, addresses), [""; 0]);
    drop(ours);

    let path = std::env::var("BCSDNS_TEST_COREDNS").unwrap_or_default();
    if !path.is_empty() {
        let addresses = install();
        let _theirs = Process::spawn(command(&path).current_dir(home.path()));
        eventually(|| {
            addresses
                .iter()
                .try_for_each(|it| TcpStream::connect(it).map(drop))
        });
        assert_eq!(mismatches_of_real_clients(&home, addresses), [""; 0]);
    }
}
