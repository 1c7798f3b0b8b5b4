//! Starts each server with the same names, and reads its CPU time.

use std::fmt::Write;
use std::fs;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use hickory_server::proto::op::Message;
use nix::unistd::{SysconfVar, sysconf};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::{Result, Service, ZONE};

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    pub name: String,
    pub address: SocketAddr,
    process: Child,
    _directory: TempDir,
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Server {
    /// As in production: the names come through raft, and metrics are on.
    pub fn bcsdns(services: &[Service], core: usize) -> Result<Self> {
        let (directory, address) = (tempdir()?, free_address()?);
        let mut manifest = String::new();
        for service in services {
            let metadata = json!({"name": service.name, "namespace": service.namespace});
            let eps = service.addresses.map(|ip| json!({"containerIP": ip}));
            let object = json!({"kind": "BcsEndpoint", "metadata": metadata, "spec": {"eps": eps}});
            writeln!(manifest, "{object}")?;
        }
        fs::write(directory.path().join("services.json"), manifest)?;
        let flags = format!(
            "serve --zones . --listen {address} --http 127.0.0.1:0 --workers 1 --log-level warn"
        );
        let program = env!("CARGO_BIN_EXE_bcsdns");
        Self::start(program, &flags, directory, address, core)
    }

    /// With its defaults, which keep no statistics.
    pub fn knot(services: &[Service], core: usize) -> Result<Self> {
        let (directory, address) = (tempdir()?, free_address()?);
        let mut zone = "$TTL 5\n@ SOA ns.dns hostmaster 1 7200 1800 86400 5\n".to_owned();
        zone += "@ NS ns.dns\nns.dns A 127.0.0.1\n";
        for service in services {
            for address in service.addresses {
                writeln!(zone, "{} A {address}", service.domain())?;
            }
        }
        let (path, port) = (directory.path().display(), address.port());
        let config = format!(
            "server:\n  listen: 127.0.0.1@{port}\n  rundir: {path}\n  udp-workers: 1\n  \
               tcp-workers: 1\n  background-workers: 1\n\
             log:\n  - target: stderr\n    any: warning\n\
             database:\n  storage: {path}\n\
             zone:\n  - domain: {ZONE}\n    file: {path}/zone\n"
        );
        fs::write(directory.path().join("zone"), zone)?;
        fs::write(directory.path().join("knot.conf"), config)?;
        Self::start("knotd", "-c knot.conf", directory, address, core)
    }

    fn start(
        program: &str,
        flags: &str,
        directory: TempDir,
        address: SocketAddr,
        core: usize,
    ) -> Result<Self> {
        let version = Command::new(program).arg("--version").output();
        let version = version.map_err(|error| format!("{program}: {error}; use benches/run"))?;
        let mut command = Command::new("taskset");
        command.args(["-c", &core.to_string(), program]);
        command.args(flags.split(' ')).current_dir(&directory);
        Ok(Self {
            name: String::from_utf8(version.stdout)?.trim().into(),
            address,
            process: command.spawn()?,
            _directory: directory,
        })
    }

    /// Waits for the server to load, and checks its answer for every name.
    pub fn verify(&self, services: &[Service]) -> Result<()> {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(self.address)?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let is_right = |service: &Service| -> Result<bool> {
            let mut reply = [0; 512];
            socket.send(&service.query()?)?;
            let length = socket.recv(&mut reply)?;
            let answers = Message::from_vec(&reply[..length])?.answers;
            let mut addresses: Vec<_> = answers.iter().filter_map(|r| r.data.ip_addr()).collect();
            addresses.sort_unstable();
            Ok(addresses == service.addresses.map(IpAddr::V4))
        };
        let deadline = Instant::now() + START_TIMEOUT;
        while !is_right(&services[0]).unwrap_or(false) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        for service in services {
            if !is_right(service)? {
                return Err(format!("{} is wrong about {}", self.name, service.domain()).into());
            }
        }
        Ok(())
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let (_, fields) = stat.rsplit_once(") ").ok_or("unreadable /proc/PID/stat")?;
        let mut ticks = 0;
        for field in fields.split(' ').skip(11).take(2) {
            ticks += field.parse::<u32>()?;
        }
        let per_second = sysconf(SysconfVar::CLK_TCK)?.ok_or("no clock tick")?;
        Ok(Duration::from_secs(ticks.into()) / u32::try_from(per_second)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
