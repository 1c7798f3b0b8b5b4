//! Changes to the API server, queries to the servers, and the history of their answers.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{LineWriter, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::api::ApiServer;
use crate::client;
use crate::cluster::Cluster;
use crate::history::{self, Name, Observation, Seen};
use crate::pod::{Pod, Serving};
use crate::scenario::time;

pub const ENDPOINTS: &str = "bcsendpoints";
/// How many rounds of changes a passing name lives for.
const LIFE: u32 = 8;
const MEAN_CHANGE_PAUSE: Duration = Duration::from_millis(400);
const MEAN_QUERY_PAUSE: Duration = Duration::from_millis(150);
/// A silent cut takes up to 7 s to notice, and a change of leader in that time may take 8 s more.
const MAX_UNREPORTED: Duration = Duration::from_secs(15);
/// No fault is shorter.
const API_POLL: Duration = Duration::from_millis(100);

pub struct Traffic {
    /// When each round of changes was made. The steady name has the last one's number as its version.
    rounds: RefCell<Vec<Instant>>,
    /// Lateness counts only from then. A server may be waiting for its leader or parent, whose link
    /// takes seconds to be found dead.
    api_sound_since: Cell<Option<Instant>>,
    /// No change or write is begun while it is set.
    pub is_paused: Cell<bool>,
    history: RefCell<Vec<Observation>>,
    /// The same for people, a line for each.
    file: RefCell<LineWriter<File>>,
}

pub async fn pause_around(mean: Duration) {
    sleep(mean.mul_f64(2.0 * fastrand::f64())).await;
}

fn label(name: Name) -> String {
    match name {
        Name::Steady(n) => format!("steady-{n}"),
        Name::Passing(n) => format!("passing-{n}"),
    }
}

pub fn put_endpoint(api: &ApiServer, name: &str, addresses: impl Iterator<Item = u32>) {
    let eps = addresses.map(|address| json!({"containerIP": Ipv4Addr::from(address)}));
    let metadata = json!({"name": name, "namespace": "shop"});
    let spec = json!({"eps": Vec::from_iter(eps)});
    api.put(ENDPOINTS, json!({"metadata": metadata, "spec": spec}));
}

pub async fn ask(server: Ipv4Addr, name: Name) -> Seen {
    client::ask(server, &format!("{}.shop.svc.local.bcs.com", label(name))).await
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            rounds: RefCell::default(),
            api_sound_since: Cell::default(),
            is_paused: Cell::default(),
            history: RefCell::default(),
            file: RefCell::new(LineWriter::new(File::create("history").unwrap())),
        }
    }

    pub fn round(&self) -> u32 {
        self.rounds.borrow().len() as u32
    }

    pub fn answers(&self) -> usize {
        self.history.borrow().len()
    }

    pub fn change_once(&self, api: &ApiServer) {
        self.rounds.borrow_mut().push(Instant::now());
        let round = self.round();
        for name in [Name::Steady(0), Name::Passing(round)] {
            put_endpoint(api, &label(name), [round].into_iter());
        }
        if let Some(old) = round.checked_sub(LIFE) {
            api.delete(ENDPOINTS, &label(Name::Passing(old)));
        }
    }

    /// Runs for ever.
    pub async fn change(&self, api: &ApiServer) {
        loop {
            pause_around(MEAN_CHANGE_PAUSE).await;
            if !self.is_paused.get() {
                self.change_once(api);
            }
        }
    }

    /// Runs for ever.
    pub async fn watch_api(&self, cluster: &Cluster) {
        loop {
            let since = self.api_sound_since.get().unwrap_or_else(Instant::now);
            (self.api_sound_since).set(cluster.has_sound_api().then_some(since));
            sleep(API_POLL).await;
        }
    }

    /// For how long, since `since`, there has been a later version than this.
    fn outdated_for(&self, version: u32, since: Option<Instant>) -> Duration {
        let next = self.rounds.borrow().get(version as usize).copied();
        (next.zip(since)).map_or(Duration::ZERO, |(next, since)| next.max(since).elapsed())
    }

    /// A server that is late, for whatever reason, must say so.
    async fn assert_honest(&self, pod: &Pod, server: Serving, version: u32) {
        if self.outdated_for(version, server.running_since) > MAX_UNREPORTED
            && let Some(status) = client::status(server.address).await
            && status["ready"] == true
            && status["stale"].is_null()
            && ask(server.address, Name::Steady(0)).await == Seen::Version(version)
            && pod.still_serves(server)
        {
            let name = &pod.name;
            panic!(
                "a server that lacks a change for 15 s says so: {name} has {version}, and says {status}"
            );
        }
    }

    /// Runs for ever.
    pub async fn observe(&self, pod: &Pod) {
        loop {
            pause_around(MEAN_QUERY_PAUSE).await;
            let Some(server) = pod.serving() else {
                continue;
            };
            let name = match fastrand::bool() {
                true => Name::Steady(0),
                false => Name::Passing(self.round().saturating_sub(fastrand::u32(..3 * LIFE))),
            };
            let seen = ask(server.address, name).await;
            let lateness = match (name, seen) {
                (_, Seen::Silent) if !pod.still_serves(server) => continue,
                (Name::Steady(_), Seen::Version(version)) => {
                    let since =
                        (self.api_sound_since.get()).map(|it| server.running_since.max(Some(it)));
                    let lateness = self.outdated_for(version, since.flatten());
                    self.assert_honest(pod, server, version).await;
                    lateness
                }
                _ => Duration::ZERO,
            };
            let observation = Observation {
                run: server.run,
                name,
                seen,
                was_ready: server.was_ready,
                lateness,
            };
            let (at, file) = (self.answers(), &mut *self.file.borrow_mut());
            writeln!(file, "{at} {} {} {name:?} {seen:?}", time(), pod.name).unwrap();
            self.history.borrow_mut().push(observation);
        }
    }

    /// Fails if the answers so far break a guarantee.
    pub fn check(&self) {
        if let Some(first) = history::violations(&self.history.borrow()).first() {
            panic!("{first}");
        }
    }
}
