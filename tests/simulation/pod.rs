//! One pod, and what its kubelet does for it.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::client::{self, DNS_PORT, HTTP_PORT};
use crate::cluster::{Cluster, SET, Storage};
use crate::disk::Volume;
use crate::history::Run;
use crate::host::Host;
use crate::launch;
use crate::scenario::tell;

const TICK: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// What is known of a process that has not been told to stop.
#[derive(Clone, Copy)]
pub struct Serving {
    pub run: Run,
    pub address: Ipv4Addr,
    /// When it was started or thawed. It is `None` while it is frozen.
    pub running_since: Option<Instant>,
    /// It has once said that it is ready.
    pub was_ready: bool,
}

pub struct Pod {
    pub name: String,
    pub host: Host,
    /// It is `None` for a mirror.
    pub ordinal: Option<usize>,
    pub volume: Volume,
    /// The volume is known to have all that a restart needs to answer.
    pub has_records: Cell<bool>,
    /// How many faults keep its process from starting.
    pub holds: Cell<u32>,
    /// It is `None` while the pod does not exist.
    address: Cell<Option<Ipv4Addr>>,
    deleted_at: Cell<Option<Instant>>,
    is_ready: Cell<bool>,
    process: RefCell<Option<Child>>,
    serving: Cell<Option<Serving>>,
}

impl Pod {
    pub fn new(host: Host, name: String, ordinal: Option<usize>) -> Self {
        let volume = Volume(name.clone().into());
        volume.wipe();
        Self {
            name,
            host,
            ordinal,
            volume,
            has_records: Cell::default(),
            holds: Cell::default(),
            address: Cell::default(),
            deleted_at: Cell::default(),
            is_ready: Cell::default(),
            process: RefCell::default(),
            serving: Cell::default(),
        }
    }

    pub fn log(&self) -> String {
        format!("{}.log", self.name)
    }

    /// It is `None` unless the process is running.
    pub fn serving(&self) -> Option<Serving> {
        let serving = self.serving.get().filter(|it| it.running_since.is_some());
        serving.filter(|_| !self.host.is_frozen())
    }

    /// Whether that process has run without a break since it was seen so.
    pub fn still_serves(&self, earlier: Serving) -> bool {
        (self.serving()).is_some_and(|now| now.running_since == earlier.running_since)
    }

    pub fn exists(&self) -> bool {
        self.address.get().is_some()
    }

    fn note(&self, change: impl FnOnce(&mut Serving)) {
        let mut serving = self.serving.get();
        serving.iter_mut().next().map(change);
        self.serving.set(serving);
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        self.host.set_frozen(is_frozen);
        self.note(|it| it.running_since = (!is_frozen).then(Instant::now));
    }

    pub fn kill(&self) {
        self.serving.set(None);
        if let Some(process) = self.process.take() {
            self.host.kill(process);
        }
    }

    pub fn wipe(&self) {
        self.volume.wipe();
        self.has_records.set(false);
    }

    /// It stops gracefully. If it is still wanted, it then comes back at another address.
    pub fn delete(&self, cluster: &Cluster) {
        if self.exists() && self.deleted_at.get().is_none() {
            self.deleted_at.set(Some(Instant::now()));
            self.serving.set(None);
            self.publish(cluster);
            self.host.signal(Signal::SIGTERM);
        }
    }

    fn publish(&self, cluster: &Cluster) {
        let (Some(address), Some(_)) = (self.address.get(), self.ordinal) else {
            return;
        };
        let deleted = self.deleted_at.get().map(|_| "2030-01-01T00:00:00Z");
        let ready = if self.is_ready.get() { "True" } else { "False" };
        let conditions = json!([{"type": "Ready", "status": ready}]);
        let pod = json!({
            "metadata": {"name": self.name, "deletionTimestamp": deleted},
            "spec": {},
            "status": {"phase": "Running", "podIP": address, "conditions": conditions},
        });
        cluster.api.put("pods", pod);
    }

