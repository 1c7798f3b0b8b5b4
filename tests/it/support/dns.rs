//! Two DNS clients that describe a reply alike: a built-in one, and dig.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_server::proto::op::{Message, Query, ResponseCode};
use hickory_server::proto::rr::{Name, RData};

use super::PATIENCE;
use super::process::command;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub const TRANSPORTS: [Transport; 2] = [Transport::Udp, Transport::Tcp];

pub fn query(name: &str, qtype: &str) -> Message {
    let name = Name::from_ascii(format!("{name}.")).unwrap();
    let mut message = Message::query();
    message.add_query(Query::query(name, qtype.parse().unwrap()));
    message
}

/// Connected, so it takes replies only from the address that it asked.
pub fn udp(server: SocketAddr) -> UdpSocket {
    let own: IpAddr = match server {
        SocketAddr::V4(_) if !server.ip().is_loopback() => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    let socket = UdpSocket::bind((own, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(server).unwrap();
    socket
}

pub fn receive(socket: &UdpSocket) -> Message {
    let mut reply = [0; 4096];
    let length = socket.recv(&mut reply).unwrap();
    Message::from_vec(&reply[..length]).unwrap()
}

/// The reply to an A query over UDP, if one comes in time.
pub fn try_ask(server: SocketAddr, name: &str, timeout: Duration) -> Option<Message> {
    let (socket, query, mut reply) = (udp(server), query(name, "A"), [0; 512]);
    socket.set_read_timeout(Some(timeout)).unwrap();
    socket.send(&query.to_vec().unwrap()).ok()?;
    let length = socket.recv(&mut reply).ok()?;
    let reply = Message::from_vec(&reply[..length]).unwrap();
    // A stopped process answers late, perhaps to a port that is now another query's.
    (reply.metadata.id == query.metadata.id && reply.queries == query.queries).then_some(reply)
}

pub fn tcp(server: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn frame(packet: &[u8]) -> Vec<u8> {
    [&(packet.len() as u16).to_be_bytes(), packet].concat()
}

pub fn read_framed(stream: &mut TcpStream) -> Message {
    let mut length = [0; 2];
    stream.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply).unwrap();
    Message::from_vec(&reply).unwrap()
}

pub fn exchange(server: SocketAddr, transport: Transport, packet: &[u8]) -> Message {
    let reply = match transport {
        Transport::Udp => {
            let socket = udp(server);
            socket.send(packet).unwrap();
            receive(&socket)
        }
        Transport::Tcp => {
            let mut stream = tcp(server);
            stream.write_all(&frame(packet)).unwrap();
            read_framed(&mut stream)
        }
    };
    assert_eq!(reply.metadata.id.to_be_bytes(), packet[..2]);
    reply
}

/// The response code, then the answers' data, sorted. SRV data is its port and target.
pub fn outcome(rcode: &str, mut data: Vec<String>) -> String {
    data.sort();
    format!("{rcode} {}", data.join(" | ")).trim().into()
}

pub fn describe(reply: &Message) -> String {
    let data = reply.answers.iter().map(|record| match &record.data {
        RData::SRV(srv) => format!("{} {}", srv.port, srv.target),
        RData::TXT(text) => format!("\"{text}\""),
        other => other.to_string(),
    });
    let rcode = match u16::from(reply.metadata.response_code) {
        // TSIG has another name for this number.
        16 => ResponseCode::BADVERS,
        _ => reply.metadata.response_code,
    };
    outcome(&format!("{rcode:?}").to_uppercase(), data.collect())
}

pub fn send(server: SocketAddr, transport: Transport, message: &Message) -> Message {
    exchange(server, transport, &message.to_vec().unwrap())
}

pub fn ask(server: SocketAddr, transport: Transport, name: &str, qtype: &str) -> String {
    describe(&send(server, transport, &query(name, qtype)))
}

/// Each row is a name, a type, `=>` and the outcome, which UDP and TCP must both give.
#[track_caller]
pub fn check(server: SocketAddr, table: &str) {
    for row in table.lines() {
        let (question, expected) = row.split_once("=>").unwrap();
        let (name, qtype) = question.trim().split_once(' ').unwrap();
        for transport in TRANSPORTS {
            assert_eq!(
                ask(server, transport, name, qtype.trim()),
                expected.trim(),
                "{row}"
            );
        }
    }
}

/// dig sets `SO_REUSEPORT`, so the kernel may give it the server's own port. On the server's address too, it would then
/// take its query for the reply: about one time in 30,000.
pub fn dig_command() -> std::process::Command {
    let mut dig = command("dig");
    dig.args(["-r", "-b", "127.255.0.1"]);
    dig
}

pub fn dig(server: SocketAddr, transport: Transport, name: &str, qtype: &str) -> String {
    let (address, port) = (format!("@{}", server.ip()), server.port().to_string());
    let mut dig = dig_command();
    dig.args([&address, "-p", &port, "-q", name, "-t", qtype]);
    dig.args(["+noall", "+comments", "+answer", "+timeout=30", "+tries=1"]);
    dig.args(matches!(transport, Transport::Tcp).then_some("+tcp"));
    let text = String::from_utf8(dig.output().expect("dig").stdout).unwrap();
    assert!(
        !text.contains("malformed") && !text.contains("extra bytes"),
        "{text}"
    );

    let rcode = text
        .split_once("status: ")
        .expect(&text)
        .1
        .split(',')
        .next();
    let records = text
        .lines()
        .filter(|l| !l.is_empty() && !l.starts_with(';'));
    let data = records.map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        words[if words[3] == "SRV" { 6 } else { 4 }..].join(" ")
    });
    outcome(rcode.unwrap(), data.collect())
}
