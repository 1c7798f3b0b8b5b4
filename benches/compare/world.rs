//! The services that every server is given, and the questions that are asked about them.

use std::net::Ipv4Addr;

use hickory_server::proto::op::{Edns, ResponseCode};
use serde_json::{Value, json};

use crate::load::Case;
use crate::support::dns::query;

pub const SERVICES: u32 = 10_000;
pub const NAMESPACES: u32 = 100;
const ABSENT_NAMES: u32 = 200_000;
/// Every name under `example.org`, except under `absent`, has an address of each family.
pub const OUTSIDE_ZONE: &str = "$TTL 3600\n@ SOA ns me 1 2 3 4 3600\n@ NS ns\n* A 192.0.2.1\n* AAAA 2001:db8::1\nabsent TXT x\n";

/// A headless Service with three endpoints, by its number.
#[derive(Clone, Copy)]
pub struct Service(pub u32);

pub fn namespace(number: u32) -> String {
    format!("team-{}", number % NAMESPACES)
}

impl Service {
    pub fn name(self) -> String {
        format!("service-{}", self.0)
    }

    pub fn domain(self) -> String {
        format!("{}.{}.svc.cluster.local", self.name(), namespace(self.0))
    }

    pub fn addresses(self) -> [Ipv4Addr; 3] {
        [1, 2, 3].map(|n| Ipv4Addr::from(0x0a80_0000 + self.0 * 4 + n))
    }

    fn object(self, api_version: &str, kind: &str, mut rest: Value) -> Value {
        let labels = json!({"app": self.name(), "service.kubernetes.io/headless": ""});
        rest["metadata"] =
            json!({"name": self.name(), "namespace": namespace(self.0), "labels": labels});
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        rest
    }

    pub fn service(self) -> Value {
        let ports = json!([{"name": "http", "port": 80, "protocol": "TCP", "targetPort": 8080}]);
        let spec = json!({"clusterIP": "None", "selector": {"app": self.name()}, "ports": ports});
        self.object("v1", "Service", json!({"spec": spec}))
    }

    fn pod(self, address: Ipv4Addr) -> Value {
        let name = format!(
            "{}-7d9c6b8f54-{:05x}",
            self.name(),
            address.to_bits() & 0xfffff
        );
        let uid = format!("{:08x}-0000-4000-8000-000000000000", address.to_bits());
        json!({"kind": "Pod", "namespace": namespace(self.0), "name": name, "uid": uid})
    }

    /// As the controller writes one.
    pub fn slice(self, number: u32, addresses: &[Ipv4Addr]) -> Value {
        let endpoint = |&address: &Ipv4Addr| {
            let conditions = json!({"ready": true, "serving": true, "terminating": false});
            json!({"addresses": [address], "conditions": conditions, "nodeName": "node-1", "targetRef": self.pod(address)})
        };
        let endpoints = Vec::from_iter(addresses.iter().map(endpoint));
        let ports = json!([{"name": "http", "port": 8080, "protocol": "TCP"}]);
        let rest = json!({"addressType": "IPv4", "endpoints": endpoints, "ports": ports});
        let mut slice = self.object("discovery.k8s.io/v1", "EndpointSlice", rest);
        slice["metadata"]["name"] = format!("{}-{number:05}", self.name()).into();
        slice["metadata"]["labels"]["kubernetes.io/service-name"] = self.name().into();
        slice
    }

    fn bcs_object(self, kind: &str, mut inner: Value) -> Value {
        let metadata = json!({"name": self.name(), "namespace": namespace(self.0)});
        inner["metadata"] = metadata.clone();
        inner["metadata"]["labels"] = json!({"app": self.name()});
        json!({"apiVersion": "bkbcs.tencent.com/v2", "kind": kind, "metadata": metadata, "spec": inner})
    }

    pub fn bcs_service(self) -> Value {
        let ports = json!([{"name": "http", "protocol": "TCP", "servicePort": 80}]);
        self.bcs_object(
            "BcsService",
            json!({"spec": {"type": "None", "ports": ports}}),
        )
    }

