//! Seeded Services and slices, and the names worth asking for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fastrand::Rng;
use hickory_server::proto::rr::Name;
use serde_json::{Value, json};

pub const OUTSIDE: &str = "$ORIGIN .\n. 60 SOA ns. me. 1 1 1 1 60\nwww.example.org A 198.51.100.80\n\
                           www.example.org AAAA 2001:db8::80\ncdn.example.org CNAME www.example.org.\n";
const SERVICES: u8 = 48;
const PORTS: [(&str, &str, u16); 3] =
    [("http", "TCP", 80), ("dns", "UDP", 53), ("sig", "SCTP", 99)];

pub struct World {
    random: Rng,
    /// The objects of each service, the Service first, by its full name.
    pub services: BTreeMap<String, Vec<Value>>,
    /// Those of every object so far, so deleted ones are asked for too.
    pub names: BTreeSet<String>,
    /// How many cluster IPs were given out.
    allocated: u8,
}

fn list(objects: impl Iterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)}).to_string()
}

fn full_name(number: u8) -> String {
    format!(
        "s{number}.{}.svc.cluster.local",
        ["shop", "shop", "games"][usize::from(number % 3)]
    )
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut names: BTreeSet<_> = ["cluster.local", "www.example.org", "absent.example.org"]
            .map(Into::into)
            .into();
        let fixed = "svc pod dns-version absent a.b.c example.com.svc a.b.c.d.shop.svc *.shop.svc s0.any.svc";
        names.extend(fixed.split(' ').map(|name| format!("{name}.cluster.local")));
        for namespace in ["shop", "games", "idle", "absent"] {
            for (front, kind) in [
                ("", "svc"),
                ("", "pod"),
                ("absent.", "svc"),
                ("10-1-2-3.", "pod"),
                ("fd00--3.", "pod"),
                ("10-1-2.", "pod"),
            ] {
                names.insert(format!("{front}{namespace}.{kind}.cluster.local"));
            }
        }
        Self {
            random: Rng::with_seed(seed),
            services: BTreeMap::new(),
            names,
            allocated: 0,
        }
    }

    /// Makes the services that are missing, and replaces or removes some others. Returns the
    /// objects to delete and those to create.
    pub fn change(&mut self) -> (String, String) {
        let (mut doomed, mut created) = (Vec::new(), Vec::new());
        for number in 0..SERVICES {
            let name = full_name(number);
            let existed = self.services.contains_key(&name);
            if existed && self.random.bool() {
                continue;
            }
            doomed.extend(self.services.remove(&name).into_iter().flatten());
            if !existed || self.random.u8(..3) > 0 {
                let objects = self.service(number, &name);
                created.extend(objects.clone());
                self.services.insert(name, objects);
            }
        }
        (list(doomed.into_iter()), list(created.into_iter()))
    }

    fn ask_for_address(&mut self, address: &str) {
        let name = Name::from(address.parse::<IpAddr>().unwrap()).to_ascii();
        self.names.insert(name.trim_end_matches('.').into());
    }

    fn ports(&mut self, offset: u16) -> Vec<Value> {
        if self.random.u8(..5) == 0 {
            return vec![json!({"name": "", "port": 80 + offset})];
        }
        let first = self.random.usize(..PORTS.len());
        let port = |&(name, protocol, number): &(_, _, u16)| json!({"name": name, "protocol": protocol, "port": number + offset});
        PORTS[first..self.random.usize(first..PORTS.len()) + 1]
            .iter()
            .map(port)
            .collect()
    }

    fn service(&mut self, number: u8, full: &str) -> Vec<Value> {
        let labels: Vec<_> = full.split('.').collect();
        let tier = ["hidden", "shown"][usize::from(self.random.u8(..8) > 0)];
        let metadata = json!({"name": labels[0], "namespace": labels[1], "labels": {"tier": tier}});
        let fronts = [
            "",
            "absent.",
            "_tcp.",
            "_http._tcp.",
            "_dns._udp.",
            "_sig._sctp.",
            "_dns._tcp.",
            "http.tcp.",
        ];
        self.names
            .extend(fronts.map(|front| format!("{front}{full}")));

        let mut spec = json!({"ports": self.ports(0)});
        let families: &[&str] =
            [&["IPv4"][..], &["IPv4"], &["IPv6"], &["IPv4", "IPv6"]][self.random.usize(..4)];
        // By number, so that every seed has each kind.
        match number % 8 {
            0..=2 => {
                self.allocated += 1;
                let n = self.allocated;
                let address = |family: &&str| match *family {
                    "IPv4" => format!("10.96.9.{n}"),
                    _ => format!("fd00:96::9:{n:x}"),
                };
                let addresses: Vec<_> = families.iter().map(address).collect();
                addresses.iter().for_each(|each| self.ask_for_address(each));
                spec["ipFamilyPolicy"] =
                    json!(["SingleStack", "RequireDualStack"][families.len() - 1]);
                (spec["clusterIP"], spec["clusterIPs"]) = (json!(addresses[0]), json!(addresses));
            }
            3..=6 => spec["clusterIP"] = json!("None"),
            _ => {
                let targets = [
                    "www.example.org".into(),
                    "cdn.example.org.".into(),
                    "absent.example.org".into(),
                    full_name(0),
                    full_name(3),
                    full_name(7),
                ];
                spec = json!({"type": "ExternalName", "externalName": targets[usize::from(number / 8)]});
            }
        }
        let slices = if spec["type"].is_null() {
            self.random.usize(..4)
        } else {
            0
        };
        let slices: Vec<_> = (0..slices)
            .map(|n| self.slice(&metadata, full, n, families[n % families.len()]))
            .collect();
        // CoreDNS 1.8.4 knows no v1 slices, so it gets the same as an Endpoints object.
        let subsets: Vec<_> = slices.iter().filter_map(subset).collect();
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
        let legacy = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets});
        [vec![service, legacy], slices].concat()
    }

    /// Addresses and hostnames come from small sets, so that slices and services share some.
    fn slice(&mut self, service: &Value, full: &str, index: usize, family: &str) -> Value {
        let mut endpoints = BTreeMap::new();
        for _ in 0..self.random.u8(..5) {
            let n = self.random.u8(1..60);
            let address = match family {
                "IPv4" => format!("10.244.0.{n}"),
                _ => format!("fd00:244::{n:x}"),
            };
            let mut endpoint = json!({"addresses": [address]});
            if n.is_multiple_of(3) {
                endpoint["hostname"] = json!(format!("h{}", n % 4));
            }
            if n.is_multiple_of(2) {
                endpoint["targetRef"] = json!({"kind": "Pod", "name": format!("pod-{n}")});
            }
            endpoint["conditions"] = json!({"ready": ([None, Some(true), Some(true), Some(false)][self.random.usize(..4)])});
            let hosts = [
                format!("h{}", n % 4),
                format!("pod-{n}"),
                address.replace(['.', ':'], "-"),
            ];
            self.names
                .extend(hosts.map(|host| format!("{host}.{full}")));
            self.ask_for_address(&address);
            endpoints.insert(n, endpoint);
        }
        let mut metadata = service.clone();
        metadata["labels"]["kubernetes.io/service-name"] = service["name"].clone();
        metadata["name"] = json!(format!("{}-{index}", service["name"].as_str().unwrap()));
        let ports = if self.random.u8(..8) == 0 {
            Vec::new()
        } else {
            self.ports(8000)
        };
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": family,
            "endpoints": Vec::from_iter(endpoints.into_values()),
            "ports": ports,
        })
    }
}

fn subset(slice: &Value) -> Option<Value> {
    let endpoints = slice["endpoints"]
        .as_array()
        .filter(|all| !all.is_empty())?;
    let addresses = |ready: bool| -> Vec<Value> {
        let chosen = endpoints
            .iter()
            .filter(|each| (each["conditions"]["ready"] != false) == ready);
        let address = |each: &Value| json!({"ip": each["addresses"][0], "hostname": each["hostname"], "targetRef": each["targetRef"]});
        chosen.map(address).collect()
    };
    Some(
        json!({"addresses": addresses(true), "notReadyAddresses": addresses(false), "ports": slice["ports"]}),
    )
}
