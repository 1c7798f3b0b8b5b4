//! The part of the store that is replaced whole on each write. Its maps share what did not change.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use immutable_chunkmap::map::Map;

use super::stamps::Revision;
use super::{Service, ZoneIndex};
use crate::model::{Cluster, Label, Name, ServiceKey};

/// A write copies one chunk of each map that it touches, so chunks are kept small.
type Index<K, V> = Map<K, V, 64>;

#[derive(Clone, Default)]
pub(super) struct View {
    pub revision: Revision,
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
    pub by_origin: Arc<HashMap<Name, Arc<ZoneIndex>>>,
}
