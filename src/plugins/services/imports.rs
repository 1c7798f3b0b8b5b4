//! The ServiceImports of the Multi-Cluster Services API, for the zones of the option `multicluster`.

use std::collections::BTreeMap;

use super::Lookup;
use super::node::{Node, Services, below_services};
use crate::model::{
    Aspect, Claim, Cluster, Endpoint, EndpointSet, Fact, Import, ImportedEndpoints, Label, Labels,
    Object, ObjectKey, Platform, ServiceSpec, Standing,
};
use crate::store::ServiceRef;

fn spec(claim: Claim, import: &Import) -> Object {
    Object::Service(ServiceSpec {
        claim,
        addresses: match import.is_headless {
            true => [].into(),
            false => import.addresses.clone(),
        },
        aliases: [].into(),
        external_name: None,
        ports: import.ports.clone(),
    })
}

impl<'a> Lookup<'a> {
    pub(super) fn import(
        &self,
        namespace: &[u8],
        name: &[u8],
    ) -> Option<(&'a ObjectKey, &'a Import)> {
        let mut all = self.store.details(Aspect::Imports, namespace, name);
        all.find_map(|(key, fact)| match fact {
            Fact::Import(import) => Some((key, import)),
            _ => None,
        })
    }

    fn slice(&self, claim: Claim, slice: &ImportedEndpoints) -> Object {
        let pods = slice
            .pod_names
            .iter()
            .filter(|_| self.zones.options.pod_names);
        let pods = BTreeMap::from_iter(pods.cloned());
        let named = |endpoint: &Endpoint| {
            let pod = pods.get(&endpoint.address);
            Endpoint {
                hostname: endpoint.hostname.as_ref().or(pod).cloned(),
                ..endpoint.clone()
            }
        };
        Object::Endpoints(EndpointSet {
            claim,
            endpoints: slice.endpoints.iter().map(named).collect(),
            ports: slice.ports.clone(),
            left_out: [].into(),
        })
    }

    /// The import as one service for each cluster that exports it. That of [`Cluster::Local`] has
    /// the slices that name no cluster.
    fn by_cluster(&self, claim: &Claim, (key, import): (&ObjectKey, &Import)) -> Services<'a> {
        let (
            options,
            Claim {
                namespace, name, ..
            },
        ) = (&self.zones.options, claim);
        let mut slices = BTreeMap::from([(Cluster::Local, Vec::new())]);
        let all = (self.store).details(
            Aspect::ImportedEndpoints,
            namespace.as_bytes(),
            name.as_bytes(),
        );
        for (key, fact) in all.take_while(|_| !options.no_endpoints) {
            if let Fact::ImportedEndpoints(slice) = fact
                && options.labels.iter().all(|it| it.matches(&slice.labels))
            {
                let cluster = slice
                    .cluster
                    .clone()
                    .map_or(Cluster::Local, Cluster::Member);
                let object = (key.clone(), self.slice(claim.clone(), slice));
                slices.entry(cluster).or_default().push(object);
            }
        }
        let service = |(cluster, slices): (_, Vec<_>)| {
            let own = (key.clone(), spec(claim.clone(), import));
            ServiceRef::of(&cluster, slices.into_iter().chain([own]))
        };
        let all = slices.into_iter().filter_map(service);
        all.filter(|each| each.has_targets() && !self.is_ignored(each))
            .collect()
    }

    /// An import that the block serves, and [its service in each cluster](Self::by_cluster).
    pub(super) fn exports_of(
        &self,
        namespace: &[u8],
        name: &[u8],
    ) -> Option<(&'a Import, Services<'a>)> {
        let is_shown = self.hides_namespace(&Cluster::Local, namespace).is_none();
        let import = self.import(namespace, name).filter(|_| is_shown)?;
        let claim = Claim {
            platform: Platform::Kubernetes,
            namespace: Label::from_bytes(namespace)?,
            name: Label::from_bytes(name)?,
            standing: Standing::Own,
            labels: Labels::default(),
            exported: false,
        };
        Some((import.1, self.by_cluster(&claim, import)))
    }

    /// `below` are the labels in front of the import's name. An endpoint's are `host.cluster`.
    pub(super) fn imported(
        &self,
        below: &[&'a [u8]],
        (namespace, name): (&[u8], &[u8]),
    ) -> Node<'a> {
        let needs_slices = !self.zones.options.no_endpoints;
        let needed = [Aspect::Imports].into_iter();
        let mut needed = needed.chain(needs_slices.then_some(Aspect::ImportedEndpoints));
        if let Some(aspect) = needed.find(|each| !self.store.has_listed(*each)) {
            return Node::Unlisted(aspect);
        }
        let Some((import, all)) = self.exports_of(namespace, name) else {
            return Node::Absent;
        };
        let of = |id: Option<&[u8]>| {
            let is_its =
                |each: &&ServiceRef<'_>| each.cluster().member().map(Label::as_bytes) == id;
            Services::from_iter(all.iter().filter(is_its).cloned())
        };
        // Its endpoints must not stand in for an address that it has not been given yet.
        let awaits_address = !import.is_headless && import.addresses.is_empty();
        match *below {
            [] if awaits_address => Node::Empty,
            [] if all.is_empty() => Node::Absent,
            [] => Node::Services(all),
            [.., [b'_', ..]] if awaits_address => Node::Absent,
            [.., [b'_', ..]] => below_services(all, below, false),
            [host, cluster] => below_services(of(Some(cluster)), &[host], false),
            [cluster] if !of(Some(cluster)).is_empty() => Node::Empty,
            _ => below_services(of(None), below, false),
        }
    }
}
