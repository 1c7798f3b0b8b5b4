//! The part of the store that is replaced whole on each write. Its maps share what did not change.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::details::Details;
use super::journal::Journal;
use super::pods::Pods;
use super::stamps::Generation;
use super::{Moment, PodRef, PodState, Rules, Service, ServiceRef, Synced, ZoneIndex};
use crate::model::{
    Cluster, Label, MemberCluster, Name, NameRef, Object, ObjectId, Ordered, Platform, PodMark,
    ServiceKey, ServiceKeyRef, entries_from,
};

#[derive(Clone, Default)]
pub(super) struct View {
    pub generation: Generation,
    pub synced: Synced,
    pub moment: Moment,
    /// By the bytes of their ids.
    pub members: Arc<HashMap<Box<[u8]>, Arc<Member>>>,
    /// The cluster set: exported services by namespace and name.
    pub exports: Ordered<(Label, Label, ServiceKey), Arc<Service>>,
    /// For `*` as the service, and to know whether a namespace has names below it.
    pub by_namespace: Ordered<ServiceKey, Arc<Service>>,
    /// For `*` as the namespace, so it has only BCS services.
    pub by_name: Ordered<(Label, ServiceKey), Arc<Service>>,
    /// For PTR records, and for the services of a pod, so it has only the local cluster's.
    pub by_address: Ordered<(IpAddr, ServiceKey), Option<PodMark>>,
    /// How many Namespace objects there are of each name.
    pub namespaces: Ordered<(Cluster, Label), usize>,
    pub pods: Pods,
    pub details: Details,
    pub rules: Rules,
    /// The services that only objects of other namespaces claim.
    pub foreign: Ordered<ServiceKey, Arc<Service>>,
    /// Custom domains' entries, with those below one name next to each other.
    pub by_path: Ordered<(Path, ObjectId), Arc<Object>>,
    pub by_origin: Arc<HashMap<Name, Arc<ZoneIndex>>>,
    pub service_changes: Journal<ServiceRef<'static>>,
    pub pod_changes: Journal<PodState>,
}

/// A member cluster, with what its services' keys call it.
pub struct Member {
    pub cluster: Cluster,
    pub state: MemberCluster,
}

impl View {
    /// Slower than asking moka, as it makes a whole key.
    pub fn service(&self, key: ServiceKeyRef<'_>) -> Option<&Arc<Service>> {
        let (namespace, name) =
            Label::from_bytes(key.namespace).zip(Label::from_bytes(key.name))?;
        (self.by_namespace).get(&ServiceKey::new(
            key.cluster.clone(),
            key.platform,
            namespace,
            name,
        ))
    }

    /// The services that have `address`, each with the pod that it says is there.
    pub fn services_at<'a>(
        &'a self,
        cluster: &'a Cluster,
        address: IpAddr,
    ) -> impl Iterator<Item = (&'a ServiceKey, Option<PodMark>)> {
        let first = ServiceKey::lowest(cluster.clone(), Platform::Bcs, None);
        let all = entries_from(&self.by_address, &(address, first));
        all.map_while(move |((held, key), mark)| {
            (*held == address && key.cluster() == cluster).then_some((key, *mark))
        })
    }

    pub fn state_of(&self, pod: &PodRef) -> PodState {
        let has_pod = |(key, mark): &(&ServiceKey, Option<PodMark>)| {
            let is_this_one = if mark.is_some() {
                *mark == PodMark::of(pod.name())
            } else {
                !pod.host_network
            };
            is_this_one && key.namespace().as_str() == pod.namespace()
        };
        let all = pod
            .addresses()
            .flat_map(|address| self.services_at(&Cluster::Local, address));
        let services = all
            .filter(has_pod)
            .map(|(key, _)| key.clone())
            .sorted()
            .dedup()
            .collect();
        PodState {
            pod: pod.clone(),
            services,
        }
    }
}

/// A name in wire form, but with its labels from the right.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path(Arc<[u8]>);

impl Path {
    pub fn of(name: NameRef<'_>) -> Self {
        let labels: Vec<_> = name.labels().collect();
        let spelled = labels.into_iter().rev();
        let spelled = spelled
            .flat_map(|label| std::iter::once(label.len() as u8).chain(label.iter().copied()));
        Self(spelled.collect())
    }

    pub fn is_in(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }
}

/// Counts one more or one fewer of `key`.
pub(super) fn count<K: Ord + Clone>(all: &mut Ordered<K, usize>, key: K, step: isize) {
    match all.get(&key).unwrap_or(&0).saturating_add_signed(step) {
        0 => all.remove_cow(&key),
        count => all.insert_cow(key, count),
    };
}
