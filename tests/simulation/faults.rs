//! The kinds of fault. Each is inflicted, lasts for a while and is mended, and several overlap.

use std::cell::Cell;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{sleep, timeout};

use crate::client;
use crate::cluster::{Cluster, MAX_REPLICAS, Storage, USUAL_REPLICAS};
use crate::host::Host;
use crate::network::Trouble;
use crate::pod::Pod;
use crate::scenario::tell;
use crate::traffic::{ENDPOINTS, put_endpoint};

const HUNG: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    /// It loses writes that were not synced, and its connections go silent.
    PowerCut,
    PowerCutInSync,
    /// The pod stops gracefully, and comes back at another address.
    DeletePod,
    Freeze,
    ClockJump,
    /// The victims and the other pods cannot call each other.
    Partition,
    CutInbound,
    CutOutbound,
    CutFromApi,
    Delay,
    Loss,
    SlowDisk,
    HungDisk,
    /// Its syncs fail, and in the end it is restarted.
    FailingDisk,
    LostDisk,
    DamagedDisk,
    Scale,
    HandOver,
    /// Enough changes for the log to be compacted, while the victims are down.
    FallBehind,
    ApiOutage,
    Throttle,
    StaleCache,
    ExpireWatches,
}

pub const FAULTS: [Fault; 24] = {
    use Fault::*;
    [
        Kill,
        PowerCut,
        PowerCutInSync,
        DeletePod,
        Freeze,
        ClockJump,
        Partition,
        CutInbound,
        CutOutbound,
        CutFromApi,
        Delay,
        Loss,
        SlowDisk,
        HungDisk,
        FailingDisk,
        LostDisk,
        DamagedDisk,
        Scale,
        HandOver,
        FallBehind,
        ApiOutage,
        Throttle,
        StaleCache,
        ExpireWatches,
    ]
};

/// Adds one to a count for as long as it lives.
struct Raised<'a>(&'a Cell<u32>);

impl<'a> Raised<'a> {
    fn new(count: &'a Cell<u32>) -> Self {
        count.update(|it| it + 1);
        Self(count)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.update(|it| it - 1);
    }
}

/// Kills them, and keeps them down for as long as the result lives.
fn take_down<'a>(victims: &[&'a Pod]) -> Vec<Raised<'a>> {
    victims.iter().for_each(|pod| pod.kill());
    victims.iter().map(|pod| Raised::new(&pod.holds)).collect()
}

async fn leader(cluster: &Cluster) -> Option<&Pod> {
    let server = cluster.voters().iter().find_map(Pod::serving)?;
    let status = timeout(Duration::from_millis(100), client::status(server.address));
    let status = status.await.ok()??;
    (cluster.pods.iter()).find(|pod| status["leader"] == pod.name)
}

impl Fault {
    /// Whether it takes a vote away for good. A group with volumes outlasts only one such at a time.
    pub fn takes_a_vote(self) -> bool {
        matches!(self, Self::LostDisk | Self::DamagedDisk | Self::Scale)
    }

    async fn victims(self, cluster: &Cluster) -> Vec<&Pod> {
        let (leader, mut pods) = (leader(cluster).await, cluster.wanted());
        fastrand::shuffle(&mut pods);
        let spares_a_majority = self.takes_a_vote() && cluster.storage == Storage::Volumes;
        match (fastrand::u8(..10), leader) {
            (0..3, Some(leader)) => vec![leader],
            (3..5, _) if !spares_a_majority => pods[..2].into(),
            (5..7, _) if !spares_a_majority => cluster.voters().iter().collect(),
            _ => pods[..1].into(),
        }
    }

    /// Returns once it has been mended.
    pub async fn inflict(self, cluster: &Cluster, length: Duration) {
        let victims = self.victims(cluster).await;
        let names = victims.iter().map(|pod| &pod.name).join(", ");
        tell(format_args!("{self:?} for {length:.1?}, with {names}"));
        self.last(cluster, &victims, length).await;
        tell(format_args!("{self:?} ends, with {names}"));
    }

