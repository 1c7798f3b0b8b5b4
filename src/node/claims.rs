//! Reports the BCS objects that name a service in another namespace than their own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use crate::model::{Cluster, ObjectKey, ServiceKey};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Isolation keeps it from every client.
    Ignored,
    /// It is served, and the cluster has no such namespace. So `example` in `com` is answered in
    /// place of `example.com`.
    Shadowing,
    /// It is served, in a Namespace of the cluster.
    Served,
}

impl Effect {
    pub const ALL: [(Self, &str); 3] = [
        (Self::Ignored, "ignored"),
        (Self::Shadowing, "shadowing"),
        (Self::Served, "served"),
    ];
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ForeignClaim {
    pub object: ObjectKey,
    service: ServiceKey,
    pub effect: Effect,
}

impl std::fmt::Display for ForeignClaim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (namespace, name) = (self.service.namespace(), self.service.name());
        write!(
            f,
            "spec.metadata names the namespace {namespace}, which is not the object's own"
        )?;
        match self.effect {
            Effect::Ignored => write!(f, "; with isolation it is ignored"),
            Effect::Shadowing => write!(
                f,
                ", so pods get its addresses for the outside name {name}.{namespace}; \
                 isolation would ignore it"
            ),
            Effect::Served => write!(f, "; isolation would ignore it"),
        }
    }
}

impl Node {
    /// Those that lose to a namespace's own objects are not among them, as they never count.
    pub fn foreign_claims(&self) -> Vec<ForeignClaim> {
        let are_ignored = self.settings.load().pipeline.clients.enforces_isolation();
        let (inventory, mut all) = (self.state.store().inventory(), Vec::new());
        for (service, has_namespace) in inventory.foreign_services() {
            // A member's services have no short names, and are not on a pod's search list.
            let effect = match *service.cluster() == Cluster::Local && !has_namespace {
                _ if are_ignored => Effect::Ignored,
                true => Effect::Shadowing,
                false => Effect::Served,
            };
            all.extend(service.objects().map(|object| ForeignClaim {
                object: object.clone(),
                service: service.key().clone(),
                effect,
            }));
        }
        all
    }
}

/// Logs each claim once, unless it is served and harmless. It runs until it is dropped.
pub async fn warn(node: Arc<Node>) {
    let mut known = BTreeSet::new();
    loop {
        // Until then, a Namespace may only seem to be missing.
        if node.state.applied().synced.services {
            let is_audit = node.settings.load().pipeline.clients.has_isolation();
            let claims = node.foreign_claims().into_iter();
            let current =
                BTreeSet::from_iter(claims.filter(|it| is_audit || it.effect != Effect::Served));
            for claim in current.difference(&known) {
                tracing::warn!(object = claim.object.to_string(), "{claim}");
            }
            known = current;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
