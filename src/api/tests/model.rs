//! Random changes to pods and slices on two replicas, against a model that scans everything.
//! `BCSDNS_TEST_SEEDS=100..200` runs other seeds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use axum::body::Body;
use fastrand::Rng;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::*;
use crate::model::{Change, Interval, Packed, Pod, Timestamp};
use crate::source::POD;
use crate::testing::{delete, file, write};

#[derive(Clone, Default, PartialEq)]
struct ModelPod {
    node: u8,
    tier: u8,
    app: u8,
    address: Option<u8>,
    /// Each address, from which step and until which.
    held: Vec<(u8, u64, u64)>,
    deleted: bool,
}

#[derive(Clone, Default)]
struct Model {
    /// By namespace, name and uid.
    pods: BTreeMap<(u8, u8, u8), ModelPod>,
    /// The endpoints, each an address and a pod's name, by namespace and service.
    slices: BTreeMap<(u8, u8), BTreeMap<u8, u8>>,
}

/// Each list has the values that may match; an empty one is no filter.
#[derive(Clone, Default)]
struct Filter {
    namespaces: Vec<u8>,
    nodes: Vec<u8>,
    apps: Vec<u8>,
    addresses: Vec<u8>,
    deleted: Vec<bool>,
    tiers_out: Vec<u8>,
    at: Option<u64>,
}

fn time(step: u64) -> Timestamp {
    Timestamp(step * 1000)
}

impl Filter {
    fn random(random: &mut Rng) -> Self {
        let mut some = |below| {
            Vec::from_iter((0..[0, 0, 0, 1, 2][random.usize(..5)]).map(|_| random.u8(..below)))
        };
        Self {
            namespaces: some(2),
            nodes: some(3),
            apps: some(3),
            addresses: some(6),
            tiers_out: some(3),
            deleted: some(2).into_iter().map(|each| each == 1).collect(),
            at: None,
        }
    }

    fn query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (key, prefix, values) in [
            ("namespace", "ns", &self.namespaces),
            ("env.appId", "", &self.apps),
            ("podIP", "10.0.0.", &self.addresses),
        ] {
            query.extend_pairs(values.iter().map(|value| (key, format!("{prefix}{value}"))));
        }
        let joined = |prefix, values: &[u8]| {
            (!values.is_empty()).then(|| {
                Vec::from_iter(values.iter().map(|each| format!("{prefix}{each}"))).join(",")
            })
        };
        query.extend_pairs(joined("n", &self.nodes).map(|all| ("nodeName", all)));
        query.extend_pairs(
            joined("t", &self.tiers_out)
                .map(|all| ("labelSelector", format!("tier notin ({all})"))),
        );
        query.extend_pairs(
            self.deleted
                .iter()
                .map(|each| ("deleted", each.to_string())),
        );
        query.extend_pairs(self.at.map(|step| ("at", time(step).to_string())));
        query.finish()
    }
}

/// What is compared of a pod.
fn essence(pod: &Value) -> (String, Value) {
    let id = ["namespace", "name", "uid"]
        .map(|key| pod[key].as_str().unwrap())
        .join("/");
    (
        id,
        json!([
            pod["nodeName"],
            pod["labels"]["tier"],
            pod["services"],
            pod["deleted"],
            pod["held"]
        ]),
    )
}

impl Model {
    fn matches(&self, filter: &Filter) -> BTreeMap<String, Value> {
        fn allows<T: PartialEq>(values: &[T], value: T) -> bool {
            values.is_empty() || values.contains(&value)
        }
        let mut found = BTreeMap::new();
        for (&(namespace, name, uid), pod) in &self.pods {
            let had = |&(address, since, until): &(u8, u64, u64)| {
                filter.addresses.contains(&address)
                    && filter.at.is_none_or(|step| (since..until).contains(&step))
            };
            if allows(&filter.namespaces, namespace)
                && allows(&filter.nodes, pod.node)
                && allows(&filter.apps, pod.app)
                && allows(&filter.deleted, pod.deleted)
                && !filter.tiers_out.contains(&pod.tier)
                && (filter.addresses.is_empty() || pod.held.iter().any(had))
            {
                let has_it = |(key, endpoints): &(&(u8, u8), &BTreeMap<u8, u8>)| {
                    key.0 == namespace
                        && pod
                            .address
                            .is_some_and(|address| endpoints.get(&address) == Some(&name))
                };
                let services = Vec::from_iter(
                    self.slices
                        .iter()
                        .filter(has_it)
                        .map(|(key, _)| format!("s{}", key.1)),
                );
                let held = pod.held.iter().map(|&(address, since, until)| {
                    let until = (until < u64::MAX).then(|| time(until).to_string());
                    json!({"address": format!("10.0.0.{address}"), "since": time(since).to_string(), "until": until})
                });
                let essence = json!([
                    format!("n{}", pod.node),
                    format!("t{}", pod.tier),
                    services,
                    pod.deleted,
                    Vec::from_iter(held)
                ]);
                found.insert(format!("ns{namespace}/p{name}/u{uid}"), essence);
            }
        }
        found
    }

