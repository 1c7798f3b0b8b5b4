//! The kernel responder, in network namespaces of the tests' own.

mod answers;
mod failing_open;
mod flags;
mod interfaces;

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

use hickory_server::proto::op::Message;

use crate::support::dns;
use crate::support::isolated::{Pod, shell, translate};
use crate::support::process::command;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::{endpoint, eventually, wait_for};

const SERVICES: [&str; 2] = ["10.96.0.10:53", "[fd00:96::10]:53"];
const BACKENDS: [&str; 2] = ["10.250.0.1:5353", "[fd00:250::1]:5353"];
/// The Service is another server, which gives every name this address.
const FROM_SERVICE: &str = "NOERROR 203.0.113.53";
const WEB: &str = "web.shop.svc.local.bcs.com";
const FROM_KERNEL: &str = "NOERROR 192.0.2.1";

/// A node with a translated Service address for each family.
struct Node {
    home: Home,
    _backends: [Upstream; 2],
}

impl Node {
    fn new() -> Self {
        let home = Home::new();
        home.write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
        let start = |family: usize| {
            let [service, backend] = [SERVICES, BACKENDS].map(|all| address(all[family]));
            let options = if backend.is_ipv6() { "nodad" } else { "" };
            shell(
                &home,
                &format!("ip address add {} dev lo {options}", backend.ip()),
            );
            translate(service.ip(), backend);
            let upstream = Upstream::start_at(backend);
            upstream.answer_with("203.0.113.53", 5);
            upstream
        };
        Self {
            _backends: [0, 1].map(start),
            home,
        }
    }

    /// A server that has only these capabilities, as in a container.
    fn command(&self, capabilities: &str, flags: &[&str]) -> Command {
        let mut limited = command("setpriv");
        limited.args([
            "--inh-caps=-all",
            &format!("--bounding-set=-all{capabilities}"),
        ]);
        limited.arg(env!("CARGO_BIN_EXE_bcsdns"));
        let mut command = self
            .home
            .prepare(limited, &[&["--zones", "zones"], flags].concat());
        command.env("BCSDNS_KERNEL_ADDRESS", "10.96.0.10,fd00:96::10");
        command.env("BCSDNS_KERNEL_INTERFACE", "cali*,veth*");
        command
    }

    fn start(&self, flags: &[&str]) -> Server {
        answering(&mut self.command(",+bpf,+net_admin", flags))
    }
}

fn answering(command: &mut Command) -> Server {
    let server = Server::spawn(command).ready();
    wait_for("answering", || server.status()["kernel"]["state"].clone());
    server
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// It is connected, so it takes only replies that seem to come from `service`.
fn socket(pod: &Pod, service: &str) -> UdpSocket {
    let own = if address(service).is_ipv6() {
        "[::]:0"
    } else {
        "0.0.0.0:0"
    };
    let socket = pod.run(|| UdpSocket::bind(own).unwrap());
    socket
        .set_read_timeout(Some(crate::support::PATIENCE))
        .unwrap();
    socket.connect(service).unwrap();
    socket
}

fn exchange(socket: &UdpSocket, name: &str) -> Message {
    socket
        .send(&dns::query(name, "A").to_vec().unwrap())
        .unwrap();
    dns::receive(socket)
}

fn ask(socket: &UdpSocket, name: &str) -> String {
    dns::describe(&exchange(socket, name))
}

/// The first reply that is not the Service's.
#[track_caller]
fn learned(socket: &UdpSocket, name: &str) -> Message {
    eventually(|| match exchange(socket, name) {
        reply if dns::describe(&reply) == FROM_SERVICE => Err(FROM_SERVICE),
        reply => Ok(reply),
    })
}

#[track_caller]
fn learn(socket: &UdpSocket, name: &str) -> String {
    dns::describe(&learned(socket, name))
}

fn queries(server: &Server, result: &str) -> f64 {
    server.metric("bcsdns_kernel_queries_total", &[result])
}

fn output_of(program: &str, arguments: &str) -> String {
    let output = command(program)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
