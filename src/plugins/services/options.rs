//! The options of `kubernetes` that each server block has for itself, and what they make of the
//! services that all blocks share.

use std::collections::{BTreeMap, BTreeSet};

use super::Lookup;
use crate::config::{Config, PodNames};
use crate::model::{Aspect, Cluster, Fact, Label, Platform, Selector};
use crate::store::ServiceRef;

#[derive(Debug, Clone)]
pub struct Options {
    pub ttl: u32,
    pub pods: PodNames,
    pub ignores_empty: bool,
    /// Empty for all.
    pub namespaces: BTreeSet<Label>,
    pub labels: Option<Selector>,
    pub namespace_labels: Option<Selector>,
    pub no_endpoints: bool,
    pub pod_names: bool,
    pub is_zonal: bool,
}

impl Options {
    /// Those of the flags, or of a server without any.
    pub fn of_flags(config: &Config) -> Self {
        Self {
            ttl: config.names.ttl(Platform::Kubernetes),
            pods: config.names.pods(),
            ignores_empty: config.names.ignore_empty_services,
            namespaces: BTreeSet::new(),
            labels: None,
            namespace_labels: None,
            no_endpoints: false,
            pod_names: false,
            is_zonal: false,
        }
    }

    /// What is left to do for each query. The flags come first, and what all blocks agree on was
    /// done as the objects came in.
    pub(super) fn in_effect(&self, config: &Config) -> Self {
        let (names, flags, intake) = (&config.names, &config.sources, config.intake());
        let has_own_namespaces = flags.namespaces.is_none() && self.namespaces != intake.namespaces;
        let are_own = |labels: &Selector| flags.labels.is_none() && *labels != intake.labels;
        Self {
            ttl: names.kubernetes_ttl.unwrap_or(self.ttl),
            pods: names.pods.unwrap_or(self.pods),
            ignores_empty: names.ignore_empty_services || self.ignores_empty,
            namespaces: match has_own_namespaces {
                true => self.namespaces.clone(),
                false => BTreeSet::new(),
            },
            labels: self.labels.clone().filter(are_own),
            pod_names: self.pod_names && !intake.pod_names,
            ..self.clone()
        }
    }
}

impl<'a> Lookup<'a> {
    /// The details that these options rest on, if they have never been listed.
    pub fn unlisted(&self) -> Option<Aspect> {
        let options = &self.zones.options;
        let lacks = |is_needed: bool, aspect| {
            (is_needed && !self.store.has_listed(aspect)).then_some(aspect)
        };
        lacks(options.namespace_labels.is_some(), Aspect::NamespaceLabels)
            .or_else(|| lacks(options.pod_names, Aspect::PodNames))
    }

    /// The option that leaves a Kubernetes namespace out, if one does.
    pub fn hides_namespace(&self, cluster: &Cluster, namespace: &[u8]) -> Option<&'static str> {
        let options = &self.zones.options;
        let is_listed =
            || Label::from_bytes(namespace).is_some_and(|it| options.namespaces.contains(&it));
        if !options.namespaces.is_empty() && !is_listed() {
            return Some("namespaces");
        }
        let selector =
            (options.namespace_labels.as_ref()).filter(|_| *cluster == Cluster::Local)?;
        let mut details = (self.store).details(Aspect::NamespaceLabels, namespace, namespace);
        let is_selected = details.any(
            |(_, fact)| matches!(fact, Fact::NamespaceLabels(labels) if selector.matches(labels)),
        );
        (!is_selected).then_some("namespace_labels")
    }

    /// The same for a service. None leaves out one of BCS.
    pub(super) fn hides(&self, service: &ServiceRef<'_>) -> Option<&'static str> {
        let key = service.is_kubernetes().then(|| service.key_ref())?;
        match &self.zones.options.labels {
            Some(selector) if !service.is_selected_by(selector) => Some("labels"),
            _ => self.hides_namespace(key.cluster, key.namespace),
        }
    }

    /// The service as this block has it, unless it is left out.
    pub fn as_served(&self, service: ServiceRef<'a>) -> Option<ServiceRef<'a>> {
        let options = &self.zones.options;
        if self.hides(&service).is_some() {
            return None;
        }
        let is_edited = options.no_endpoints || options.pod_names;
        if !is_edited || !service.is_kubernetes() || *service.cluster() != Cluster::Local {
            return Some(service);
        }
        if options.no_endpoints {
            return Some(service.keeping(|_| false));
        }
        let key = service.key_ref();
        let slices = (self.store).details(Aspect::PodNames, key.namespace, key.name);
        let pods = slices.flat_map(|(_, fact)| match fact {
            Fact::PodNames(names) => &names[..],
            _ => &[],
        });
        let pods = BTreeMap::from_iter(pods.cloned());
        Some(service.naming(|address| pods.get(&address).cloned()))
    }
}
