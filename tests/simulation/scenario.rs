//! One seed's simulation: episodes of overlapping faults, after each of which the cluster must recover
//! with all its data.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::client;
use crate::cluster::{Cluster, Storage, USUAL_REPLICAS};
use crate::faults::{FAULTS, Fault};
use crate::history::{Name, Seen};
use crate::launch::Simulation;
use crate::pod::Pod;
use crate::traffic::{self, ENDPOINTS, Traffic, pause_around};
use crate::writes::Writes;

/// The files with which a simulation says how it ended.
pub const SUMMARY: &str = "summary";
pub const FAILURE: &str = "failure";

const MAX_OVERLAP: usize = 6;
const MEAN_START: Duration = Duration::from_secs(3);
/// The lengths lie on both sides of the timeouts for elections, detaching and founding a group again.
const LENGTHS_MILLIS: [std::ops::Range<u64>; 5] =
    [200..1000, 1000..3000, 3000..7000, 7000..12_000, 200..25_000];
/// How long a cluster may take to recover once every fault is mended.
const RECOVERY: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(500);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time since the start, as the servers' logs have it.
pub fn time() -> String {
    let millis = START.elapsed().as_millis();
    let (minutes, seconds) = (millis / 60_000, millis / 1000 % 60);
    format!("{minutes:02}:{seconds:02}.{:03}", millis % 1000)
}

/// Adds a line to the story.
pub fn tell(what: fmt::Arguments<'_>) {
    println!("{} {what}", time());
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    faults: usize,
    seconds: u64,
    answers: usize,
    writes: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} faults in {} simulated seconds, {} answers, {} acknowledged writes",
            self.faults, self.seconds, self.answers, self.writes
        )
    }
}

impl std::iter::Sum for Summary {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            faults: sum.faults + next.faults,
            seconds: sum.seconds + next.seconds,
            answers: sum.answers + next.answers,
            writes: sum.writes + next.writes,
        })
    }
}

struct Scenario {
    cluster: Cluster,
    traffic: Traffic,
    writes: Writes,
}

