//! The names of member clusters, and of the set that all clusters export their services to.

use std::sync::Arc;

use super::services::{ClusterName, Scope, ServiceZones};
use super::{Registration, Setup, kubernetes, unsynced};
use crate::config::ConfigError;
use crate::metrics::Responder;
use crate::model::NameRef;
use crate::query::{Answer, Catalog, Cause, Outcome, Plugin, Query, Step};
use crate::store::{Member, ServiceRef};

pub const PLUGIN: Registration = Registration::without_directive("clusters", build);

struct Clusters {
    services: Arc<ServiceZones>,
    /// There may be member clusters, so their names cannot be denied until that is known.
    awaits_members: bool,
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    if !setup.block.platforms.is_empty() {
        setup.add(Clusters {
            services: kubernetes::services(setup)?,
            awaits_members: setup.config.sources.members.are_wanted(),
        });
    }
    Ok(())
}

impl Plugin for Clusters {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn zone_depth(&self, query: &Query<'_>, _: usize) -> Option<usize> {
        match self.services.set.depth_of(query.name) {
            Some(depth) => (self.awaits_members || query.store().synced().members).then_some(depth),
            None => self.member(query).map(|(depth, ..)| depth),
        }
    }

    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let synced = query.store().synced();
        let Some(depth) = query.depth() else {
            let is_unlisted = self.awaits_members && !synced.members && !query.is_in_a_zone();
            return match is_unlisted && self.services.is_under_bcs_zone(query.name) {
                true => Outcome::Doubt(Responder::OtherCluster),
                false => Outcome::Pass,
            };
        };
        if !query.name.is_in(&self.services.set.name) {
            return self.answer_for_member(query);
        }
        if !synced.members || !synced.services {
            return unsynced::failure(query, Responder::Kubernetes);
        }
        let name = ClusterName {
            scope: Scope::Set,
            ..ClusterName::new(&self.services.set, query.name, depth)
        };
        self.services.look_up(query).answer(&name).into()
    }

    fn list_service<'a>(
        &'a self,
        query: &Query<'a>,
        service: &ServiceRef<'a>,
        catalog: &mut Catalog<'_>,
    ) {
        let (zones, lookup) = (&self.services, self.services.look_up(query));
        if let Some(id) = service.cluster().member()
            && let Ok(origin) = zones.bcs_zone.as_ref().child(&[id.as_bytes()])
        {
            lookup.list_service(origin.as_ref(), service, catalog);
        }
        if service.is_exported() && self.awaits_members {
            lookup.list_service(zones.set.name.as_ref(), service, catalog);
        }
    }
}

impl Clusters {
    /// For a name in a member's zone: how far below its top it is, that top, and the member.
    fn member<'a>(&self, query: &Query<'a>) -> Option<(usize, NameRef<'a>, &'a Member)> {
        let depth = query
            .name
            .depth_in(self.services.bcs_zone.as_ref())?
            .checked_sub(1)?;
        let apex = query.name.ancestors().nth(depth)?;
        Some((depth, apex, query.store().member(apex.labels().next()?)?))
    }

    fn answer_for_member<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let Some((depth, apex, Member { cluster, state })) = self.member(query) else {
            return Outcome::Pass;
        };
        let name = ClusterName {
            apex,
            scope: Scope::One(cluster),
            ..ClusterName::new(&self.services.bcs, query.name, depth)
        };
        let lookup = self.services.look_up(query);
        // While a kind that was added later has not synced, the others' names are still worth giving.
        let is_held = || state.heartbeat.is_some() && !lookup.is_absent(&name);
        if query.store().synced().members && (state.has_synced || is_held()) {
            return lookup.answer(&name).into();
        }
        query.trace(|| {
            let why = state.reason.as_deref().unwrap_or("it is being listed");
            let mut step = Step::unsynced(format!("Its member cluster has never synced: {why}."));
            step.member = Some(state.id.clone());
            step
        });
        Answer::server_failure(Responder::OtherCluster)
            .because(Cause::NOT_SYNCED)
            .into()
    }
}

#[cfg(test)]
mod tests;
