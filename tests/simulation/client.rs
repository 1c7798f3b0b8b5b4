//! Asks a server over DNS and HTTP. These requests do not pass the switch, so no fault of the network
//! touches them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use hickory_server::proto::op::{Message, Query, ResponseCode};
use hickory_server::proto::rr::{Name, RecordType};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use crate::history::Seen;

pub const DNS_PORT: u16 = 53;
pub const HTTP_PORT: u16 = 9153;
/// When stub resolvers begin to give up.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const HTTP_TIMEOUT: Duration = Duration::from_secs(15);

/// The address of `name`, taken as a version.
pub async fn ask(server: Ipv4Addr, name: &str) -> Seen {
    let (mut query, mut reply) = (Message::query(), [0; 512]);
    let name = Name::from_ascii(format!("{name}.")).unwrap();
    query.add_query(Query::query(name, RecordType::A));
    let exchange = async {
        let socket = UdpSocket::bind("0.0.0.0:0").await?;
        socket.connect((server, DNS_PORT)).await?;
        socket.send(&query.to_vec().unwrap()).await?;
        socket.recv(&mut reply).await
    };
    let Ok(Ok(length)) = timeout(QUERY_TIMEOUT, exchange).await else {
        return Seen::Silent;
    };
    let reply = Message::from_vec(&reply[..length]).unwrap();
    assert_eq!(reply.queries, query.queries);
    let address = reply.answers.first().and_then(|it| it.data.ip_addr());
    match (address, reply.metadata.response_code) {
        (Some(IpAddr::V4(address)), _) => Seen::Version(address.to_bits()),
        (_, ResponseCode::ServFail) => Seen::Failed,
        _ => Seen::Denied,
    }
}

/// The body of a successful reply, which is null unless it is JSON.
pub async fn call(server: Ipv4Addr, method: &str, path: &str, body: &str) -> Option<Value> {
    let length = body.len();
    let request = format!("{method} {path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}");
    let mut reply = String::new();
    let exchange = async {
        let mut stream = TcpStream::connect((server, HTTP_PORT)).await?;
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut reply).await
    };
    timeout(HTTP_TIMEOUT, exchange).await.ok()?.ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    (head.starts_with("HTTP/1.0 2")).then(|| body.parse().unwrap_or_default())
}

pub async fn status(server: Ipv4Addr) -> Option<Value> {
    call(server, "GET", "/v1/status", "").await
}
