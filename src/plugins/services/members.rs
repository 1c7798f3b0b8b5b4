//! Which clusters' services a name of the set stands for, and what a member's own names mean.

use itertools::Itertools;

use super::Lookup;
use super::node::Services;
use crate::model::{Cluster, Health, MemberCluster, Name, NameRef, Platform, ServiceKeyRef};
use crate::store::ServiceRef;

impl<'a> Lookup<'a> {
    /// Each cluster's export of a name, its Kubernetes Service first, with its state unless it is the
    /// local one.
    pub(super) fn exporters(
        &self,
        namespace: &[u8],
        name: &[u8],
    ) -> Vec<(ServiceRef<'a>, Option<&'a MemberCluster>)> {
        let all = self.store.exports(namespace, Some(name));
        let all = all.filter_map(|each| self.as_served(each));
        let one_each = all.coalesce(|bcs, next| match bcs.cluster() == next.cluster() {
            true => Ok(next),
            false => Err((bcs, next)),
        });
        let with_state = |service: ServiceRef<'a>| match service.cluster().member() {
            None => Some((service, None)),
            Some(id) => {
                let state = &self.store.member(id.as_bytes())?.state;
                (state.has_synced || state.heartbeat.is_some()).then_some((service, Some(state)))
            }
        };
        one_each.filter_map(with_state).collect()
    }

    /// The exports of the healthy clusters. The local one is, as it is where this runs. With none, it
    /// is those that still counted as healthy when the last was heard from: all that were lost
    /// together, and none that was given up before.
    pub(super) fn union(&self, namespace: &[u8], name: &[u8]) -> Services<'a> {
        let is_healthy = |state: Option<&MemberCluster>| {
            state.is_none_or(|state| state.health == Health::Normal)
        };
        let mut all = self.exporters(namespace, name);
        if all.iter().any(|(_, state)| is_healthy(*state)) {
            all.retain(|(_, state)| is_healthy(*state));
        } else {
            let last_heard = all
                .iter()
                .filter_map(|(_, state)| (*state)?.heartbeat)
                .max();
            all.retain(|(_, state)| {
                state.is_some_and(|state| state.lost_at.max(state.heartbeat) >= last_heard)
            });
        }
        // A CNAME cannot stand beside addresses.
        if all
            .iter()
            .any(|(service, _)| service.external_name().is_none() && service.has_targets())
        {
            all.retain(|(service, _)| service.external_name().is_none());
        }
        all.into_iter().map(|(service, _)| service).collect()
    }

    /// What a name in one of `cluster`'s objects means here: its short names and its cluster domain
    /// are its own.
    pub(super) fn as_meant_in(&self, cluster: &Cluster, whole: NameRef<'_>) -> Name {
        let zones = self.zones;
        let moved = || {
            let id = cluster.member()?;
            let mut labels: Vec<_> = whole.labels().collect();
            match (whole.depth_in(zones.kubernetes.name.as_ref()), &labels[..]) {
                (Some(depth @ 1..), _) if labels[depth - 1] == b"svc" => labels.truncate(depth),
                (Some(_), _) => return None,
                (None, [.., b"svc"]) => {}
                (None, &[name, namespace]) => {
                    // If only the local cluster has it, it must be absent there and not found here.
                    let has = |cluster| {
                        self.store.service(ServiceKeyRef {
                            cluster,
                            platform: Platform::Bcs,
                            namespace,
                            name,
                        })
                    };
                    has(cluster).or_else(|| has(&Cluster::Local))?;
                    labels.push(b"svc");
                }
                _ => return None,
            }
            labels.push(id.as_bytes());
            zones.bcs_zone.as_ref().child(&labels).ok()
        };
        moved().unwrap_or_else(|| whole.to_name())
    }
}
