//! Puts into words why a name of a cluster has its records, or has none. It is given what the
//! lookup found, and runs only for `explain`.

use std::sync::Arc;

use super::node::Node;
use super::zone::undash;
use super::{ClusterName, Lookup, Scope};
use crate::config::PodNames;
use crate::model::{Cluster, Health, MemberCluster, ObjectId, ObjectKey, Pod, ServiceKeyRef};
use crate::query::Step;
use crate::store::ServiceRef;

/// How many of a wildcard's or an address's services are shown, and of a service's other names.
pub const SHOWN: usize = 20;

pub(super) fn text(label: &[u8]) -> String {
    label.escape_ascii().to_string()
}

fn addresses_rule(service: &ServiceRef<'_>) -> (&'static str, &'static str) {
    match (service.is_kubernetes(), service.is_virtual()) {
        (true, true) => (
            "cluster-ip",
            "A Service's name has its cluster IPs, whether its endpoints are ready or not.",
        ),
        (true, false) => (
            "endpoints",
            "A headless Service's name has its ready endpoints.",
        ),
        (false, true) => (
            "cluster-ip",
            "A BcsService of type ClusterIP or Integration has its clusterIP entries.",
        ),
        (false, false) => (
            "endpoints",
            "A BCS service without cluster IPs has its BcsEndpoint's addresses.",
        ),
    }
}

impl<'a> Lookup<'a> {
    pub(super) fn step(&self, asked: &ClusterName<'a>, node: &Node<'a>) -> Step {
        let mut step = Step::new("absent", "");
        let parts = match asked.labels[..] {
            [ref below @ .., service, namespace, b"svc"] => Some((below, service, namespace)),
            _ => None,
        };
        if let (Some((_, name, namespace)), Scope::One(cluster)) = (parts, asked.scope) {
            let find = |platform| {
                self.store.service(ServiceKeyRef {
                    cluster,
                    platform,
                    namespace,
                    name,
                })
            };
            let all: Vec<_> = asked.platforms().filter_map(find).collect();
            step.services.extend(
                all.iter()
                    .find(|each| each.is_defined())
                    .or(all.first())
                    .cloned()
                    .map(ServiceRef::into_owned),
            );
            step.subject = Some(format!("{}/{}", text(namespace), text(name)));
        }
        if let (Some((_, name, namespace)), Scope::Set) = (parts, asked.scope) {
            step.services = self
                .union(namespace, name)
                .into_iter()
                .take(SHOWN)
                .map(ServiceRef::into_owned)
                .collect();
        }
        if let Scope::One(cluster) = asked.scope {
            step.member = cluster.member().cloned();
        }
        let about_clusters = self.about_clusters(asked);
        if let Node::Services(all) | Node::Host(all, _) | Node::Ports(all, _) = node {
            step.services = all
                .iter()
                .take(SHOWN)
                .map(|each| each.clone().into_owned())
                .collect();
        }
        let (rule, reason) = match (node, &asked.labels[..]) {
            (Node::Absent, _) => {
                step.reason = match (parts, asked.scope) {
                    (Some((_, name, namespace)), Scope::Set)
                        if self.exporters(namespace, name).is_empty() =>
                    {
                        format!(
                            "No cluster that has synced has a service {}/{} with the annotation bcsdns/export: \"true\".",
                            text(namespace),
                            text(name)
                        )
                    }
                    (Some((below, name, namespace)), Scope::Imports) => {
                        self.why_not_imported(below, namespace, name)
                    }
                    _ => self.why_absent(asked, step.services.first()) + &about_clusters,
                };
                step.nearest = match (step.services.first(), parts) {
                    (Some(service), Some(([_, ..], ..))) => self.names_below(asked, service),
                    _ => Vec::new(),
                };
                step.nearest.extend(self.nearest_services(Some(asked)));
                step.rests_on_all_sources = true;
                return step;
            }
            (Node::TooWide, _) => ("wildcard", "The wildcard covers too many services."),
            (Node::Unverified, _) => {
                return Step::unsynced("Pods are verified, and have never synced.");
            }
            (Node::Unlisted(aspect), _) => {
                let source = aspect.source_name();
                return Step::unsynced(format!(
                    "It rests on the source {source}, which has never synced."
                ));
            }
            (Node::Zonal(zonal), _) => {
                (step.rule, step.reason) = ("zonal".into(), zonal.reason());
                return step;
            }
            (Node::Empty, [_, _, b"svc"]) if asked.scope == Scope::Imports => (
                "import",
                "The ServiceImport has not been given an address yet.",
            ),
            (Node::Empty, _) => ("zone", "It exists because names below it can."),
            (Node::Addresses(addresses), [.., b"pod"])
                if self.zones.options.pods == PodNames::Verified =>
            {
                let pods = addresses
                    .iter()
                    .flat_map(|address| self.store.pods_at(*address));
                let key = |id| ObjectKey {
                    source: Arc::new(Pod::source()),
                    id,
                };
                step.objects = pods
                    .take(SHOWN)
                    .map(|pod| key(ObjectId::new(pod.id())))
                    .collect();
                ("pod", "A pod of the namespace has this address.")
            }
            (Node::Addresses(_), [.., b"pod"]) => (
                "pod",
                "With pods insecure, any address is answered in a namespace that exists.",
            ),
            (Node::Apex | Node::Version | Node::Addresses(_), _) => {
                ("zone", "It is one of the zone's own names.")
            }
            (Node::Alias(_), _) => ("external-name", "An ExternalName Service is a CNAME."),
            (Node::Host(..), _) => (
                "endpoint",
                "It names some of the service's ready endpoints.",
            ),
            (Node::Ports(..), _) => ("port", "It names a port of the service."),
            (Node::Services(all), _) => match &all[..] {
                _ if asked.scope == Scope::Set => (
                    "cluster-set",
                    "It has the addresses of the service in each healthy cluster that exports it.",
                ),
                _ if asked.scope == Scope::Imports => (
                    "import",
                    "A ServiceImport has its addresses, or if it is headless, the ready endpoints of every cluster.",
                ),
                [only] => addresses_rule(only),
                _ => (
                    "wildcard",
                    "A wildcard has the addresses of every BCS service that it covers.",
                ),
            },
        };
        let prefix = if asked.is_short {
            "It is a short name. "
        } else {
            ""
        };
        (step.rule, step.reason) = (rule.into(), format!("{prefix}{reason}{about_clusters}"));
        step
    }