    fn mount_certificates(&self, cluster: &Cluster) {
        let suffix = self.ordinal.map_or("mirrors", |_| "peers");
        let secret = cluster.api.get("secrets", &format!("{SET}-{suffix}"));
        let folder = self.volume.0.join("tls");
        fs::create_dir_all(&folder).unwrap();
        for (file, text) in secret.unwrap()["data"].as_object().into_iter().flatten() {
            let bytes = BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap();
            fs::write(folder.join(file), bytes).unwrap();
        }
    }

    fn start(&self, cluster: &Cluster, address: Ipv4Addr) {
        self.mount_certificates(cluster);
        let flags = format!(
            "serve --kubeconfig ../kubeconfig --statefulset {SET} --node-id {} --workers 1 \
             --peer-listen {address}:7400 --peer-tls-dir tls --listen {address}:{DNS_PORT} \
             --http {address}:{HTTP_PORT}",
            self.name
        );
        let more: &[_] = match (self.ordinal, cluster.storage) {
            (None, _) => &["--mirror-group", "--mirror-siblings"],
            (_, Storage::Scratch) => &["--scratch"],
            (_, Storage::Volumes) => &[],
        };
        let log = File::options().create(true).append(true).open(self.log());
        let (mut command, log) = (Command::new(launch::program()), log.unwrap());
        command.args(flags.split(' ')).args(more);
        command.current_dir(&self.volume.0);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        (self.process).replace(Some(self.host.start(&mut command, address)));

        let run = Run {
            number: cluster.next_number() as usize,
            from_nothing: !self.has_records.get(),
        };
        tell(format_args!("{} starts at {address} as {run:?}", self.name));
        self.serving.set(Some(Serving {
            run,
            address,
            running_since: Some(Instant::now()),
            was_ready: false,
        }));
    }

    fn remove(&self, cluster: &Cluster) {
        self.kill();
        self.deleted_at.set(None);
        self.is_ready.set(false);
        cluster.network.detach(self.address.take().unwrap());
        cluster.api.delete("pods", &self.name);
        if self.ordinal.is_none() || cluster.storage == Storage::Scratch {
            self.wipe();
        }
    }

    fn reconcile(&self, cluster: &Cluster) {
        let has_process = self.process.borrow().is_some();
        let exit = self.host.exit_status().filter(|_| has_process);
        if let Some(at) = self.deleted_at.get() {
            let is_clean = exit.is_none_or(|status| status == 0);
            assert!(is_clean, "a server stops cleanly: {}", self.name);
            if !has_process || exit.is_some() || at.elapsed() >= GRACE_PERIOD {
                self.remove(cluster);
            }
            return;
        }
        assert_eq!(exit, None, "a server never exits unasked: {}", self.name);
        if !cluster.wants(self) {
            return self.delete(cluster);
        }
        if !self.exists() {
            let address = Ipv4Addr::from(0x0a00_0000 + cluster.next_number());
            cluster.network.attach(address, self.host);
            self.address.set(Some(address));
            self.publish(cluster);
        }
        if !has_process && self.holds.get() == 0 {
            self.start(cluster, self.address.get().unwrap());
        }
    }

    async fn probe(&self, cluster: &Cluster) {
        let mut is_ready = false;
        if let Some(serving) = self.serving() {
            let reply = client::call(serving.address, "GET", "/ready", "").await;
            is_ready = reply.is_some() && self.still_serves(serving);
            self.note(|it| it.was_ready |= is_ready);
        }
        if self.is_ready.replace(is_ready) != is_ready {
            self.publish(cluster);
        }
    }

    /// Runs for ever.
    pub async fn tend(&self, cluster: &Cluster) {
        let reconcile = async {
            loop {
                self.reconcile(cluster);
                sleep(TICK).await;
            }
        };
        let probe = async {
            loop {
                sleep(PROBE_INTERVAL).await;
                self.probe(cluster).await;
            }
        };
        tokio::join!(reconcile, probe);
    }
}
