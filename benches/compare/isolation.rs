//! What isolation adds to the CPU that a query costs, when every namespace is hidden and each query
//! comes from one of a thousand pods.

use std::net::Ipv4Addr;

use serde_json::json;

use crate::load::{self, Case};
use crate::pair::{self, Load};
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::support::dns;
use crate::world::{self, NAMESPACES, SERVICES, Service, namespace};
use crate::{earlier, support};

const MAX_RATIO: f64 = 1.1;
const CLIENTS: u32 = 1000;
/// A namespace is visible to so many of those whose numbers follow its own.
const FRIENDS: u32 = 3;

fn address(client: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x7f40_0001 + client % CLIENTS)
}

fn cluster() -> StandIn {
    let api = StandIn::with(SERVICES);
    for number in 0..NAMESPACES {
        let friends = Vec::from_iter((1..=FRIENDS).map(|n| namespace(number + n))).join(",");
        let metadata =
            json!({"name": namespace(number), "annotations": {"bcsdns/visible-to": friends}});
        api.write(json!({"kind": "Namespace", "metadata": metadata}));
    }
    for client in 0..CLIENTS {
        let uid = format!("{client:08x}-0000-4000-8000-000000000000");
        api.write(json!({
            "kind": "Pod",
            "metadata": {"name": format!("client-7d9c6b8f54-{client:05x}"), "namespace": namespace(client), "uid": uid},
            "spec": {"nodeName": format!("node-{}", client / 30)},
            "status": {"phase": "Running", "podIP": address(client)},
        }));
    }
    api
}

/// Services from `first` on, each asked for by any of the pods that may see its namespace.
fn cases(first: u32, answers: Option<u8>) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(1);
    let case = |_| {
        let service = Service(first + random.u32(..SERVICES));
        let client = service.0 + random.u32(..=FRIENDS) + NAMESPACES * random.u32(..CLIENTS);
        Case {
            client: Some(address(client)),
            ..world::case(&service.domain(), "A", false, answers)
        }
    };
    (0..10 * SERVICES).map(case).collect()
}

pub fn compare() {
    let (api, program) = (cluster(), earlier::program());
    let start = || {
        let with = api.follower("--isolation --trusted-clients 127.0.0.1");
        let stranger = std::net::UdpSocket::bind((address(FRIENDS + 1), 0)).unwrap();
        stranger.set_read_timeout(Some(support::PATIENCE)).unwrap();
        let query = dns::query(&Service(0).domain(), "A").to_vec().unwrap();
        support::wait_for("NXDOMAIN", || {
            stranger.send_to(&query, with.address).unwrap();
            dns::describe(&dns::receive(&stranger))
        });
        let without = match &program {
            Some(program) => Server::earlier_bcsdns(program, &api.flags()),
            None => Server::bcsdns(&api.flags()),
        };
        [with, without]
    };
    let loads = [
        Load("Hits", load::udp, cases(0, Some(3))),
        Load("Denials", load::udp, cases(SERVICES, None)),
    ];
    let other = program.as_ref().map_or("without", |_| "earlier");
    pair::compare(["with isolation", other], start, &loads, MAX_RATIO);
}
