//! Writes of custom domains through each replica, none of which may be lost once acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::json;

use super::history::Seen;
use super::traffic::{self, Traffic};
use crate::support::domains;

const PACE: Duration = Duration::from_millis(100);

/// After this many more, a domain is deleted, so that a long run holds no more than a short one.
const LIFE: u32 = 300;

/// By domain: whether it must exist or must not; nothing if its last request got no verdict.
pub type Ledger = BTreeMap<String, Option<bool>>;

fn messages(n: u32) -> serde_json::Value {
    let host = Ipv4Addr::from(n).to_string();
    json!([{"alias": "a", "host": host}, {"alias": "b", "host": host}])
}

/// Writes new domains through one replica, and deletes every third at once and the rest in time.
pub fn write_through(traffic: &Traffic, replica: &str) -> Ledger {
    let (mut ledger, mut held) = (Ledger::new(), VecDeque::new());
    for n in (1..).take_while(|_| !traffic.stop_changes.load(SeqCst)) {
        std::thread::sleep(PACE);
        let Some(target) = traffic.replicas.lock().unwrap().get(replica).copied() else {
            continue;
        };
        let name = |n| format!("{n}.{replica}.bcscustom.com");
        let is_acknowledged = |method, n, then| {
            let domain = name(n);
            let (rest, body) = match method {
                "POST" => (
                    String::new(),
                    domains::body(&format!("{n}.{replica}"), &messages(n)),
                ),
                _ => (format!("?domain={domain}"), String::new()),
            };
            let done = domains::try_call(target.http, method, &rest, &body)
                .is_some_and(|reply| reply["result"] == true);
            let seen = done
                .then(|| traffic::ask_for(target.dns, &domain))
                .flatten();
            assert!(
                seen.is_none_or(|seen| seen == then),
                "after {method} of {domain}, {replica} answers {seen:?}"
            );
            done
        };
        let mut state = is_acknowledged("POST", n, Seen::Version(n)).then_some(true);
        if state.is_some() && n % 3 == 0 {
            state = is_acknowledged("DELETE", n, Seen::Denied).then_some(false);
        }
        ledger.insert(name(n), state);
        held.push_back(n);
        // Only through a replica that has just shown that it is up to date.
        while let Some(old) = held.pop_front_if(|old| state.is_some() && *old + LIFE < n) {
            if ledger[&name(old)] == Some(true) {
                let seen = traffic::ask_for(target.dns, &name(old));
                assert!(
                    seen.is_none_or(|seen| seen == Seen::Version(old)),
                    "an acknowledged write is lost: {}",
                    name(old)
                );
            }
            if ledger[&name(old)] != Some(false) {
                ledger.insert(
                    name(old),
                    is_acknowledged("DELETE", old, Seen::Denied).then_some(false),
                );
            }
        }
    }
    ledger
}

/// A write that got no verdict may have taken effect or not, but never in part.
pub fn assert_kept(ledger: &Ledger, http: SocketAddr, dns: SocketAddr) {
    let listed = domains::call(http, "GET", "/subdomains?zone=bcscustom.com", "");
    let listed = listed["data"].as_array().unwrap().iter();
    let listed = BTreeMap::from_iter(listed.map(|each| {
        (
            each["domain"].as_str().unwrap().trim_end_matches('.'),
            &each["messages"],
        )
    }));
    assert!(listed.keys().all(|domain| ledger.contains_key(*domain)));
    for (domain, state) in ledger {
        let (n, held) = (
            domain.split('.').next().unwrap().parse().unwrap(),
            listed.get(domain.as_str()),
        );
        assert!(
            state.is_none_or(|exists| exists == held.is_some()),
            "an acknowledged write is lost: {domain} {state:?}"
        );
        assert!(
            held.is_none_or(|held| **held == messages(n)),
            "a write is not whole: {domain}"
        );
        crate::support::wait_for(
            Some(held.map_or(Seen::Denied, |_| Seen::Version(n))),
            || traffic::ask_for(dns, domain),
        );
    }
}
