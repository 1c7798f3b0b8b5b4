//! The directive `timeouts`, on TCP, TLS and HTTPS.

use super::*;

/// A server with a listener of each scheme, whose timeouts are an hour but for this one.
fn impatient(home: &Home, option: &str) -> Server {
    let timeouts = format!("timeouts {{; read 1h; write 1h; idle 1h; {option}; }}");
    home.serve_corefile(
        &[
            block(".", &timeouts),
            block("tls://.:0", &format!("bind 127.0.0.2; {TLS}; {timeouts}")),
            block("https://.:0", &format!("bind 127.0.0.3; {timeouts}")),
        ]
        .concat(),
    )
}

#[test]
fn read_ends_a_connection_without_a_first_query_and_spares_an_idle_one() {
    let (home, _) = home();
    let server = impatient(&home, "read 2");
    let (mut plain, mut https) = (dns::tcp(server.dns[0]), dns::tcp(server.dns[2]));
    assert_answers(&mut plain);
    assert_eq!(post(&mut https), ANSWER);
    let mut bodiless = dns::tcp(server.dns[2]);
    write!(
        bodiless,
        "POST /dns-query HTTP/1.1\r\nContent-Length: 9\r\n\r\n"
    )
    .unwrap();
    let silent = Vec::from_iter(server.dns.iter().copied().map(dns::tcp));
    (silent.into_iter().chain([bodiless])).for_each(assert_is_closed_soon);
    assert_answers(&mut plain);
    assert_eq!(post(&mut https), ANSWER);
}

#[test]
fn idle_ends_a_connection_after_its_last_reply() {
    let (home, authority) = home();
    let server = impatient(&home, "idle 1s");
    let (mut plain, mut https) = (dns::tcp(server.dns[0]), dns::tcp(server.dns[2]));
    let mut encrypted = authority.connect(server.dns[1], None);
    assert_answers(&mut plain);
    assert_answers(&mut encrypted);
    assert_eq!(post(&mut https), ANSWER);
    assert_is_closed_soon(plain);
    assert_is_closed_soon(encrypted);
    assert_is_closed_soon(https);
}

#[test]
fn write_ends_a_connection_whose_client_does_not_read() {
    let (home, authority) = home();
    let (server, big) = (impatient(&home, "write 1s"), packet("big.corp.example"));
    let get = format!(
        "GET /dns-query?dns={} HTTP/1.1\r\n\r\n",
        URL_SAFE_NO_PAD.encode(&big)
    );
    let clients: [(Box<dyn Write>, _); 3] = [
        (Box::new(dns::tcp(server.dns[0])), dns::frame(&big)),
        (
            Box::new(authority.connect(server.dns[1], None)),
            dns::frame(&big),
        ),
        (Box::new(dns::tcp(server.dns[2])), get.into_bytes()),
    ];
    for (mut stream, request) in clients {
        eventually(|| stream.write_all(&request).err().ok_or("still open"));
    }
}

#[test]
fn maxtcpqueries_ends_a_connection_after_that_many_replies() {
    fn replies(mut stream: impl Read + Write) -> usize {
        (stream.write_all(&dns::frame(&packet(NAME)).repeat(500))).unwrap();
        std::iter::from_fn(|| receive(&mut stream).ok()).count()
    }
    let (home, authority) = home();
    let server = impatient(&home, "maxtcpqueries 3");
    assert_eq!(replies(dns::tcp(server.dns[0])), 3);
    assert_eq!(replies(authority.connect(server.dns[1], None)), 3);
}
