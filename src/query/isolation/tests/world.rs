//! Four namespaces in two clusters with objects of every kind, and a model of who sees what.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::{
    Aspect, Batch, Change, Cluster, Command, Health, MemberCluster, MemberOrigin, Object, ObjectId,
    SourceId, Timestamp,
};
use crate::source::{Intake, KINDS, Kind, POD, kind_of_details};
use crate::testing::{Rig, file};

pub const NAMESPACES: [&str; 4] = ["a", "b", "c", "d"];
/// Addresses that pods come and go at. The last two are in the trusted network.
pub const CLIENTS: [&str; 7] = [
    "10.9.0.1", "10.9.0.2", "10.9.0.3", "10.9.0.4", "10.9.0.5", "10.8.0.1", "10.8.0.2",
];
const DOMAINS: [&str; 3] = ["one.example", "two.example", "example.net"];

/// `None` stands for no annotation, and `Some(None)` for one with a mistake.
type List = Option<Option<Vec<&'static str>>>;

#[derive(Clone, Default)]
struct Namespace {
    visible_to: List,
    outside_names: List,
    /// Its objects differ by this.
    variant: u8,
    /// Its objects have arrived, and the Namespace itself has not.
    is_late: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Local,
    East,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Identity {
    Trusted,
    Pod(&'static str),
    Unknown,
}

pub struct World {
    namespaces: BTreeMap<(Site, &'static str), Namespace>,
    /// Each pod at a client's address: its namespace, and whether it has the host's network.
    pods: BTreeMap<&'static str, Vec<(&'static str, bool)>>,
}

fn random_list(random: &mut Rng, items: &[&'static str], one_in: u8) -> List {
    let list = items
        .iter()
        .copied()
        .filter(|_| random.u8(..3) == 0)
        .collect();
    (random.u8(..one_in) == 0).then(|| (random.u8(..6) > 0).then_some(list))
}

impl World {
    pub fn new(random: &mut Rng) -> Self {
        let all = itertools::iproduct!([Site::Local, Site::East], NAMESPACES);
        let mut world = Self {
            namespaces: all.map(|key| (key, Namespace::default())).collect(),
            pods: BTreeMap::new(),
        };
        (0..40).for_each(|_| world.change(random));
        world
    }

    pub fn change(&mut self, random: &mut Rng) {
        let name = random.choice(NAMESPACES).unwrap();
        let site = if random.u8(..4) == 0 {
            Site::East
        } else {
            Site::Local
        };
        let namespace = self.namespaces.get_mut(&(site, name)).unwrap();
        match random.u8(..12) {
            0..=2 => namespace.visible_to = random_list(random, &NAMESPACES, 2),
            3 => namespace.outside_names = random_list(random, &DOMAINS, 3),
            4 | 5 => namespace.variant = random.u8(..12),
            6 => namespace.is_late = random.u8(..4) == 0,
            _ => {
                let count = [0, 1, 1, 1, 1, 2][random.usize(..6)];
                let pods =
                    (0..count).map(|_| (random.choice(NAMESPACES).unwrap(), random.u8(..6) == 0));
                let pods = pods.collect();
                self.pods.insert(random.choice(CLIENTS).unwrap(), pods);
            }
        }
    }

    pub fn identity(&self, client: &str) -> Identity {
        let pods = self.pods.get(client).into_iter().flatten();
        let own = BTreeSet::from_iter(pods.filter(|(_, on_host)| !on_host).map(|it| it.0));
        match Vec::from_iter(own)[..] {
            [only] => Identity::Pod(only),
            [] if client.starts_with("10.8.") => Identity::Trusted,
            _ => Identity::Unknown,
        }
    }

    fn sees(&self, who: Identity, site: Site, name: &'static str) -> bool {
        let lets_in = |namespace: &Namespace| match (who, &namespace.visible_to) {
            _ if namespace.is_late => true,
            (_, None) => true,
            (Identity::Pod(own), Some(Some(friends))) => friends.contains(&own),
            _ => false,
        };
        let [local, own] = [Site::Local, site].map(|each| &self.namespaces[&(each, name)]);
        who == Identity::Trusted
            || who == Identity::Pod(name)
            || (lets_in(local) && lets_in(own) && !own.is_late)
    }

    pub fn may_look_up(&self, who: Identity, name: &str) -> bool {
        let allows = |namespace: &str| {
            let namespace = &self.namespaces[&(Site::Local, namespace)];
            let lists = namespace
                .outside_names
                .as_ref()
                .filter(|_| !namespace.is_late);
            let covers = |domain: &&str| format!(".{name}").ends_with(&format!(".{domain}."));
            lists.is_none_or(|list| list.iter().flatten().any(covers))
        };
        match who {
            Identity::Trusted => true,
            Identity::Pod(own) => allows(own),
            Identity::Unknown => NAMESPACES.into_iter().all(allows),
        }
    }

    fn manifests(&self, site: Site, name: &'static str) -> Vec<Value> {
        let namespace = &self.namespaces[&(site, name)];
        let (n, variant) = (
            NAMESPACES.iter().position(|it| *it == name).unwrap(),
            namespace.variant,
        );
        let (net, other) = (
            1 + site as u8,
            NAMESPACES[(n + 1 + usize::from(variant % 3)) % 4],
        );
        let mut annotations = json!({});
        for (key, list) in [
            ("visible-to", &namespace.visible_to),
            ("outside-names", &namespace.outside_names),
        ] {
            if let Some(list) = list {
                let text = list
                    .as_ref()
                    .map_or("a, b, *".into(), |items| items.join(", "));
                annotations[format!("bcsdns/{key}")] = text.into();
            }
        }
        let export = "annotations: {bcsdns/export: 'true'}";
        let outside = DOMAINS[usize::from(variant) % 3];
        let text = format!("
{{kind: Service, metadata: {{name: web, namespace: {name}, {export}}}, spec: {{clusterIP: 10.96.{n}.{net}, externalIPs: [203.0.113.{variant}], ports: [{{name: h, port: 80}}]}}}}
{{kind: Service, metadata: {{name: db, namespace: {name}, {export}}}, spec: {{clusterIP: None}}}}
{{kind: EndpointSlice, metadata: {{name: db, namespace: {name}, labels: {{kubernetes.io/service-name: db}}}}, ports: [{{name: h, port: 1}}], endpoints: [{{addresses: [10.{net}.{n}.1], hostname: p0, zone: z}}, {{addresses: [10.{net}.9.{variant}]}}, {{addresses: [10.96.{variant}.1]}}]}}
{{kind: Service, metadata: {{name: alias, namespace: {name}}}, spec: {{type: ExternalName, externalName: db.{other}.svc.cluster.local}}}}
{{kind: Service, metadata: {{name: out, namespace: {name}}}, spec: {{type: ExternalName, externalName: www.{outside}}}}}
{{kind: ServiceImport, metadata: {{name: web, namespace: {name}}}, spec: {{type: ClusterSetIP, ips: [10.97.{n}.1], ports: [{{name: h, port: 80}}]}}}}
{{kind: BcsEndpoint, metadata: {{name: old, namespace: {name}, {export}}}, spec: {{eps: [{{containerIP: 10.{net}.{n}.2, targetRef: {{name: p0}}, ports: [{{name: h, containerPort: 2}}]}}]}}}}
{{kind: BcsService, metadata: {{name: mix, namespace: {name}}}, spec: {{spec: {{type: Integration, clusterIP: [old.{other}, web.{other}.svc.cluster.local], ports: [{{name: h, servicePort: 3}}]}}}}}}
{{kind: BcsEndpoint, metadata: {{name: thief, namespace: {name}}}, spec: {{metadata: {{name: www, namespace: {other}}}, eps: [{{containerIP: 10.66.0.1}}]}}}}");
        let mut all = Vec::from_iter(
            text.trim()
                .lines()
                .map(|line| serde_saphyr::from_str::<Value>(line).unwrap()),
        );
        let object =
            json!({"kind": "Namespace", "metadata": {"name": name, "annotations": annotations}});
        all.extend((!namespace.is_late).then_some(object));
        if site == Site::Local {
            all.push(pod(name, &format!("10.1.{n}.1"), 0, false));
            for (address, pods) in &self.pods {
                let own = (1..)
                    .zip(pods)
                    .filter(|(_, (namespace, _))| *namespace == name);
                all.extend(own.map(|(number, (_, on_host))| pod(name, address, number, *on_host)));
            }
        }
        all
    }

    /// The objects of every source, or with a `client`, as if those that it may not see did not exist.
    pub fn objects(&self, client: Option<&str>) -> Objects {
        let (mut objects, who) = (Objects::new(), client.map(|it| self.identity(it)));
        for &(site, name) in self.namespaces.keys() {
            let cluster = match site {
                Site::Local => Cluster::Local,
                Site::East => Cluster::Member("east".parse().unwrap()),
            };
            let mut manifests = self.manifests(site, name);
            manifests.retain(|it| {
                who.is_none_or(|who| {
                    self.sees(who, site, name) && it["metadata"]["name"] != "thief"
                })
            });
            let aspects = ASPECTS.map(|it| (it.source_name(), kind_of_details(it)));
            let kinds = KINDS
                .into_iter()
                .chain([&POD])
                .map(|kind| (kind.plural, kind));
            for (source, kind) in kinds.chain(aspects.into_iter().filter(|_| site == Site::Local)) {
                let source = SourceId {
                    cluster: cluster.clone(),
                    name: source.into(),
                };
                objects
                    .entry(source)
                    .or_default()
                    .extend(convert(kind, &manifests));
            }
        }
        for aspect in ASPECTS {
            let (id, end) = aspect.end_of_list();
            objects
                .entry(SourceId::local(aspect.source_name()))
                .or_default()
                .insert(id, end.into());
        }
        let east = Object::Member(Box::new(MemberCluster {
            id: "east".parse().unwrap(),
            origin: MemberOrigin::Flag,
            health: Health::Normal,
            reason: None,
            has_synced: true,
            heartbeat: Some(Timestamp(1)),
            lost_at: None,
        }));
        objects.insert(
            MemberCluster::source(),
            [(ObjectId::new("east"), east.into())].into(),
        );
        let aliases = NAMESPACES
            .map(|it| format!("{it} CNAME web.{it}.svc.cluster.local."))
            .join("\n");
        let zone = file(
            "t.test.zone",
            &format!("@ SOA ns me 1 2 3 4 5\n{aliases}\n"),
        );
        let zone = zone.into_iter().filter_map(|change| match change {
            Change::Put(it) => Some((ObjectId::new(it.id()), it.to_object().into())),
            _ => None,
        });
        objects.insert(SourceId::local("zones"), zone.collect());
        objects
    }

    /// Whether autopath takes the client for a pod in both the whole world and in its own part.
    pub fn has_one_pod_at_most(&self, client: &str) -> bool {
        self.pods.get(client).is_none_or(|pods| pods.len() < 2)
    }
}

pub type Objects = BTreeMap<SourceId, BTreeMap<ObjectId, Arc<Object>>>;

const ASPECTS: [Aspect; 4] = [
    Aspect::External,
    Aspect::Imports,
    Aspect::ImportedEndpoints,
    Aspect::Zones,
];

fn pod(namespace: &str, address: &str, number: usize, on_host: bool) -> Value {
    let name = format!("p{number}-{}", address.split('.').join("-"));
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "uid": "u", "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"hostNetwork": on_host},
        "status": {"phase": "Running", "podIP": address.parse::<IpAddr>().unwrap()},
    })
}

fn convert(kind: &Kind, manifests: &[Value]) -> Vec<(ObjectId, Arc<Object>)> {
    let convert = |manifest: &Value| {
        let object = (kind.convert)(manifest, &Intake::default())?
            .object
            .unwrap();
        let metadata = &manifest["metadata"];
        let id = ObjectId::new(format!("{}/{}", metadata["namespace"], metadata["name"]));
        Some((object.pod().map_or(id, |pod| pod.id.clone()), object))
    };
    (manifests
        .iter()
        .filter(|it| it["kind"] == kind.kind)
        .filter_map(convert))
    .collect()
}

/// Writes what differs, as informers would.
pub fn bring_to(rig: &mut Rig, objects: Objects) {
    let held = rig.records();
    for (source, wanted) in objects {
        let gone = held
            .objects(&source)
            .filter(|it| !wanted.contains_key(it.id()));
        let mut changes = Vec::from_iter(gone.map(|it| crate::testing::delete(it.id())));
        changes.extend(
            wanted
                .into_iter()
                .map(|(id, object)| Change::put(&id, &object)),
        );
        rig.apply(Command::Write(Batch {
            source,
            changes,
            synced_at: Some(Timestamp(1)),
            version: None,
        }));
    }
}