    pub fn bcs_endpoint(self, addresses: &[Ipv4Addr]) -> Value {
        let instance = |(number, address): (usize, _)| {
            let target = json!({"kind": "taskgroup", "name": format!("{}-{number}", self.name())});
            let ports = json!([{"name": "http", "protocol": "TCP", "containerPort": 8080}]);
            json!({"networkMode": "USER", "nodeIP": "192.0.2.1", "containerIP": address, "targetRef": target, "ports": ports})
        };
        let instances = Vec::from_iter(addresses.iter().enumerate().map(instance));
        self.bcs_object("BcsEndpoint", json!({"eps": instances}))
    }
}

pub fn cluster_zone() -> String {
    let records = |each: Service| {
        each.addresses()
            .map(|ip| format!("{}. A {ip}\n", each.domain()))
    };
    let records: String = (0..SERVICES).map(Service).flat_map(records).collect();
    format!(
        "$TTL 5\n@ SOA ns.dns hostmaster 1 7200 1800 86400 5\n@ NS ns.dns\nns.dns A 127.0.0.1\n{records}"
    )
}

/// If `answers` is `None`, the query must get NXDOMAIN.
pub fn case(name: &str, qtype: &str, edns: bool, answers: Option<u8>) -> Case {
    let mut message = query(name, qtype);
    message.metadata.recursion_desired = true;
    if edns {
        message.edns.insert(Edns::new()).set_max_payload(1232);
    }
    Case {
        packet: message.to_vec().unwrap(),
        rcode: answers.map_or(ResponseCode::NXDomain, |_| ResponseCode::NoError),
        answers: answers.unwrap_or(0),
        renew: None,
        client: None,
    }
}

pub fn shuffled(numbers: std::ops::Range<u32>) -> impl Iterator<Item = Service> {
    let mut all = Vec::from_iter(numbers);
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    all.into_iter().map(Service)
}

pub fn hits(services: u32) -> Vec<Case> {
    shuffled(0..services)
        .map(|each| case(&each.domain(), "A", false, Some(3)))
        .collect()
}

pub fn denials() -> Vec<Case> {
    let absent = shuffled(1_000_000..1_000_000 + ABSENT_NAMES);
    absent
        .map(|each| case(&each.domain(), "A", false, None))
        .collect()
}

/// What glibc sends with `ndots:5`: A and AAAA for each name along the search list. Half the
/// lookups are for a service in the pod's namespace, a quarter for one in another, and a quarter for
/// one of 250 outside names.
pub fn pod_mix() -> Vec<Case> {
    let mut cases = Vec::new();
    for (turn, service) in (0..).zip(shuffled(0..SERVICES)) {
        let own = format!("{}.svc.cluster.local", namespace(service.0 + 1));
        let outside = format!("host-{}.example.org", turn % 1000);
        let (misses, name, counts) = match turn % 4 {
            0 | 1 => (vec![], service.domain(), [3, 0]),
            2 => (
                vec![service.domain().replace("svc.cluster.local", &own)],
                service.domain(),
                [3, 0],
            ),
            _ => {
                let search = [&own, "svc.cluster.local", "cluster.local"];
                (
                    search.map(|suffix| format!("{outside}.{suffix}")).into(),
                    outside,
                    [1, 1],
                )
            }
        };
        for miss in &misses {
            cases.extend(["A", "AAAA"].map(|qtype| case(miss, qtype, true, None)));
        }
        cases.extend(
            [("A", counts[0]), ("AAAA", counts[1])]
                .map(|(qtype, count)| case(&name, qtype, true, Some(count))),
        );
    }
    cases
}

/// A name under `suffix` that is new each time. Its first label is a dashed address.
pub fn never_seen(suffix: &str, answers: Option<u8>) -> Case {
    Case {
        renew: Some(|packet, mut number| {
            for at in [14, 15, 18, 19, 22, 23, 26, 27] {
                packet[at] = b'0' + (number % 10) as u8;
                number /= 10;
            }
        }),
        ..case(&format!("100-100-100-100.{suffix}"), "A", false, answers)
    }
}

pub fn outside_names(count: u32) -> Vec<Case> {
    (0..count)
        .map(|n| case(&format!("host-{n}.example.org"), "A", false, Some(1)))
        .collect()
}
