//! The part of the store that is replaced whole on each write. Its maps share what did not change.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::addresses::Addresses;
use super::details::Details;
use super::journal::Journal;
use super::pods::Pods;
use super::stamps::Generation;
use super::unloaded::OnDemand;
use super::{Moment, PodRef, PodState, Rules, Service, ServiceRef, Synced, ZoneIndex};
use crate::model::{
    Cluster, Label, MemberCluster, Name, NameRef, ObjectId, Ordered, Packed, PodMark,
    ServiceKeyRef, keys_past, ordered_by,
};

#[derive(Clone)]
pub(super) struct ByKey(pub Service);
ordered_by!(ByKey, |it| it.0.key());

#[derive(Clone)]
pub(super) struct ByName(pub Service);
ordered_by!(ByName, |it| {
    let key = it.0.key();
    (key.name, key)
});

#[derive(Clone)]
pub(super) struct ByNamespaceAndName(pub Service);
ordered_by!(ByNamespaceAndName, |it| {
    let key = it.0.key();
    (key.namespace, key.name, key)
});

#[derive(Clone, Default)]
pub(super) struct View {
    pub generation: Generation,
    pub synced: Synced,
    pub moment: Moment,
    /// While this is `Some`, the indexes of services are empty: see [`super::unloaded`].
    pub on_demand: Option<Arc<OnDemand>>,
    /// The same for the index of pods.
    pub lacks_pods: bool,
    /// By the bytes of their ids.
    pub members: Arc<HashMap<Box<[u8]>, Arc<Member>>>,
    /// The cluster set: exported services.
    pub exports: Ordered<ByNamespaceAndName, ()>,
    /// For `*` as the service, and to know whether a namespace has names below it.
    pub by_key: Ordered<ByKey, ()>,
    /// For `*` as the namespace, so it has only BCS services.
    pub by_name: Ordered<ByName, ()>,
    pub by_address: Addresses,
    /// How many Namespace objects there are of each name.
    pub namespaces: Ordered<(Cluster, Label), usize>,
    pub pods: Pods,
    pub details: Details,
    pub rules: Rules,
    /// The services that only objects of other namespaces claim.
    pub foreign: Ordered<ByKey, ()>,
    /// Custom domains' entries, with those below one name next to each other.
    pub by_path: Ordered<(Path, ObjectId), Packed>,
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
    /// In the order of their keys.
    pub fn services_from<'a>(
        &'a self,
        start: ServiceKeyRef<'_>,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        keys_past(&self.by_key, &|held| held.0.key() < start).map(|held| &held.0)
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.by_key.into_iter().map(|(held, ())| &held.0)
    }

    /// Slower than asking moka.
    pub fn service(&self, key: ServiceKeyRef<'_>) -> Option<&Service> {
        self.services_from(key).next().filter(|it| it.key() == key)
    }

    pub fn state_of(&self, stored: &PodRef) -> PodState {
        let pod = stored.view();
        let has_pod = |(key, mark): &(ServiceKeyRef<'_>, Option<PodMark>)| {
            let is_this_one = if mark.is_some() {
                *mark == PodMark::of(pod.name())
            } else {
                !pod.host_network
            };
            is_this_one && key.namespace == pod.namespace().as_bytes()
        };
        let all = (pod.addresses()).flat_map(|address| self.by_address.services_at(address));
        let keys = all.filter(has_pod).map(|(key, _)| key).sorted().dedup();
        PodState {
            pod: stored.clone(),
            services: keys.map(ServiceKeyRef::to_key).collect(),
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
