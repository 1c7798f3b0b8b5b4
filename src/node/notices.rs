//! What the log says about the records.

use super::Node;
use crate::model::DomainEntry;
use crate::store::{Event, ServiceRef};

pub fn log_displaced(event: &Event) {
    let (before, after) = (event.before(), event.after());
    for (object, winner) in after.iter().flat_map(ServiceRef::displaced) {
        let mut known = before.iter().flat_map(ServiceRef::displaced);
        if !known.any(|pair| (&pair.0, &pair.1) == (&object, &winner)) {
            tracing::warn!(
                service = %event.key(),
                ignored = object.to_string(),
                served = winner.to_string(),
                "two objects claim one service"
            );
        }
    }
}

/// Says what a restart serves before any source has been heard from.
pub fn log_stored(node: &Node, expects_source: bool) {
    let applied = node.state.applied();
    for source in applied
        .records
        .sources()
        .filter(|source| source.cluster.member().is_none())
    {
        let objects = applied.records.count(source);
        let age_seconds = applied.age(source).map(|age| age.as_secs());
        match node.report(source) {
            Some(_) => tracing::info!(%source, objects, age_seconds, "serving stored records"),
            None if *source == DomainEntry::source() => {
                tracing::info!(objects, "serving stored custom domains")
            }
            None => tracing::warn!(
                %source, objects, age_seconds,
                "serving stored records that no flag keeps current; \
                 DELETE /v1/sources/{source} removes them"
            ),
        }
    }
    if expects_source && node.reports.is_empty() {
        tracing::warn!("no source of names; add --zones, --kubeconfig or --in-cluster");
    }
}