    /// A sentence for each member that is not normal and has a part in the name.
    fn about_clusters(&self, asked: &ClusterName<'_>) -> String {
        let (members, served): (Vec<_>, _) = match (asked.scope, &asked.labels[..]) {
            (Scope::One(cluster), _) => {
                let member = cluster
                    .member()
                    .and_then(|id| self.store.member(id.as_bytes()));
                (Vec::from_iter(member.map(|member| &member.state)), None)
            }
            (Scope::Set, [.., name, namespace, b"svc"]) => {
                let all = self.exporters(namespace, name).into_iter();
                (
                    all.filter_map(|(_, state)| state).collect(),
                    Some(self.union(namespace, name)),
                )
            }
            (Scope::Set | Scope::Imports, _) => return String::new(),
        };
        let sentence = |member: &MemberCluster| {
            let is_its = |service: &ServiceRef<'_>| service.cluster().member() == Some(&member.id);
            let outcome = match served.as_ref().is_none_or(|all| all.iter().any(is_its)) {
                true => "its last records are served",
                false => "it is left out",
            };
            format!(
                " The cluster {} is {}, and {outcome}.",
                member.id,
                member.health.as_str()
            )
        };
        members
            .into_iter()
            .filter(|member| member.health != Health::Normal)
            .take(SHOWN)
            .map(sentence)
            .collect()
    }

    fn why_not_imported(&self, below: &[&[u8]], namespace: &[u8], name: &[u8]) -> String {
        let hider = self.hides_namespace(&Cluster::Local, namespace);
        match (self.import(namespace, name), hider, below) {
            (None, ..) => format!("There is no ServiceImport {}/{}.", text(namespace), text(name)),
            (_, Some(option), _) => format!("The block's option {option} leaves its namespace out."),
            (.., []) => "The ServiceImport has no ready endpoint.".into(),
            _ => "The ServiceImport has no such port or endpoint; an endpoint's name is host.cluster.".into(),
        }
    }

    fn why_absent(&self, asked: &ClusterName<'_>, service: Option<&ServiceRef<'_>>) -> String {
        let options = &self.zones.options;
        let has_pods = asked.has_pod_names() && options.pods != PodNames::Disabled;
        let defined = service.filter(|each| each.is_defined());
        if let Some(option) = defined.and_then(|each| self.hides(each)) {
            return format!("The block's option {option} leaves the Service out.");
        }
        match (&asked.labels[..], service) {
            ([_, .., b"pod"], _) if !has_pods => "Pod names are off in this zone.".into(),
            ([pod, _, b"pod"], _) if undash(pod).is_none() => {
                "A pod's name here is its address with dashes.".into()
            }
            ([_, namespace, b"pod"], _) if options.pods == PodNames::Verified => {
                format!(
                    "No pod in the namespace {} has this address.",
                    text(namespace)
                )
            }
            ([.., name, namespace, b"svc"], None) if asked.is_short => {
                format!(
                    "Short names are for BCS services, and there is no {}/{} among them.",
                    text(namespace),
                    text(name)
                )
            }
            ([.., namespace, b"svc" | b"pod"], None) if !self.has_namespace(asked, namespace) => {
                format!(
                    "There is no namespace {}, or it is not watched.",
                    text(namespace)
                )
            }
            ([.., name, namespace, b"svc"], None) => {
                let hint = if asked.labels.len() > 3 {
                    " It may be a longer name, tried along a pod's search list."
                } else {
                    ""
                };
                format!(
                    "No service {} is held in the namespace {}.{hint}",
                    text(name),
                    text(namespace)
                )
            }
            (_, None) => {
                "No name in this zone has this form; a service's is service.namespace.svc.".into()
            }
            (_, Some(service)) if !service.is_defined() => {
                "It has EndpointSlices, but no Service.".into()
            }
            ([.., b"_zone", _, _, _], Some(service)) => {
                match (options.is_zonal, service.is_headless()) {
                    (false, _) => "Zonal names need the option zonal.".into(),
                    (true, false) => "Only a headless Service has zonal names.".into(),
                    (true, true) => {
                        "A zonal name begins with zone.pin._zone or zone.prefer._zone.".into()
                    }
                }
            }
            ([_, _, _] | [_, _, _, _], Some(service))
                if options.no_endpoints && service.is_kubernetes() =>
            {
                "With noendpoints, the block serves no endpoints.".into()
            }
            (_, Some(service)) if self.is_ignored(service) => {
                "The Service has no ready endpoint, and empty services are ignored.".into()
            }
            (_, Some(service)) if !service.has_targets() => {
                "The service has no cluster IP and no ready endpoint.".into()
            }
            ([host, _, _, _], Some(service)) => format!(
                "The service {} has no ready endpoint named {}.",
                service.key(),
                text(host)
            ),
            ([_, _, _, _, _], _) => {
                "The service has no such port; the form is _port._protocol.".into()
            }
            _ => "A name has at most two labels in front of a service.".into(),
        }
    }
}
