//! What differs from client to client. Each client here is an address on loopback.

mod isolation;
mod rate_limit;
mod top;

use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};

use hickory_server::proto::op::{Edns, Message};
use hickory_server::proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use socket2::{Domain, Socket, Type};

use crate::support::PATIENCE;
use crate::support::dns::{self, Transport};
use crate::support::server::Server;

fn socket_at(client: &str, server: SocketAddr, kind: Type) -> Socket {
    let (own, socket) = (
        client.parse::<IpAddr>().unwrap(),
        Socket::new(Domain::IPV4, kind, None).unwrap(),
    );
    socket.bind(&SocketAddr::new(own, 0).into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&server.into()).unwrap();
    socket
}

fn udp_at(client: &str, server: &Server) -> UdpSocket {
    socket_at(client, server.dns[0], Type::DGRAM).into()
}

fn packet(name: &str) -> Vec<u8> {
    let mut query = dns::query(name, "A");
    query.edns = Some(Edns::new());
    query.to_vec().unwrap()
}

/// The outcome, and after a semicolon the extended error's code.
fn describe(reply: &Message) -> String {
    match reply
        .edns
        .as_ref()
        .and_then(|edns| edns.option(EdnsCode::from(15)))
    {
        Some(EdnsOption::Unknown(_, data)) => format!("{}; {}", dns::describe(reply), data[1]),
        _ => dns::describe(reply),
    }
}

fn ask_over(transport: Transport, server: &Server, client: &str, name: &str) -> String {
    describe(&match transport {
        Transport::Udp => {
            let socket = udp_at(client, server);
            socket.send(&packet(name)).unwrap();
            dns::receive(&socket)
        }
        Transport::Tcp => {
            let mut stream = TcpStream::from(socket_at(client, server.dns[0], Type::STREAM));
            stream.write_all(&dns::frame(&packet(name))).unwrap();
            dns::read_framed(&mut stream)
        }
    })
}

fn ask(server: &Server, client: &str, name: &str) -> String {
    ask_over(Transport::Udp, server, client, name)
}
