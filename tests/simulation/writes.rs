//! Writes of custom domains, none of which may be lost once it is acknowledged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;

use crate::client;
use crate::cluster::Cluster;
use crate::history::Seen;
use crate::pod::Pod;
use crate::scenario::tell;
use crate::traffic::{Traffic, pause_around};

const PATH: &str = "/bcsdns/v1/domains";
const MEAN_PAUSE: Duration = Duration::from_millis(800);
/// So many of the latest domains are asked for on every server. The voters' lists show the rest.
const RECENT: usize = 40;

#[derive(Default)]
pub struct Writes {
    /// By each domain's number, whether it must exist or must not. It is `None` if its last request got
    /// no verdict.
    ledger: RefCell<BTreeMap<u32, Option<bool>>>,
    pub acknowledged: Cell<usize>,
    pub under_way: Cell<usize>,
}

fn domain(number: u32) -> String {
    format!("d{number}.c.bcscustom.com")
}

fn answer(number: u32, exists: bool) -> Seen {
    match exists {
        true => Seen::Version(number),
        false => Seen::Denied,
    }
}

impl Writes {
    /// Creates the domain or deletes it, and returns whether that was acknowledged.
    async fn set(&self, pod: &Pod, number: u32, exists: bool) -> bool {
        let (Some(server), domain) = (pod.serving(), domain(number)) else {
            return false;
        };
        let (method, path, body) = match exists {
            true => {
                let messages = json!([{"alias": "a", "host": Ipv4Addr::from(number)}]);
                let body = json!({"domain": domain, "messages": messages});
                ("POST", PATH.into(), body.to_string())
            }
            false => ("DELETE", format!("{PATH}?domain={domain}"), String::new()),
        };
        self.ledger.borrow_mut().insert(number, None);
        let reply = client::call(server.address, method, &path, &body).await;
        if reply.is_none_or(|reply| reply["result"] != true) {
            return false;
        }
        tell(format_args!("{} acknowledges {method} {domain}", pod.name));
        self.ledger.borrow_mut().insert(number, Some(exists));
        self.acknowledged.update(|count| count + 1);
        if pod.still_serves(server) {
            let seen = client::ask(server.address, &domain).await;
            assert!(
                seen == answer(number, exists) || !pod.still_serves(server),
                "a server serves what it has acknowledged: {} has {seen:?} for {domain}",
                pod.name
            );
        }
        true
    }

    /// Writes new domains through any voter for ever, and deletes every third through another.
    pub async fn keep_writing(&self, cluster: &Cluster, traffic: &Traffic) {
        let anyone = || fastrand::choice(cluster.voters()).unwrap();
        loop {
            pause_around(MEAN_PAUSE).await;
            if traffic.is_paused.get() {
                continue;
            }
            let number = cluster.next_number();
            self.under_way.update(|count| count + 1);
            if self.set(anyone(), number, true).await && number.is_multiple_of(3) {
                self.set(anyone(), number, false).await;
            }
            self.under_way.update(|count| count - 1);
        }
    }

    /// Call it only while the server is current, and no write is under way. It panics if a write is
    /// lost. For a moment after it gets a new log or parent, a server
    /// fails the domains that it is unsure of, and that is an error.
    pub async fn check(&self, pod: &Pod) -> Result<(), String> {
        const LOST: &str = "an acknowledged write is never lost";
        let (address, name) = (pod.serving().unwrap().address, &pod.name);
        let ledger = self.ledger.borrow().clone();
        let known = || (ledger.iter()).filter_map(|(number, state)| Some((*number, (*state)?)));
        for (number, exists) in known().rev().take(RECENT) {
            let (domain, seen) = (domain(number), client::ask(address, &domain(number)).await);
            if seen == Seen::Failed {
                return Err(format!("{name} fails the query for {domain}"));
            }
            let is_kept = seen == answer(number, exists);
            assert!(is_kept, "{LOST}: {name} has {seen:?} for {domain}");
        }
        if pod.ordinal.is_some() {
            let path = format!("{PATH}/subdomains?zone=bcscustom.com");
            let list = client::call(address, "GET", &path, "").await;
            let list = list.expect("a voter lists its domains").to_string();
            for (domain, exists) in known().map(|(number, exists)| (domain(number), exists)) {
                let is_kept = list.contains(&format!("\"{domain}")) == exists;
                assert!(is_kept, "{LOST}: the list of {name} is wrong on {domain}");
            }
        }
        Ok(())
    }
}