/// Ends the process with 1 as soon as a guarantee breaks.
pub fn run(Simulation { seed, faults }: Simulation) {
    LazyLock::force(&START);
    std::panic::set_hook(Box::new(|panic| {
        tell(format_args!("{panic}"));
        let cause = panic.payload_as_str().unwrap_or("the test itself failed");
        let _ = std::fs::write(FAILURE, cause);
        std::process::exit(1);
    }));
    fastrand::seed(seed);
    let storage = match seed % 3 {
        2 => Storage::Scratch,
        _ => Storage::Volumes,
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().unwrap();
    let summary = tokio::task::LocalSet::new().block_on(&runtime, async {
        let scenario = Scenario {
            cluster: Cluster::install(storage).await,
            traffic: Traffic::new(),
            writes: Writes::default(),
        };
        scenario.traffic.change_once(&scenario.cluster.api);
        let summary = tokio::select! {
            summary = scenario.inflict(faults) => summary,
            () = scenario.keep_busy() => unreachable!(),
        };
        scenario.cluster.pods.iter().for_each(Pod::kill);
        summary
    });
    tell(format_args!("the trace is {:x}", crate::host::trace()));
    std::fs::write(SUMMARY, serde_json::to_vec(&summary).unwrap()).unwrap();
}

impl Scenario {
    async fn keep_busy(&self) {
        let (cluster, traffic) = (&self.cluster, &self.traffic);
        let write = || self.writes.keep_writing(cluster, traffic);
        let writers = (cluster.storage == Storage::Volumes).then(|| join_all([write(), write()]));
        tokio::join!(
            join_all(cluster.pods.iter().map(|pod| pod.tend(cluster))),
            join_all(cluster.pods.iter().map(|pod| traffic.observe(pod))),
            traffic.change(&cluster.api),
            traffic.watch_api(cluster),
            OptionFuture::from(writers),
        );
    }

    fn choose_faults(&self, count: usize) -> Vec<Fault> {
        let mut chosen = Vec::<Fault>::new();
        while chosen.len() < count {
            let fault = fastrand::choice(FAULTS).unwrap();
            let is_too_much = self.cluster.storage == Storage::Volumes
                && fault.takes_a_vote()
                && chosen.iter().any(|it| it.takes_a_vote());
            chosen.extend((!is_too_much).then_some(fault));
        }
        chosen
    }

    async fn inflict(&self, faults: usize) -> Summary {
        let mut left = faults;
        self.recover(false).await;
        while left > 0 {
            let chosen = self.choose_faults(fastrand::usize(1..=MAX_OVERLAP).min(left));
            left -= chosen.len();
            let each = chosen.iter().map(async |fault| {
                pause_around(MEAN_START).await;
                let millis = fastrand::u64(fastrand::choice(LENGTHS_MILLIS).unwrap());
                (fault.inflict(&self.cluster, Duration::from_millis(millis))).await;
            });
            join_all(each).await;
            self.recover(chosen.contains(&Fault::DamagedDisk)).await;
        }
        Summary {
            faults,
            seconds: START.elapsed().as_secs(),
            answers: self.traffic.answers(),
            writes: self.writes.acknowledged.get(),
        }
    }

    async fn wait_until(&self, deadline: Instant, check: impl AsyncFn() -> Result<(), String>) {
        while let Err(cause) = check().await {
            if Instant::now() >= deadline {
                self.check_history_and_logs();
                panic!("the cluster recovers by itself once the faults are over: {cause}");
            }
            sleep(POLL).await;
        }
    }

    async fn statuses(&self) -> Result<Vec<(&Pod, Value)>, String> {
        let mut all = Vec::new();
        for pod in self.cluster.pods.iter().filter(|pod| pod.exists()) {
            let silent = || format!("{} does not answer", pod.name);
            let server = pod.serving().ok_or_else(silent)?;
            all.push((
                pod,
                client::status(server.address).await.ok_or_else(silent)?,
            ));
        }
        Ok(all)
    }

    /// Does what the manual says for a volume that is reported as damaged.
    async fn replace_damaged_volumes(&self) {
        for (pod, status) in self.statuses().await.unwrap_or_default() {
            let error = status["storageError"].as_str().unwrap_or_default();
            if error.contains("damaged") || error.contains("format version") {
                tell(format_args!("{} gets a new volume: {error}", pod.name));
                pod.kill();
                pod.wipe();
            }
        }
    }

    /// Whether the StatefulSet's pods are the voters of one group, and all pods follow it and serve `round`.
    async fn is_whole(&self, round: u32) -> Result<(), String> {
        let all = self.statuses().await?;
        if all.len() != self.cluster.wanted().len() {
            return Err("the pods are not those that are wanted".into());
        }
        for (pod, status) in &all {
            let members = status["members"].as_array().into_iter().flatten();
            let has_its_place = match pod.ordinal {
                None => status["parent"].is_object(),
                Some(_) => {
                    members
                        .map(|it| &it["voter"])
                        .eq([true; USUAL_REPLICAS].iter())
                        && ["leader", "follower"].contains(&status["role"].as_str().unwrap())
                        && status["leader"].is_string()
                        && status["leader"] == all[0].1["leader"]
                }
            };
            let troubles = ["stale", "error", "storageError", "joinError"];
            let is_sound =
                status["ready"] == true && troubles.iter().all(|it| status[it].is_null());
            let server = pod.serving().ok_or("a pod has stopped")?;
            let seen = traffic::ask(server.address, Name::Steady(0)).await;
            if !(has_its_place && is_sound && matches!(seen, Seen::Version(it) if it >= round)) {
                return Err(format!("{} serves {seen:?}, and says {status}", pod.name));
            }
        }
        Ok(())
    }

    /// Whether all have the same records, and as many objects as the API server.
    async fn have_converged(&self) -> Result<(), String> {
        if self.writes.under_way.get() > 0 {
            return Err("a write has not ended".into());
        }
        self.is_whole(self.traffic.round()).await?;
        let all = self.statuses().await?;
        for (pod, status) in &all {
            let mut sources = status["sources"].as_array().unwrap().iter();
            let endpoints = sources.find(|it| it["name"] == ENDPOINTS).unwrap();
            let is_equal = status["digest"] == all[0].1["digest"];
            if !is_equal || endpoints["objects"] != self.cluster.api.count(ENDPOINTS) {
                return Err(format!("{} has other records: {status}", pod.name));
            }
        }
        Ok(())
    }

    fn check_history_and_logs(&self) {
        self.traffic.check();
        for pod in &self.cluster.pods {
            let log = std::fs::read_to_string(pod.log()).unwrap_or_default();
            assert!(!log.contains("panicked"), "no server panics: {}", pod.name);
        }
    }

    /// The changes and writes go on until the group is whole, and then pause until all servers agree.
    async fn recover(&self, may_be_damaged: bool) {
        let (deadline, round) = (Instant::now() + RECOVERY, self.traffic.round() + 1);
        let is_whole = async || {
            if may_be_damaged && self.cluster.storage == Storage::Volumes {
                self.replace_damaged_volumes().await;
            }
            self.is_whole(round).await
        };
        self.wait_until(deadline, is_whole).await;
        self.traffic.is_paused.set(true);
        (self.wait_until(deadline, async || self.have_converged().await)).await;
        self.check_history_and_logs();
        for pod in self.cluster.wanted() {
            (self.wait_until(deadline, async || self.writes.check(pod).await)).await;
            pod.volume.write_back();
            // On scratch space, a pod gives up its log when its group is founded again.
            let keeps_its_log = pod.ordinal.is_some() && self.cluster.storage == Storage::Volumes;
            pod.has_records.set(keeps_its_log);
        }
        tell(format_args!("the cluster has recovered"));
        self.traffic.is_paused.set(false);
    }
}
