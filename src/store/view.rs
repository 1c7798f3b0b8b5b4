//! The part of the store that is replaced whole on each write. Its maps share what did not change.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use immutable_chunkmap::map::Map;

use super::stamps::Revision;
use super::{Service, ZoneIndex};
use crate::model::{Cluster, Label, Name, NameRef, Object, ObjectId, ServiceKey};

/// A write copies one chunk of each map that it touches, so chunks are kept small.
type Index<K, V> = Map<K, V, 64>;

#[derive(Clone, Default)]
pub(super) struct View {
    pub revision: Revision,
    /// The node has all that its group had when it joined.
    pub caught_up: bool,
    pub services_synced: bool,
    pub zones_synced: bool,
    /// For `*` as the service, and to know whether a namespace has names below it.
    pub by_namespace: Index<ServiceKey, Arc<Service>>,
    /// For `*` as the namespace, so it has only BCS services.
    pub by_name: Index<(Label, ServiceKey), Arc<Service>>,
    /// For PTR records.
    pub by_address: Index<(IpAddr, ServiceKey), ()>,
    /// How many Namespace objects there are of each name.
    pub namespaces: Index<(Cluster, Label), usize>,
    /// How many pods in a namespace have an address.
    pub pods: Index<(Cluster, Label, IpAddr), usize>,
    /// Custom domains' entries, with those below one name next to each other.
    pub by_path: Index<(Path, ObjectId), Arc<Object>>,
    pub by_origin: Arc<HashMap<Name, Arc<ZoneIndex>>>,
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
pub(super) fn count<K: Ord + Clone>(all: &mut Index<K, usize>, key: K, step: isize) {
    match all.get(&key).unwrap_or(&0).saturating_add_signed(step) {
        0 => all.remove_cow(&key),
        count => all.insert_cow(key, count),
    };
}
