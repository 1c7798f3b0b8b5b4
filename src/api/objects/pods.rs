//! The filters and the JSON of pods.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::http::StatusCode;
use itertools::Itertools;
use serde::Serialize;

use super::{Selection, unsynced};
use crate::api::parameters::{ParameterError, Parameters, parse};
use crate::api::{Node, Refusal};
use crate::model::{Phase, Pod, SourceId, Timestamp};
use crate::store::{Inventory, Journal, PodFilter, PodState, Term};

pub struct Pods(PodFilter);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodView<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    /// Those that it has, or last had.
    addresses: Vec<IpAddr>,
    node_name: &'a str,
    phase: Phase,
    host_network: bool,
    owner: Option<&'a str>,
    labels: BTreeMap<&'a str, &'a str>,
    indexed: BTreeMap<&'a str, Vec<&'a str>>,
    services: Vec<&'a str>,
    held: Vec<TenancyView>,
    created_at: String,
    deleted: bool,
    deleted_at: Option<String>,
}

#[derive(Serialize)]
struct TenancyView {
    address: IpAddr,
    since: String,
    until: Option<String>,
}

/// A `+` in a time's offset arrives as a space, unless it was escaped.
fn time(text: &str) -> Result<Timestamp, ParameterError> {
    parse("at", text).or_else(|error| text.replace(' ', "+").parse().map_err(|_| error))
}

impl Selection for Pods {
    type Item = PodState;

    fn new(
        node: &Node,
        mut parameters: Parameters,
        is_watch: bool,
    ) -> Result<Self, ParameterError> {
        let (settings, mut groups) = (node.settings.load(), Vec::<Vec<Term<String>>>::new());
        let has = |address: IpAddr| {
            [
                Term::Holds(address.to_canonical()),
                Term::Held(address.to_canonical()),
            ]
        };
        groups.extend(
            parameters
                .any("podIP")?
                .map(|all| all.into_iter().flat_map(has).collect()),
        );
        for index in &settings.pod_indexes {
            let has = |value| Term::Value(index.clone(), value);
            groups.extend(
                parameters
                    .any(index)?
                    .map(|all| all.into_iter().map(has).collect()),
            );
        }
        for (key, has) in [
            ("nodeName", Term::Node as fn(_) -> _),
            ("namespace", Term::Namespace),
            ("name", Term::Name),
        ] {
            groups.extend(
                parameters
                    .any(key)?
                    .map(|all| all.into_iter().map(has).collect()),
            );
        }
        // Whoever watches expects a deleted pod to be DELETED.
        let deleted = parameters.any("deleted")?.or(is_watch.then(|| vec![false]));
        groups.extend(deleted.map(|all| all.into_iter().map(Term::Deleted).collect()));
        let at = match parameters.any::<String>("at")?.as_deref() {
            None => None,
            Some([text]) => Some(time(text)?),
            Some(_) => return Err(ParameterError::SeveralTimes),
        };
        if is_watch && at.is_some() {
            return Err(ParameterError::TimeInWatch);
        }
        let selector = parameters.one("labelSelector")?.unwrap_or_default();
        let indexes = settings.pod_indexes.join(", ");
        parameters.finish(&format!(
            "podIP, nodeName, namespace, name, deleted, {indexes}, labelSelector and at"
        ))?;
        Ok(Self(PodFilter {
            groups,
            selector,
            at,
        }))
    }

    fn unavailable(node: &Node, inventory: &Inventory) -> Option<Refusal> {
        (!inventory.synced().pods).then(|| match node.report(&Pod::source()) {
            Some(_) => unsynced("pods"),
            None => Refusal(
                StatusCode::NOT_FOUND,
                "pods are not watched; start with --watch-pods".into(),
            ),
        })
    }

    fn is_from(&self, source: &SourceId) -> bool {
        *source == Pod::source()
    }

    fn journal(inventory: &Inventory) -> &Journal<PodState> {
        inventory.pod_changes()
    }

    fn after<'a>(
        &'a self,
        inventory: &'a Inventory,
        last: &str,
    ) -> impl Iterator<Item = PodState> + 'a {
        inventory.pods(&self.0, last)
    }

    fn key(item: &PodState) -> String {
        item.pod.id().to_string()
    }

    fn matches(&self, item: &PodState) -> bool {
        self.0.matches(item.pod.view())
    }

    fn json(&self, PodState { pod, services }: &PodState) -> String {
        let pod = pod.view();
        let latest = pod
            .tenancies
            .iter()
            .max_set_by_key(|each| (each.until.is_none(), each.until));
        let held = pod.tenancies.iter().map(|each| TenancyView {
            address: each.address,
            since: each.since.to_string(),
            until: each.until.map(|time| time.to_string()),
        });
        let view = PodView {
            namespace: pod.namespace(),
            name: pod.name(),
            uid: pod.uid(),
            addresses: latest.iter().map(|each| each.address).collect(),
            node_name: pod.node(),
            phase: pod.phase,
            host_network: pod.host_network,
            owner: Some(pod.owner()).filter(|owner| !owner.is_empty()),
            labels: pod.labels().iter().collect(),
            indexed: pod.values().iter().into_group_map().into_iter().collect(),
            services: services
                .iter()
                .map(|key| key.name().as_str())
                .sorted()
                .dedup()
                .collect(),
            held: held.collect(),
            created_at: pod.created.to_string(),
            deleted: pod.deleted.is_some(),
            deleted_at: pod.deleted.map(|time| time.to_string()),
        };
        serde_json::to_string(&view).unwrap_or_default()
    }
}