    async fn last(self, cluster: &Cluster, victims: &[&Pod], length: Duration) {
        let (api, hosts) = (
            &cluster.api,
            Vec::from_iter(victims.iter().map(|it| it.host)),
        );
        let during = async |set: &dyn Fn(&Pod, bool)| {
            victims.iter().for_each(|pod| set(pod, true));
            sleep(length).await;
            victims.iter().for_each(|pod| set(pod, false));
        };
        // `links` is told whether the caller and the callee are victims, and whether the callee is the API server.
        let on_links = async |trouble, links: fn(bool, bool, bool) -> bool| {
            let hosts = hosts.clone();
            let _trouble = cluster.network.inflict(trouble, move |from, to| {
                links(hosts.contains(&from), hosts.contains(&to), to == Host::TEST)
            });
            sleep(length).await;
        };
        let cut_power = async || {
            let _down = take_down(victims);
            victims.iter().for_each(|pod| pod.volume.lose_power());
            on_links(Trouble::Cut, |from, to, _| from || to).await;
        };
        match self {
            Self::Kill => {
                let _down = take_down(victims);
                sleep(length).await;
            }
            Self::PowerCut => cut_power().await,
            Self::PowerCutInSync => {
                let first = victims[0].host;
                first.freeze_in_sync(fastrand::u8(1..6));
                let frozen = async {
                    while !first.is_frozen() {
                        sleep(Duration::from_millis(5)).await;
                    }
                };
                let _ = timeout(length, frozen).await;
                first.freeze_in_sync(0);
                cut_power().await;
            }
            Self::DeletePod => victims.iter().for_each(|pod| pod.delete(cluster)),
            Self::Freeze => during(&Pod::set_frozen).await,
            Self::ClockJump => {
                let jump = fastrand::choice([-86_400, -3600, -10, 10, 3600, 86_400]).unwrap();
                during(&|pod, is_on| pod.host.set_wall_clock(jump * i64::from(is_on))).await;
            }
            Self::Partition => on_links(Trouble::Cut, |from, to, api| from != to && !api).await,
            Self::CutInbound => on_links(Trouble::Cut, |_, to, _| to).await,
            Self::CutOutbound => on_links(Trouble::Cut, |from, _, api| from && !api).await,
            Self::CutFromApi => on_links(Trouble::Cut, |from, _, api| from && api).await,
            Self::Delay => {
                let most = Duration::from_millis(fastrand::u64(20..2000));
                on_links(Trouble::Delay(most), |from, to, _| from || to).await;
            }
            Self::Loss => {
                let share = fastrand::f64() / 2.0;
                on_links(Trouble::Loss(share), |from, to, _| from || to).await;
            }
            Self::SlowDisk | Self::HungDisk => {
                let delay = match self {
                    Self::SlowDisk => Duration::from_millis(fastrand::u64(50..2500)),
                    _ => HUNG,
                };
                during(&|pod, is_on| pod.host.delay_syncs(delay * is_on.into())).await;
            }
            Self::FailingDisk => {
                during(&|pod, is_on| pod.host.set_disk_fails(is_on)).await;
                drop(take_down(victims));
            }
            Self::LostDisk => {
                let _down = take_down(victims);
                victims.iter().for_each(|pod| pod.wipe());
                sleep(length).await;
            }
            Self::DamagedDisk => damage(victims, length).await,
            Self::Scale => {
                let others = (0..=MAX_REPLICAS).filter(|it| *it != USUAL_REPLICAS);
                let replicas = fastrand::choice(Vec::from_iter(others)).unwrap();
                tell(format_args!("the StatefulSet wants {replicas}"));
                cluster.scale(replicas);
                sleep(length).await;
                cluster.scale(USUAL_REPLICAS);
            }
            Self::HandOver => {
                let heir = fastrand::choice(cluster.voters()).unwrap();
                if let Some(server) = heir.serving() {
                    let path = format!("/v1/members/{}/lead", heir.name);
                    client::call(server.address, "POST", &path, "").await;
                }
            }
            Self::FallBehind => {
                let _down = take_down(&victims[..1]);
                for _ in 0..BULK_ROUNDS {
                    put_bulk(cluster);
                    sleep(length / BULK_ROUNDS).await;
                }
                api.delete(ENDPOINTS, "bulk");
            }
            Self::ApiOutage => {
                let _down = Raised::new(&api.outages);
                api.close_connections();
                sleep(length).await;
            }
            Self::Throttle => {
                let _throttling = Raised::new(&api.throttles);
                sleep(length).await;
            }
            Self::StaleCache => during(&|_, is_on| api.set_cache_is_stuck(is_on)).await,
            Self::ExpireWatches => api.expire_watches(),
        }
    }
}

/// So many of [`put_bulk`] outgrow the log twice, and then its start is purged.
const BULK_ROUNDS: u32 = 12;

fn put_bulk(cluster: &Cluster) {
    let mark = cluster.next_number();
    let labels = (0..1500).map(|n| (format!("{n:060}"), format!("{mark:060}").into()));
    put_endpoint(&cluster.api, "bulk", [mark].into_iter());
    let mut object = cluster.api.get(ENDPOINTS, "bulk").unwrap();
    object["metadata"]["labels"] = serde_json::Map::from_iter(labels).into();
    cluster.api.put(ENDPOINTS, object);
}

/// The victims restart with damaged files. Those that then say so get a new volume, as the manual advises.
async fn damage(victims: &[&Pod], length: Duration) {
    drop(take_down(victims));
    for pod in victims {
        pod.has_records.set(false);
        tell(format_args!("{} {}", pod.name, pod.volume.damage()));
    }
    sleep(length).await;
}
