//! The names that someone may have meant.

use itertools::Itertools;

use crate::model::{Cluster, Name, NameRef};
use crate::resolve::Lookup;
use crate::resolve::cluster_zone::full_name;
use crate::resolve::route::{ClusterName, Scope};

const SHOWN: usize = 5;
/// What the right name in another namespace counts as.
const OTHER_NAMESPACE: usize = 2;

/// Nothing unless few edits, for its length, make `asked` into `other`.
fn edits(asked: &[u8], other: &[u8]) -> Option<usize> {
    let most = asked.len().div_ceil(3).min(3);
    let text = |bytes| String::from_utf8_lossy(bytes);
    let count = (asked.len().abs_diff(other.len()) <= most)
        .then(|| strsim::osa_distance(&text(asked), &text(other)));
    count.filter(|count| *count <= most)
}

fn best(scored: impl Iterator<Item = (usize, Name)>) -> Vec<Name> {
    scored
        .sorted()
        .map(|(_, name)| name)
        .unique()
        .take(SHOWN)
        .collect()
}

pub(super) fn names(asked: NameRef<'_>, all: impl Iterator<Item = Name>) -> Vec<Name> {
    let text = asked.to_string();
    best(all.filter_map(|name| Some((edits(text.as_bytes(), name.to_string().as_bytes())?, name))))
}

impl Lookup<'_, '_> {
    /// Takes any two labels in a row as a service and its namespace, as a search list adds more.
    /// Outside the cluster's zones, where most names are no mistake, the namespace must be alike too.
    pub(super) fn nearest_services(
        &self,
        asked: NameRef<'_>,
        cluster: Option<&ClusterName<'_>>,
    ) -> Vec<Name> {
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
                Scope::One(cluster) => each.key().cluster() == cluster,
                Scope::Set => each.is_exported(),
            })
            .filter(|each| each.is_defined() && each.has_targets() && !self.is_ignored(each));
        best(served.filter_map(|service| {
            let key = service.key();
            let score = |(at, label): (usize, &&[u8])| {
                let name = edits(label, key.name().as_bytes())?;
                let namespace = labels
                    .get(at + 1)
                    .and_then(|next| edits(next, key.namespace().as_bytes()));
                Some(name + namespace.or((is_loose && name == 0).then_some(OTHER_NAMESPACE))?)
            };
            let score = labels.iter().enumerate().filter_map(score).min()?;
            let zone = zone.unwrap_or(self.resolver.zone_of(key.platform()).name.as_ref());
            Some((
                score,
                full_name(zone, key, None).filter(|name| name.as_ref() != asked)?,
            ))
        }))
    }
}
