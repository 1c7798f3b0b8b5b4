//! Decides whose name a name is.

use smallvec::SmallVec;

use super::cluster_zone::ClusterZone;
use super::{Lookup, Responder, reverse};
use crate::model::{Cluster, NameRef, Platform, ServiceKeyRef};
use crate::store::ZoneIndex;

/// One more than `_port._proto.service.namespace.svc` has: all longer names are equally absent.
const MAX_LABELS: usize = 6;

pub(super) enum Route<'a> {
    Cluster(ClusterName<'a>),
    Zone(&'a ZoneIndex),
    /// The name may exist in a source that has never been read.
    Unsynced(Responder),
    /// So may this one, but most names like it are outside names. An upstream's answer is passed
    /// on, and its denial is not.
    Doubtful(Responder),
    Outside(Responder),
}

/// A name of this cluster, long or short.
pub(super) struct ClusterName<'a> {
    pub zone: &'a ClusterZone,
    /// The labels that its full form has in front of the zone.
    pub labels: SmallVec<[&'a [u8]; MAX_LABELS + 1]>,
    /// The owner of the SOA record in a denial. Resolvers ignore one that is not above the name.
    pub apex: NameRef<'a>,
    pub is_short: bool,
    /// It is ours only if a source that has not synced turns out to have the service.
    is_doubtful: bool,
}

impl<'a> ClusterName<'a> {
    fn new(zone: &'a ClusterZone, name: NameRef<'a>, depth: usize) -> Self {
        let skipped = depth.saturating_sub(MAX_LABELS);
        Self {
            zone,
            labels: name.labels().take(depth).skip(skipped).collect(),
            apex: zone.name.as_ref(),
            is_short: false,
            is_doubtful: false,
        }
    }

    /// Whose services it can name, the preferred first.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> + use<> {
        let own = self.zone.platform;
        std::iter::once(own).chain((!self.is_short).then_some(own.other()))
    }
}

impl<'a> Lookup<'a, '_> {
    /// The most specific zone wins, and the cluster's win a tie. Short names come last, so that
    /// no service can take over a zone file's name.
    pub(super) fn route<'q>(&self, name: NameRef<'q>, short_names: bool) -> Route<'q>
    where
        'a: 'q,
    {
        let (resolver, store) = (self.resolver, self.store);
        let own = [&resolver.kubernetes, &resolver.bcs].into_iter();
        let own = own.filter_map(|zone| Some((name.depth_in(zone.name.as_ref())?, zone)));
        let own = own.min_by_key(|(depth, _)| *depth);
        let synced = store.services_synced();
        let unsynced_address = !synced && reverse::address_of(name).is_some();

        if let Some(zone) = store.zone(name, own.map_or(usize::MAX, |(depth, _)| depth)) {
            // A zone file's record is worth giving meanwhile; its denial might be false.
            return match unsynced_address && zone.node(name).is_none() {
                true => Route::Unsynced(Responder::ZoneFile),
                false => Route::Zone(zone),
            };
        }
        let cluster_name = match own {
            Some((depth, zone)) => Some(ClusterName::new(zone, name, depth)),
            None if short_names => self.short_name(name),
            None => None,
        };
        match cluster_name {
            Some(name) if synced => Route::Cluster(name),
            Some(name) if !name.is_doubtful => Route::Unsynced(name.zone.responder()),
            _ if !store.zones_synced() => Route::Unsynced(Responder::ZoneFile),
            Some(_) => Route::Doubtful(Responder::Bcs),
            None if unsynced_address => Route::Doubtful(Responder::Kubernetes),
            None => match name.depth_in(resolver.options.bcs_zone.as_ref()) {
                Some(1..) => Route::Outside(Responder::OtherCluster),
                _ => Route::Outside(Responder::Nobody),
            },
        }
    }

    /// Everything under `svc.` is ours. `service.namespace` looks like any public name, so it and
    /// its SRV names are ours only if that service exists, or may.
    fn short_name<'q>(&self, name: NameRef<'q>) -> Option<ClusterName<'q>>
    where
        'a: 'q,
    {
        let depth = name.labels().count();
        let mut short = ClusterName {
            apex: name.ancestors().nth(depth.checked_sub(1)?)?,
            is_short: true,
            ..ClusterName::new(&self.resolver.bcs, name, depth)
        };
        if short.apex.wire() == b"\x03svc\0" {
            return Some(short);
        }
        let ([service, namespace]
        | [[b'_', ..], service, namespace]
        | [[b'_', ..], [b'_', ..], service, namespace]) = short.labels[..]
        else {
            return None;
        };
        let key = ServiceKeyRef {
            cluster: &Cluster::Local,
            platform: Platform::Bcs,
            namespace,
            name: service,
        };
        short.is_doubtful = self.store.service(key).is_none();
        if short.is_doubtful && self.store.services_synced() {
            return None;
        }
        short.apex = name.ancestors().nth(depth - 2)?;
        short.labels.push(b"svc");
        Some(short)
    }
}
