//! A mirror's candidates: those that it is given, and in Kubernetes those that it finds.
//!
//! There may be a mirror on every machine, so none watches pods. Each lists the voters from the API
//! server's cache, and reads their choice of siblings, only while it looks for a parent.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::{ApiResource, NotUsed, Object};
use serde::Deserialize;
use tokio::time::timeout;

use super::Mirror;
use super::parent::Candidate;
use crate::replication::Holder;
use crate::replication::operator::{OwnObjects, ordinal};
use crate::source::ApiError;

const MEMBERS_FILE: &str = "parents";
/// The pauses between lists double from the first. How long they get depends on how many mirrors
/// had the same parent.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_FOR_EACH: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: RangeInclusive<Duration> = Duration::from_secs(4)..=Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(2);

/// Whom a mirror may follow. It believes whatever they say.
pub struct Parents {
    /// In the order in which they are tried.
    pub addresses: Vec<SocketAddr>,
    pub pods: Option<Pods>,
}

/// The pods of a group's StatefulSet.
pub struct Pods {
    pub objects: OwnObjects,
    /// Every pod has this peer port.
    pub port: u16,
    /// Other mirrors of the group are followed while no member is current.
    pub trusts_siblings: bool,
    /// If it can be written, it keeps the pods' addresses for a restart without the API server.
    pub directory: PathBuf,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct PodStatus {
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
}

impl Pods {
    fn recall_members(&self) -> Vec<SocketAddr> {
        let bytes = crate::small_file::read(&self.directory.join(MEMBERS_FILE)).unwrap_or_default();
        Vec::from_iter(String::from_utf8_lossy(&bytes).lines().flat_map(str::parse))
    }

    fn remember_members(&self, members: &[SocketAddr]) {
        let (directory, text) = (self.directory.clone(), members.iter().join("\n"));
        // A mirror needs no disk, so it neither waits for this nor minds a failure.
        tokio::task::spawn_blocking(move || {
            std::fs::create_dir_all(&directory)?;
            std::fs::write(directory.join(MEMBERS_FILE), text)
        });
    }

    /// The names and peer addresses of the running pods that `selection` takes, by name.
    async fn list(&self, selection: ListParams) -> Result<Vec<(String, SocketAddr)>, ApiError> {
        let (OwnObjects { api, namespace, .. }, kind) =
            (&self.objects, ApiResource::erase::<Pod>(&()));
        let list = async {
            let client = api.client().await;
            let pods = kube::Api::<Object<NotUsed, PodStatus>>::namespaced_with;
            (pods(client, namespace, &kind).list(&selection.fields("status.phase=Running"))).await
        };
        let list = timeout(LIST_TIMEOUT, list).await;
        let list = list.map_err(|_| ApiError::Silent(LIST_TIMEOUT))??;
        let pods = list.into_iter().filter_map(|pod| {
            let address = pod.status.as_ref()?.address?;
            Some((pod.name_any(), SocketAddr::new(address, self.port)))
        });
        Ok(pods.collect())
    }
}

/// What the API server last said of the pods.
pub(super) struct Found {
    members: Vec<SocketAddr>,
    /// The siblings that this mirror may follow, in the order in which it tries them.
    elders: Vec<SocketAddr>,
    /// Its own place among those that the others follow, if it has one.
    pub rank: Option<u32>,
    /// Why there may be no member to ask.
    pub trouble: Option<String>,
    pause: Duration,
    not_before: Instant,
}

impl Found {
    pub fn at_start(pods: Option<&Pods>) -> Self {
        Self {
            members: pods.map_or(Vec::new(), Pods::recall_members),
            elders: Vec::new(),
            rank: None,
            trouble: None,
            pause: FIRST_PAUSE,
            not_before: Instant::now(),
        }
    }

    pub fn end_backoff(&mut self) {
        self.pause = FIRST_PAUSE;
    }
}

impl Mirror {
    /// Those that were given, and then the members that were last found.
    pub(super) fn known_candidates(&self) -> Vec<Candidate> {
        let candidate = |address: &SocketAddr, least| Candidate {
            address: *address,
            least,
            is_sibling: false,
        };
        let mut members = self.standing().found.members.clone();
        fastrand::shuffle(&mut members);
        let given = self.options.parents.addresses.iter();
        let given = given.map(|each| candidate(each, Holder::Mirror));
        let members = members.iter().map(|each| candidate(each, Holder::Member));
        given.chain(members).collect()
    }

    pub(super) fn known_siblings(&self) -> Vec<Candidate> {
        let candidate = |address: &SocketAddr| Candidate {
            address: *address,
            least: Holder::Mirror,
            is_sibling: true,
        };
        self.standing().found.elders.iter().map(candidate).collect()
    }

    /// Whether this search may ask the API server, which may be in trouble itself. The more mirrors
    /// there are, the rarer that gets.
    pub(super) fn may_look_up(&self) -> bool {
        let (standing, now) = (&mut *self.standing(), Instant::now());
        let longest =
            (PAUSE_FOR_EACH * standing.crowd).clamp(*LONGEST_PAUSE.start(), *LONGEST_PAUSE.end());
        let found = &mut standing.found;
        let is_due = now >= found.not_before;
        if is_due {
            found.not_before = now + found.pause.mul_f64(0.5 + fastrand::f64());
            found.pause = longest.min(2 * found.pause);
        }
        is_due
    }

    async fn list_members(&self, pods: &Pods) -> Result<(), String> {
        let set = &pods.objects.set;
        if let Some(tls) = self.options.tls.as_ref().filter(|tls| tls.is_waiting()) {
            let taken = pods.objects.take_mirrors_certificates(tls).await;
            taken.map_err(|cause| cause.to_string())?;
        }
        let selection = ListParams::default().labels("statefulset.kubernetes.io/pod-name");
        let found = pods.list(selection.match_any()).await;
        let found = found.map_err(|cause| format!("cannot list the pods of {set}: {cause}"))?;
        let own = found
            .iter()
            .filter(|(name, _)| ordinal(set, name).is_some());
        let members = Vec::from_iter(own.map(|(_, address)| *address));
        if std::mem::replace(&mut self.standing().found.members, members.clone()) != members {
            pods.remember_members(&members);
        }
        match members.is_empty() {
            true => Err(format!("no pod of {set} is running")),
            false => Ok(()),
        }
    }

    pub(super) async fn look_up_members(&self, pods: &Pods) {
        let trouble = self.list_members(pods).await.err();
        self.standing().found.trouble = trouble;
    }

    /// All mirrors find the same few. One that is among them gets only those before it, so the
    /// first that runs is the one that lists.
    pub(super) async fn look_up_siblings(&self, pods: &Pods) {
        if !pods.trusts_siblings {
            return;
        }
        let mut elders = match pods.objects.siblings().await {
            Ok(all) => all,
            Err(error) => return tracing::debug!(%error, "cannot find the other mirrors"),
        };
        let rank = (elders.iter()).position(|each| Some(*each) == self.options.address);
        match rank {
            Some(rank) => elders.truncate(rank),
            None => fastrand::shuffle(&mut elders),
        }
        let found = &mut self.standing().found;
        (found.elders, found.rank) = (elders, rank.map(|rank| rank as u32));
    }
}