    fn change_slice(&mut self, random: &mut Rng) -> Vec<Change> {
        let (namespace, name) = (random.u8(..2), random.u8(..2));
        let endpoints =
            BTreeMap::from_iter((0..random.u8(..7)).map(|_| (random.u8(..6), random.u8(..3))));
        let endpoint = |(address, pod)| json!({"addresses": [format!("10.0.0.{address}")], "targetRef": {"name": format!("p{pod}")}});
        let metadata = json!({"name": format!("s{name}"), "namespace": format!("ns{namespace}"), "labels": {"kubernetes.io/service-name": format!("s{name}")}});
        let objects = json!([
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}},
            {"kind": "EndpointSlice", "metadata": metadata, "endpoints": Vec::from_iter(endpoints.iter().map(endpoint))},
        ]);
        self.slices.insert((namespace, name), endpoints);
        file("k.json", &objects.to_string())
    }

    /// As an informer would have it published.
    fn change_pod(&mut self, key: (u8, u8, u8), step: u64, rig: &Rig, random: &mut Rng) -> Change {
        let (namespace, name, uid) = (
            format!("ns{}", key.0),
            format!("p{}", key.1),
            format!("u{}", key.2),
        );
        let id = format!("{namespace}/{name}/{uid}");
        if self
            .pods
            .get(&key)
            .is_some_and(|pod| pod.deleted || pod.held.len() > 10)
        {
            self.pods.remove(&key);
            return delete(&id);
        }
        // An address is free again only in a later step.
        let is_free = |address| {
            !self
                .pods
                .values()
                .flat_map(|pod| &pod.held)
                .any(|each| each.0 == address && each.2 >= step)
        };
        let offered = Some(random.u8(..6)).filter(|address| is_free(*address));
        let is_new = !self.pods.contains_key(&key);
        let pod = self.pods.entry(key).or_insert(ModelPod {
            node: random.u8(..3),
            app: random.u8(..3),
            ..ModelPod::default()
        });
        let before = pod.address;
        match random.u8(..6) {
            0 if !is_new => (pod.deleted, pod.address) = (true, None),
            1 | 2 => pod.tier = random.u8(..3),
            _ => pod.address = offered,
        }
        if pod.address != before {
            pod.held
                .iter_mut()
                .for_each(|each| each.2 = each.2.min(step));
            pod.held
                .extend(pod.address.map(|address| (address, step, u64::MAX)));
        }
        let manifest = json!({
            "metadata": {"namespace": namespace, "name": name, "uid": uid, "labels": {"tier": format!("t{}", pod.tier)}},
            "spec": {"nodeName": format!("n{}", pod.node), "containers": [{"env": [{"name": "APP_ID", "value": pod.app.to_string()}]}]},
            "status": {"podIP": pod.address.map(|address| format!("10.0.0.{address}"))},
        });
        let new = (POD.convert)(&manifest, &Default::default())
            .unwrap()
            .object
            .filter(|_| !pod.deleted);
        let seen = Interval {
            after: Some(time(step)),
            by: time(step),
        };
        let new = new.map(|new| Packed::new(&id, &new));
        Change::Put(Packed::successor(new, rig.records().get(&Pod::source(), &id), seen).unwrap())
    }
}

async fn get(router: &Router, path: &str) -> Body {
    let client = Client {
        address: ([127, 0, 0, 1], 1).into(),
        is_certified: None,
    };
    let lease = server::Lease::new(Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap());
    let request = Request::get(path)
        .extension(client)
        .extension(lease)
        .body(Body::empty());
    let response = router.clone().oneshot(request.unwrap()).await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    response.into_body()
}

/// All pages, and their revision.
async fn list(router: &Router, filter: &Filter, limit: u8) -> (Vec<(String, Value)>, u64) {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let body = get(
            router,
            &format!("/v1/pods?limit={limit}&continue={token}&{}", filter.query()),
        )
        .await;
        let page: Value =
            serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        assert!(page["items"].as_array().unwrap().len() <= limit.into());
        all.extend(page["items"].as_array().unwrap().iter().map(essence));
        match page["continue"].as_str() {
            Some(next) => token = next.into(),
            None => return (all, page["revision"].as_u64().unwrap()),
        }
    }
}

struct Watch {
    filter: Filter,
    body: Body,
    arrived: VecDeque<Value>,
    revision: u64,
    /// The type, id and essence of each event that it must get.
    due: VecDeque<(&'static str, String, Value)>,
}

impl Watch {
    async fn resume(&mut self, router: &Router) {
        self.arrived.clear();
        self.body = get(
            router,
            &format!(
                "/v1/watch/pods?revision={}&{}",
                self.revision,
                self.filter.query()
            ),
        )
        .await;
    }

