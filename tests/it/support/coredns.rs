//! A real CoreDNS, to compare with and to forward to.

use std::net::{SocketAddr, TcpStream};

use super::eventually;
use super::kube::own_address;
use super::process::{Process, command};
use super::server::Home;

const PORT: u16 = 21053;

pub struct CoreDns {
    pub address: SocketAddr,
    _process: Process,
}

impl CoreDns {
    /// One server block for the root, with `scheme` such as `dns`, which runs in `home`.
    pub fn start(home: &Home, scheme: &str, directives: &str) -> Self {
        let address = SocketAddr::from((own_address(), PORT));
        let text = format!(
            "{scheme}://.:{PORT} {{\nbind {}\n{directives}\n}}\n",
            address.ip()
        );
        home.write("Corefile", text);
        let mut process = Process::spawn(command("coredns").current_dir(home.path()));
        eventually(|| {
            assert_eq!(process.exited(), None, "CoreDNS did not start");
            TcpStream::connect(address)
        });
        Self {
            address,
            _process: process,
        }
    }
}
