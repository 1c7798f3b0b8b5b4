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
        Self::with_corefile(
            home,
            &format!("{scheme}://.:{PORT} {{\nbind {{$ADDRESS}}\n{directives}\n}}\n"),
        )
    }

    /// The Corefile must bind `{$ADDRESS}`, and name no other port.
    pub fn with_corefile(home: &Home, text: &str) -> Self {
        let address = SocketAddr::from((own_address(), PORT));
        home.write("Corefile", text);
        let mut coredns = command("coredns");
        coredns
            .current_dir(home.path())
            .env("ADDRESS", address.ip().to_string());
        let mut process = Process::spawn(coredns.args(["-dns.port", &PORT.to_string()]));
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
