//! Starts each server, with one worker on one core.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::figures::Samples;
use crate::load;
use crate::machine::{self, CORES};
use crate::support::dns::{self, Transport};
use crate::support::eventually;
use crate::support::kube::own_address;
use crate::support::process::{Process, command};
use crate::support::server::Home;
use crate::world::{self, Service};

const RESTARTS: usize = 7;
const PORT: u16 = 22053;
const HTTP_PORT: u16 = 22153;

pub struct Server {
    pub name: String,
    pub address: SocketAddr,
    pub process: Process,
    command: Command,
    cores: Vec<usize>,
    _home: Home,
}

/// The first line that the program prints about its version.
fn version(program: &str, flag: &str) -> String {
    let output = command(program).arg(flag).output().expect(program);
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let number = text
        .split([' ', '-', '\n'])
        .find(|word| word.starts_with(char::is_numeric));
    number.unwrap().into()
}

/// The name and path of the CoreDNS to compare with. Package managers have only old ones.
pub fn current_coredns() -> (String, String) {
    let advice = "set BCSDNS_BENCH_COREDNS to the path of CoreDNS 1.13 or later";
    let path = std::path::absolute(std::env::var("BCSDNS_BENCH_COREDNS").expect(advice)).unwrap();
    let path = path.to_str().unwrap();
    let number = version(path, "-version");
    let parts = Vec::from_iter(number.split('.').map_while(|part| part.parse::<u32>().ok()));
    assert!(parts >= vec![1, 13], "{path} is {number}; {advice}");
    (format!("CoreDNS {number}"), path.into())
}

impl Server {
    /// `prepare` writes the server's files, and returns its arguments.
    fn start(
        name: String,
        program: &str,
        cores: &[usize],
        prepare: impl FnOnce(&Home, SocketAddr) -> String,
    ) -> Self {
        let (home, address) = (Home::new(), (own_address(), PORT).into());
        let mut command = command(program);
        command
            .current_dir(home.path())
            .args(prepare(&home, address).split_whitespace());
        Self {
            process: machine::on(cores, || Process::spawn(&mut command)),
            name,
            address,
            command,
            cores: cores.into(),
            _home: home,
        }
    }

    /// With its defaults, so with raft and metrics.
    pub fn bcsdns(flags: &str) -> Self {
        Self::bcsdns_on(&[CORES.server], flags)
    }

    pub fn bcsdns_on(cores: &[usize], flags: &str) -> Self {
        Self::bcsdns_from("bcsdns", env!("CARGO_BIN_EXE_bcsdns"), cores, flags)
    }

    /// Another build of bcsdns, started as [`Self::bcsdns`] is.
    pub fn earlier_bcsdns(program: &str, flags: &str) -> Self {
        Self::bcsdns_from("earlier bcsdns", program, &[CORES.server], flags)
    }

    fn bcsdns_from(name: &str, program: &str, cores: &[usize], flags: &str) -> Self {
        Self::start(name.into(), program, cores, |_, address| {
            format!(
                "serve --listen {address} --http {}:{HTTP_PORT} {flags}",
                address.ip()
            )
        })
    }

    /// With `directives` added to those for the cluster's names and for metrics.
    pub fn coredns(cores: &[usize], kubeconfig: &str, directives: &str) -> Self {
        let (name, program) = current_coredns();
        Self::start(name, &program, cores, |home, address| {
            let (ip, port) = (address.ip(), address.port());
            let text = format!(
                ".:{port} {{\nbind {ip}\nprometheus {ip}:{HTTP_PORT}\nloadbalance\n{directives}\n\
                 kubernetes cluster.local {{\nkubeconfig {kubeconfig} c\npods insecure\nttl 3600\n}}\n}}\n"
            );
            home.write("Corefile", text);
            String::new()
        })
    }

    /// With its defaults, which keep no statistics.
    pub fn knot(core: usize, origin: &str, zone: &str) -> Self {
        let name = format!("Knot DNS {}", version("knotd", "--version"));
        Self::start(name, "knotd", &[core], |home, address| {
            let (path, ip) = (home.path().display(), address.ip());
            let config = format!(
                "server:\n  listen: {ip}@{PORT}\n  rundir: {path}\n  udp-workers: 1\n  \
                   tcp-workers: 1\n  background-workers: 1\n\
                 database:\n  storage: {path}\n\
                 zone:\n  - domain: {origin}\n    file: {path}/zone\n"
            );
            home.write("zone", zone);
            home.write("knot.conf", config);
            "-c knot.conf".into()
        })
    }

