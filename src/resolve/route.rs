//! Decides whose name a name is.

use smallvec::SmallVec;

use super::{Resolver, Responder};
use crate::model::{Cluster, NameRef, ServiceKeyRef};
use crate::store::{Reader, ZoneIndex};

/// One more than `_port._proto.service.namespace.svc` has: all longer names are equally absent.
const MAX_LABELS: usize = 6;

pub(super) enum Route<'a> {
    Cluster(ClusterName<'a>),
    Zone(&'a ZoneIndex),
    /// The name may exist in a source that has never been read.
    Unsynced(Responder),
    Outside(Responder),
}

/// A name of this cluster, long or short.
pub(super) struct ClusterName<'a> {
    /// The labels that its full form has in front of the cluster's zone.
    pub labels: SmallVec<[&'a [u8]; MAX_LABELS + 1]>,
    /// The owner of the SOA record in a denial. Resolvers ignore one that is not above the name.
    pub apex: NameRef<'a>,
    pub wildcards: bool,
}

impl<'a> ClusterName<'a> {
    fn new(name: NameRef<'a>, depth: usize, apex: NameRef<'a>, wildcards: bool) -> Self {
        let skipped = depth.saturating_sub(MAX_LABELS);
        Self {
            labels: name.labels().take(depth).skip(skipped).collect(),
            apex,
            wildcards,
        }
    }
}

impl Resolver {
    pub(super) fn route<'a>(&'a self, name: NameRef<'a>, store: &Reader<'a>) -> Route<'a> {
        self.route_with(name, store, self.options.short_names)
    }

    /// The most specific zone wins, and the cluster's wins a tie. Short names come last, so that
    /// no service can take over a zone file's name.
    pub(super) fn route_with<'a>(
        &'a self,
        name: NameRef<'a>,
        store: &Reader<'a>,
        short_names: bool,
    ) -> Route<'a> {
        let depth = name.depth_in(self.zone.as_ref());
        if let Some(zone) = store.zone(name, depth.unwrap_or(usize::MAX)) {
            return Route::Zone(zone);
        }
        let cluster_name = match depth {
            Some(depth) => {
                let (apex, wildcards) = (self.zone.as_ref(), self.options.wildcards);
                Some(ClusterName::new(name, depth, apex, wildcards))
            }
            None if short_names => short_name(name, store),
            None => None,
        };
        match cluster_name {
            Some(name) if store.services_synced() => Route::Cluster(name),
            Some(_) => Route::Unsynced(Responder::Cluster),
            None if !store.zones_synced() => Route::Unsynced(Responder::ZoneFile),
            None => match name.depth_in(self.options.bcs_zone.as_ref()) {
                Some(1..) => Route::Outside(Responder::OtherCluster),
                _ => Route::Outside(Responder::Nobody),
            },
        }
    }
}

/// Everything under `svc.` is ours. `service.namespace` looks like any public name, so it and its
/// SRV names are ours only if that service exists, or may.
fn short_name<'a>(name: NameRef<'a>, store: &Reader<'a>) -> Option<ClusterName<'a>> {
    let depth = name.labels().count();
    let top = name.ancestors().nth(depth.checked_sub(1)?)?;
    let mut short = ClusterName::new(name, depth, top, false);

    let service = match short.labels[..] {
        [service, namespace] => Some((service, namespace)),
        [[b'_', ..], service, namespace] | [[b'_', ..], [b'_', ..], service, namespace] => {
            Some((service, namespace))
        }
        _ => None,
    };
    if top.wire() == b"\x03svc\0" {
        return Some(short);
    }
    let (service, namespace) = service?;
    let key = ServiceKeyRef {
        cluster: &Cluster::Local,
        namespace,
        name: service,
    };
    if store.services_synced() {
        store.service(key)?;
    }
    short.apex = name.ancestors().nth(depth - 2)?;
    short.labels.push(b"svc");
    Some(short)
}
