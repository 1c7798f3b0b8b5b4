//! Changes to the API server and queries to the replicas, for as long as a test runs.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use hickory_server::proto::op::ResponseCode;

use super::history::{Name, Observation, Run, Seen};
use crate::support::{dns, kube};

pub const STEADY_NAMES: u32 = 3;
/// How many rounds of changes a passing name lives for.
const LIFE: u32 = 8;
const CHANGE_PACE: Duration = Duration::from_millis(60);
const QUERY_PACE: Duration = Duration::from_millis(4);
/// A stopped or killed process gives no reply, and that is no observation.
const QUERY_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Target {
    pub run: Run,
    pub dns: SocketAddr,
    pub http: SocketAddr,
}

#[derive(Default)]
pub struct Traffic {
    /// The last round that the API server has taken. `Steady(0)` has it as its version.
    pub round: AtomicU32,
    pub stop_changes: AtomicBool,
    pub stop_queries: AtomicBool,
    pub replicas: Mutex<BTreeMap<&'static str, Target>>,
}

pub fn label(name: Name) -> String {
    match name {
        Name::Steady(n) => format!("steady-{n}"),
        Name::Passing(n) => format!("passing-{n}"),
    }
}

pub fn ask(server: SocketAddr, name: Name) -> Option<Seen> {
    ask_for(server, &format!("{}.shop.svc.local.bcs.com", label(name)))
}

pub fn ask_for(server: SocketAddr, name: &str) -> Option<Seen> {
    let reply = dns::try_ask(server, name, QUERY_TIMEOUT)?;
    let address = reply.answers.first().and_then(|r| r.data.ip_addr());
    Some(match (address, reply.metadata.response_code) {
        (Some(IpAddr::V4(address)), _) => Seen::Version(address.to_bits()),
        (_, ResponseCode::ServFail) => Seen::Failed,
        _ => Seen::Denied,
    })
}

impl Traffic {
    /// Each write is repeated until it is known to be done, so no two can change places.
    pub fn change_once(&self, api: SocketAddr) {
        let round = self.round.load(SeqCst) + 1;
        let address = Ipv4Addr::from(round).to_string();
        let steady =
            (0..STEADY_NAMES).filter(|n| round == 1 || *n == 0 || round % STEADY_NAMES == *n);
        let puts = steady.map(Name::Steady).chain([Name::Passing(round)]);
        let puts = puts.map(|name| (name, Some(address.as_str())));
        let gone = round.checked_sub(LIFE).map(|n| (Name::Passing(n), None));
        for (name, address) in puts.chain(gone) {
            while !kube::write_endpoint(api, &label(name), address) {
                if self.stop_queries.load(SeqCst) {
                    return;
                }
                std::thread::sleep(CHANGE_PACE);
            }
        }
        self.round.store(round, SeqCst);
    }

    pub fn change(&self, api: SocketAddr) {
        while !self.stop_changes.load(SeqCst) {
            self.change_once(api);
            std::thread::sleep(CHANGE_PACE);
        }
    }

    pub fn observe(&self, replica: &str) -> Vec<Observation> {
        let mut history = Vec::new();
        while !self.stop_queries.load(SeqCst) {
            let recent = self
                .round
                .load(SeqCst)
                .saturating_sub(fastrand::u32(..3 * LIFE));
            let name = match fastrand::bool() {
                true => Name::Steady(fastrand::u32(..STEADY_NAMES)),
                false => Name::Passing(recent),
            };
            let target = self.replicas.lock().unwrap().get(replica).copied();
            history.extend(target.and_then(|at| Some((at.run, name, ask(at.dns, name)?))));
            std::thread::sleep(QUERY_PACE);
        }
        history
    }
}