    /// For outside names, on the load's core.
    pub fn upstream() -> Self {
        let upstream = Self::knot(CORES.load, "example.org", world::OUTSIDE_ZONE);
        load::await_address(
            upstream.address,
            "a.example.org",
            [192, 0, 2, 1].into(),
            Duration::from_millis(10),
        );
        upstream
    }

    /// Without its limit on the rate of replies, and like the others without NS records in answers.
    pub fn nsd(zone: &str) -> Self {
        let name = format!("NSD {}", version("nsd", "-v"));
        Self::start(name, "nsd", &[CORES.server], |home, address| {
            let (path, ip) = (home.path().display(), address.ip());
            let config = format!(
                "server:\n ip-address: {ip}@{PORT}\n server-count: 1\n username: \"\"\n database: \"\"\n \
                 zonesdir: {path}\n pidfile: {path}/pid\n zonelistfile: {path}/list\n xfrdir: {path}\n \
                 xfrdfile: {path}/xfrd\n rrl-ratelimit: 0\n minimal-responses: yes\n\
                 remote-control:\n control-enable: no\nzone:\n name: cluster.local\n zonefile: zone\n"
            );
            home.write("zone", zone);
            home.write("nsd.conf", config);
            "-d -c nsd.conf".into()
        })
    }

    fn await_service(&self, service: Service, pause: Duration) {
        load::await_address(
            self.address,
            &service.domain(),
            service.addresses()[0],
            pause,
        );
    }

    /// Waits for the server to load, and checks its addresses for every service.
    pub fn verified(self, services: u32) -> Self {
        self.await_service(Service(services - 1), Duration::from_millis(50));
        let socket = dns::udp(self.address);
        for service in (0..services).map(Service) {
            socket
                .send(&dns::query(&service.domain(), "A").to_vec().unwrap())
                .unwrap();
            let expected = dns::outcome(
                "NOERROR",
                service.addresses().map(|ip| ip.to_string()).into(),
            );
            assert_eq!(
                dns::describe(&dns::receive(&socket)),
                expected,
                "{}",
                self.name
            );
        }
        assert_eq!(
            dns::ask(self.address, Transport::Tcp, "absent.cluster.local", "A"),
            "NXDOMAIN"
        );
        self
    }

    /// The times in ms from a start after `kill -9` until it answers for a service, and until the HTTP
    /// listener does, which bcsdns's does once everything is loaded.
    pub fn restarts(&mut self) -> [Samples; 2] {
        let mut times = [Samples::default(), Samples::default()];
        for round in 0..RESTARTS {
            self.process.signal(Signal::SIGKILL);
            self.process.wait();
            let started = Instant::now();
            let mut note =
                |which: usize| times[which].0.push(started.elapsed().as_secs_f64() * 1e3);
            self.process = machine::on(&self.cores, || Process::spawn(&mut self.command));
            machine::on(&[CORES.load], || {
                self.await_service(Service(1009 * round as u32), Duration::from_millis(1));
                note(0);
                eventually(|| crate::support::http(self.http(), "GET", "/health", ""));
                note(1);
            });
        }
        times
    }

    /// Runs `load` on the other core. Returns the µs of CPU for each reply, and the replies a second.
    pub fn cost(&self, load: impl FnOnce(SocketAddr) -> usize + Send) -> (f64, f64) {
        let (before, started) = (machine::cpu_time(&self.process), Instant::now());
        let replies = machine::on(&[CORES.load], || load(self.address)) as f64;
        let micros = (machine::cpu_time(&self.process) - before).as_secs_f64() * 1e6;
        (micros / replies, replies / started.elapsed().as_secs_f64())
    }

    pub fn http(&self) -> SocketAddr {
        (self.address.ip(), HTTP_PORT).into()
    }

    pub fn get(&self, path: &str) -> String {
        crate::support::http(self.http(), "GET", path, "")
            .unwrap()
            .1
    }

    /// The sum of the series of this name.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics");
        let series = text.lines().filter_map(|line| line.strip_prefix(name));
        let values = series.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).expect(name)
    }

    /// A number in bcsdns's status.
    pub fn status(&self, key: &str) -> u64 {
        self.get("/v1/status").parse::<serde_json::Value>().unwrap()[key]
            .as_u64()
            .unwrap()
    }

    /// How many lists of Services or slices bcsdns has made, resyncs aside.
    pub fn lists(&self) -> usize {
        let output = self.process.output();
        let of_ours =
            |line: &&str| line.contains("=services ") || line.contains("=endpointslices ");
        output
            .lines()
            .filter(|line| line.contains(" listed "))
            .filter(of_ours)
            .count()
    }
}

impl Drop for Server {
    /// NSD's children outlive a kill.
    fn drop(&mut self) {
        if self.process.exited().is_none() {
            self.process.signal(Signal::SIGTERM);
            self.process.wait();
        }
    }
}
