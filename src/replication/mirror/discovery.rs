//! A mirror's candidates: those that it is given, and in Kubernetes those that it finds.
//!
//! There may be a mirror on every machine, so none watches pods. Each lists a few, and only while
//! it looks for a parent.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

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

/// So many siblings, the first by name, may be followed.
const ELDERS: u32 = 16;
const MEMBERS_FILE: &str = "parents";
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
    /// The labels of the other mirrors that are followed while no member is current.
    pub siblings: Option<String>,
    /// If it can be written, it keeps the pods' addresses for a restart without the API server.
    pub directory: PathBuf,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct PodStatus {
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
}

impl Pods {
    pub(super) fn recall_members(&self) -> Vec<SocketAddr> {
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

impl Mirror {
    /// Those that were given, and then the members that were last found.
    pub(super) fn known_candidates(&self) -> Vec<Candidate> {
        let candidate = |address: &SocketAddr, least| Candidate {
            address: *address,
            least,
            is_sibling: false,
        };
        let mut members = self.standing().members.clone();
        fastrand::shuffle(&mut members);
        let given = self.options.parents.addresses.iter();
        let given = given.map(|each| candidate(each, Holder::Mirror));
        let members = members.iter().map(|each| candidate(each, Holder::Member));
        given.chain(members).collect()
    }

    /// The error says why there is no member to ask.
    pub(super) async fn find_members(&self, pods: &Pods) -> Result<(), String> {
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
        if std::mem::replace(&mut self.standing().members, members.clone()) != members {
            pods.remember_members(&members);
        }
        match members.is_empty() {
            true => Err(format!("no pod of {set} is running")),
            false => Ok(()),
        }
    }

    /// All mirrors find the same few. One that is among them gets only those before it, so the
    /// first that runs is the one that lists.
    pub(super) async fn find_siblings(&self, pods: &Pods) -> Vec<Candidate> {
        let Some(labels) = &pods.siblings else {
            return Vec::new();
        };
        let selection = ListParams::default().labels(labels).limit(ELDERS);
        let found = pods.list(selection).await.unwrap_or_else(|error| {
            tracing::debug!(error = error.to_string(), "cannot list the other mirrors");
            Vec::new()
        });
        let mut elders = Vec::from_iter(found.into_iter().map(|(_, address)| address));
        let rank = (elders.iter()).position(|each| Some(*each) == self.options.address);
        self.standing().rank = rank.map(|rank| rank as u32);
        match rank {
            Some(rank) => elders.truncate(rank),
            None => fastrand::shuffle(&mut elders),
        }
        let candidate = |address| Candidate {
            address,
            least: Holder::Mirror,
            is_sibling: true,
        };
        elders.into_iter().map(candidate).collect()
    }
}
