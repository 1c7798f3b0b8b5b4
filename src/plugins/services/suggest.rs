//! The services and names that someone may have meant, for `explain`.

use itertools::Itertools;

use super::explain::{SHOWN, text};
use super::node::PortPattern;
use super::zone::full_name;
use super::{ClusterName, Lookup, Scope};
use crate::model::{Cluster, Name};
use crate::plugins::nearest::{best, edits};
use crate::plugins::reverse::address_of;
use crate::store::{PortRef, ServiceRef};

/// What the right name in another namespace counts as.
const OTHER_NAMESPACE: usize = 2;

impl Lookup<'_> {
    /// Takes any two labels in a row as a service and its namespace, as a search list adds more.
    /// Outside the cluster's zones, where most names are no mistake, the namespace must be alike too.
    pub(super) fn nearest_services(&self, cluster: Option<&ClusterName<'_>>) -> Vec<Name> {
        let asked = self.query.name;
        let zone = cluster.filter(|name| !name.is_short).map(|name| name.apex);
        let depth = zone.and_then(|zone| asked.depth_in(zone));
        let scope = cluster.map_or(Scope::One(&Cluster::Local), |name| name.scope);
        let labels: Vec<_> = asked
            .labels()
            .take(depth.unwrap_or(4).min(6))
            .filter(|label| *label != b"svc")
            .collect();
        let is_loose = cluster.is_some() || labels.len() == 1;
        let served = self
            .store
            .all_services()
            .filter(|each| match scope {
                Scope::One(cluster) => each.cluster() == cluster,
                Scope::Set => each.is_exported(),
                Scope::Imports => false,
            })
            .filter(|each| each.is_defined() && each.has_targets() && !self.is_ignored(each))
            .filter(|each| self.hides(each).is_none());
        best(served.filter_map(|service| {
            let key = &service.key();
            let score = |(at, label): (usize, &&[u8])| {
                let name = edits(label, key.name().as_bytes())?;
                let namespace = labels
                    .get(at + 1)
                    .and_then(|next| edits(next, key.namespace().as_bytes()));
                Some(name + namespace.or((is_loose && name == 0).then_some(OTHER_NAMESPACE))?)
            };
            let score = labels.iter().enumerate().filter_map(score).min()?;
            let zone = zone.unwrap_or(self.zones.zone_of(key.platform()).name.as_ref());
            Some((
                score,
                full_name(zone, key, None).filter(|name| name.as_ref() != asked)?,
            ))
        }))
    }

    /// For an address without a name: the services that have it, and leave it out.
    pub fn leaving_out(&self) -> Vec<ServiceRef<'static>> {
        let Some(address) = address_of(self.query.name) else {
            return Vec::new();
        };
        let has_it =
            |service: &ServiceRef<'_>| service.left_out().any(|each| each.address == Some(address));
        self.store
            .all_services()
            .filter(|service| service.cluster().member().is_none())
            .filter(has_it)
            .take(SHOWN)
            .map(ServiceRef::into_owned)
            .collect()
    }

    /// Adds to the step of a name that went past all our zones the services that may have been meant.
    pub fn suggest(&self) {
        self.query.amend_trace(|step| {
            if step.nearest.is_empty() && step.services.is_empty() {
                (step.services, step.nearest) = (self.leaving_out(), self.nearest_services(None));
            }
        });
    }

    /// Its endpoints' names if one label is in front of it, and else its ports'.
    pub(super) fn names_below(
        &self,
        asked: &ClusterName<'_>,
        service: &ServiceRef<'_>,
    ) -> Vec<Name> {
        let (zone, key) = (asked.origin(), &service.key());
        if let [label, _, _, _] = asked.labels[..] {
            let names = service
                .endpoints()
                .filter_map(|each| full_name(zone, key, Some(each)));
            let distance = |name: &Name| {
                strsim::osa_distance(
                    &text(label),
                    &text(name.as_ref().labels().next().unwrap_or_default()),
                )
            };
            return names
                .sorted_by_cached_key(distance)
                .unique()
                .take(3)
                .collect();
        }
        let pattern = PortPattern::default();
        let name = |(port, _): (PortRef<'_>, _)| {
            let (name, protocol) = (format!("_{}", port.name?), format!("_{}", port.protocol));
            full_name(zone, key, None)?
                .as_ref()
                .child(&[name.as_bytes(), protocol.as_bytes()])
                .ok()
        };
        pattern
            .select(service)
            .filter_map(name)
            .unique()
            .take(SHOWN)
            .collect()
    }
}