    fn expect(&mut self, before: &Model, after: &Model) {
        let mut filter = self.filter.clone();
        filter
            .deleted
            .extend(filter.deleted.is_empty().then_some(false));
        let all = after.matches(&Filter::default());
        let (before, after) = (before.matches(&filter), after.matches(&filter));
        for id in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            self.due.extend(match (before.get(id), after.get(id)) {
                (None, Some(new)) => Some(("ADDED", id.clone(), new.clone())),
                (Some(old), Some(new)) if old != new => Some(("MODIFIED", id.clone(), new.clone())),
                (Some(old), None) => {
                    Some(("DELETED", id.clone(), all.get(id).unwrap_or(old).clone()))
                }
                _ => None,
            });
        }
    }

    async fn check_next(&mut self) -> &'static str {
        if self.arrived.is_empty() {
            let frame = tokio::time::timeout(Duration::from_secs(90), self.body.frame()).await;
            let data = frame.unwrap().unwrap().unwrap().into_data().unwrap();
            self.arrived.extend(
                serde_json::Deserializer::from_slice(&data)
                    .into_iter()
                    .map(Result::unwrap),
            );
        }
        let (event, (kind, id, pod)) = (
            self.arrived.pop_front().unwrap(),
            self.due.pop_front().unwrap(),
        );
        assert_eq!(
            (event["type"].as_str().unwrap(), essence(&event["object"])),
            (kind, (id, pod)),
            "{}",
            self.filter.query()
        );
        let revision = event["revision"].as_u64().unwrap();
        assert!(revision > self.revision || revision == 1);
        self.revision = revision;
        kind
    }
}

#[tokio::test]
async fn indexes_and_watches_agree_with_a_model_whichever_replica_is_asked() {
    let seeds = std::env::var("BCSDNS_TEST_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut seen = BTreeMap::<&str, usize>::new();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        let mut rigs = [(); 2].map(|()| Rig::synced(config()));
        rigs.iter_mut().for_each(|rig| rig.apply(write("pods", [])));
        let (replicas, mut watches) = (
            [routes(&rigs[0], false).await, routes(&rigs[1], false).await],
            Vec::<Watch>::new(),
        );
        for step in 1..=400 {
            let before = model.clone();
            let keys = BTreeSet::from_iter(
                (0..random.u8(1..5)).map(|_| (random.u8(..2), random.u8(..3), random.u8(..2))),
            );
            let command = match random.u8(..4) {
                0 => write("api", model.change_slice(&mut random)),
                _ => write(
                    "pods",
                    Vec::from_iter(
                        keys.into_iter()
                            .rev()
                            .map(|key| model.change_pod(key, step, &rigs[0], &mut random)),
                    ),
                ),
            };
            rigs.iter_mut().for_each(|rig| rig.apply(command.clone()));
            watches
                .iter_mut()
                .for_each(|watch| watch.expect(&before, &model));

            let (router, mut filter) =
                (&replicas[random.usize(..2)].0, Filter::random(&mut random));
            if step % 30 == 0 {
                let mut watch = Watch {
                    filter: filter.clone(),
                    body: Body::empty(),
                    arrived: VecDeque::new(),
                    revision: 0,
                    due: VecDeque::new(),
                };
                watch.resume(router).await;
                watch.expect(&Model::default(), &model);
                while !watch.due.is_empty() {
                    watch.check_next().await;
                }
                // With no match it has no revision yet, and takes a list's.
                watch.revision = if watch.revision == 0 {
                    list(router, &filter, 9).await.1
                } else {
                    watch.revision
                };
                watches.push(watch);
            }
            filter.at = (!filter.addresses.is_empty() && random.bool())
                .then(|| step.saturating_sub(random.u64(..20)));
            let expected = Vec::from_iter(model.matches(&filter));
            assert_eq!(
                list(router, &filter, random.u8(1..6)).await.0,
                expected,
                "seed {seed}: {}",
                filter.query()
            );
            *seen
                .entry(if filter.at.is_some() {
                    "held then"
                } else {
                    "listed"
                })
                .or_default() += expected.len();

            for watch in watches.iter_mut().filter(|_| step % 40 == 0) {
                while !watch.due.is_empty() {
                    *seen.entry(watch.check_next().await).or_default() += 1;
                    if random.u8(..6) == 0 {
                        watch.resume(&replicas[random.usize(..2)].0).await;
                    }
                }
            }
        }
    }
    assert!(
        seen.len() == 5 && seen.values().all(|count| *count > 30),
        "{seen:?}"
    );
}
