mod seeded;
mod world;

use hickory_server::proto::op::{Edns, Message};
use itertools::Itertools;
use serde_json::json;

use crate::cache::{self, Served};
use crate::model::{Change, Command, Object};
use crate::source::POD;
use crate::testing::cluster::config_of;
use crate::testing::paths::Paths;
use crate::testing::plugin::pod;
use crate::testing::random::query;
use crate::testing::upstream::forwarder;
use crate::testing::{Rig, file, write};

const OBJECTS: &str = "
{kind: Namespace, metadata: {name: vault, annotations: {bcsdns/visible-to: shop}}}
---
{kind: Namespace, metadata: {name: shop, annotations: {bcsdns/outside-names: pay.example}}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: vault}, spec: {clusterIP: 10.96.0.1}}
---
{apiVersion: v1, kind: Service, metadata: {name: out, namespace: lab}, spec: {type: ExternalName, externalName: ads.example}}
---
{kind: service, metadata: {name: mix, namespace: lab}, spec: {type: Integration, clusterIP: [ads.example]}}";

const SHOP: &str = "10.9.0.1";
const LAB: &str = "10.9.0.2";
const STRANGER: &str = "10.9.0.3";
const REFUSED: &str = "Refused; bcsdns/outside-names does not allow this name";

fn without_pods(directives: &str) -> Paths {
    let mut config = config_of(&format!(
        ". {{; kubernetes cluster.local; bcsscheduler bcs.com {{; cluster c; fallthrough; }}; forward . 192.0.2.1; {directives}; }}"
    ));
    let resolv_conf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&resolv_conf, "search corp.test").unwrap();
    config.pods.autopath_resolv_conf = Some(resolv_conf.path().into());
    let mut rig = Rig::synced(config);
    rig.forwarder = Some(forwarder());
    rig.apply(write("api", file("k.yaml", OBJECTS)));
    Paths::new(rig, 1 << 20)
}

fn cluster(directives: &str) -> Paths {
    let mut paths = without_pods(directives);
    paths.rig.apply(pod("shop", "web", SHOP, ""));
    paths.rig.apply(pod("lab", "job", LAB, ""));
    paths
}

fn packet(name: &str) -> Vec<u8> {
    let mut message = Message::from_vec(&query(name, 1)).unwrap();
    message.edns = Some(Edns::new());
    message.to_vec().unwrap()
}

/// The code, how many records there are if any, and the extended error's text.
fn describe(reply: &[u8]) -> String {
    let message = Message::from_vec(reply).unwrap();
    let count = (!message.answers.is_empty()).then(|| format!(" {}", message.answers.len()));
    let options = crate::wire::opt_record(reply)
        .unwrap()
        .get(crate::wire::OPT_LEN + 6..);
    let cause = options.map(|text| format!("; {}", text.escape_ascii()));
    [
        Some(format!("{:?}", message.metadata.response_code)),
        count,
        cause,
    ]
    .into_iter()
    .flatten()
    .join("")
}

fn ask(paths: &mut Paths, client: &str, name: &str) -> String {
    paths.client.set_ip(client.parse().unwrap());
    describe(&paths.fast(&packet(name)).unwrap())
}

/// The queries that each rule has refused.
fn counts(paths: &Paths) -> [u64; 2] {
    let isolation = paths.pipeline.clients.isolation.as_ref().unwrap();
    isolation
        .refusals
        .counters
        .each_ref()
        .map(|each| each.get())
}

fn reasons(paths: &mut Paths, client: &str, name: &str) -> String {
    paths.client.set_ip(client.parse().unwrap());
    let steps = paths.explain(&packet(name)).steps;
    steps
        .iter()
        .filter(|step| step.rule == "isolation")
        .map(|step| &step.reason)
        .join(" ")
}

#[test]
fn an_outside_name_that_is_not_listed_is_refused_on_every_way_to_it_and_counted_each_time() {
    let mut paths = cluster(
        "isolation; rewrite name www.old.test www.pay.example; rewrite name api.pay.example inner.test",
    );
    for round in 1..=3 {
        for (name, for_others, for_shop) in [
            ("pay.example", "NoError 2", "NoError 2"),
            ("www.old.test", "NoError 2", "NoError 2"),
            ("api.pay.example", "NoError 2", "NoError 2"),
            ("ads.example", "NoError 2", REFUSED),
            ("prepay.example", "NoError 2", REFUSED),
            ("pay.example.ads.example", "NoError 2", REFUSED),
            ("out.lab.svc.cluster.local", "NoError 3", REFUSED),
            ("mix.lab.svc", "NoError 2", REFUSED),
        ] {
            assert_eq!(ask(&mut paths, LAB, name), for_others, "{name}");
            assert_eq!(ask(&mut paths, SHOP, name), for_shop, "{name}");
            assert_eq!(ask(&mut paths, STRANGER, name), for_shop, "{name}");
        }
        assert_eq!(counts(&paths), [0, 10 * round]);
    }
    assert_eq!(
        reasons(&mut paths, SHOP, "out.lab.svc.cluster.local"),
        "The client is a pod in shop, and bcsdns/outside-names of the namespace shop lacks ads.example."
    );
}

#[test]
fn a_try_along_the_search_list_is_denied_so_that_the_resolver_goes_on() {
    let mut paths = cluster("isolation");
    let denial = REFUSED.replace("Refused", "NXDomain");
    assert_eq!(ask(&mut paths, SHOP, "www.pay.example.corp.test"), denial);
    assert_eq!(counts(&paths), [0, 0]);
    assert_eq!(ask(&mut paths, SHOP, "wiki.corp.test"), denial);
    assert_eq!(counts(&paths), [0, 1]);
}

#[test]
fn an_audit_answers_everything_and_counts_what_each_rule_would_refuse() {
    let mut paths = cluster("isolation audit");
    for round in 1..=4 {
        for client in [SHOP, LAB] {
            assert_eq!(
                ask(&mut paths, client, "db.vault.svc.cluster.local"),
                "NoError 1"
            );
            assert_eq!(
                ask(&mut paths, client, "none.vault.svc.cluster.local"),
                "NXDomain"
            );
            assert_eq!(ask(&mut paths, client, "ads.example"), "NoError 2");
        }
        assert_eq!(counts(&paths), [round, round]);
    }
    let reason = reasons(&mut paths, LAB, "db.vault.svc.cluster.local");
    assert!(
        reason.contains("hides the namespace vault from it. This is an audit"),
        "{reason}"
    );
    assert_eq!(counts(&paths), [4, 4]);

    ask(&mut paths, STRANGER, "db.vault.svc.cluster.local");
    paths.rig.apply(starting("shop", "new"));
    ask(&mut paths, "10.9.2.1", "db.vault.svc.cluster.local");
    assert_eq!(counts(&paths), [5, 4]);
}

#[test]
fn one_cached_reply_serves_all_the_clients_that_may_have_it() {
    let mut paths = cluster("isolation");
    let pods = Vec::from_iter((10..60).map(|n| (["shop", "vault"][n % 2], format!("10.9.1.{n}"))));
    for (namespace, address) in &pods {
        paths.rig.apply(pod(namespace, address, address, ""));
    }
    for (_, address) in &pods {
        assert_eq!(
            ask(&mut paths, address, "db.vault.svc.cluster.local"),
            "NoError 1"
        );
    }
    assert_eq!((paths.cache.entries(), paths.cache.take_encoded()), (1, 2));
    assert_eq!(
        ask(&mut paths, LAB, "db.vault.svc.cluster.local"),
        "NXDomain"
    );
    paths.cache.take_encoded();
    assert_eq!(
        ask(&mut paths, SHOP, "db.vault.svc.cluster.local"),
        "NoError 1"
    );
    assert_eq!(paths.cache.take_encoded(), 0);
}

#[test]
fn nothing_is_denied_to_a_client_before_pods_or_namespaces_have_synced() {
    let mut paths = without_pods("isolation {; trusted 10.8.0.0/16; }");
    let unsynced = "ServFail; a source of this name has never synced";
    for name in [
        "db.vault.svc.cluster.local",
        "none.lab.svc.cluster.local",
        "ads.example",
    ] {
        assert_eq!(ask(&mut paths, SHOP, name), unsynced, "{name}");
    }
    assert_eq!(
        ask(&mut paths, "10.8.0.1", "db.vault.svc.cluster.local"),
        "NoError 1"
    );
    paths
        .rig
        .apply(Command::Drop(crate::model::SourceId::local("api")));
    assert_eq!(ask(&mut paths, "10.8.0.1", "www.ads.example"), "NoError 2");
    assert_eq!(ask(&mut paths, SHOP, "www.ads.example"), unsynced);
}

/// A pod that a node is setting up, which has no address yet.
fn starting(namespace: &str, name: &str) -> Command {
    let pod = json!({"metadata": {"name": name, "namespace": namespace, "uid": name}, "spec": {"nodeName": "n1"}});
    let object: std::sync::Arc<Object> = (POD.convert)(&pod, &Default::default())
        .unwrap()
        .object
        .unwrap();
    write("pods", [Change::Put(crate::testing::packed_pod(&object))])
}

/// The reply to a query that must be held, if `meanwhile` happens while it is.
fn held(paths: &mut Paths, name: &str, meanwhile: Option<Command>) -> String {
    let (packet, mut reply) = (packet(name), Vec::new());
    let Some(Served::Unfinished(progress)) = paths.worker(&packet, &mut reply) else {
        panic!("{name} is not held");
    };
    let (state, index) = (&paths.rig.state, paths.rig.state.applied().index + 1);
    let finish = cache::finish(
        &paths.pipeline,
        (&packet, paths.client),
        progress,
        &mut reply,
    );
    let change = async { state.log_feed().apply(index, meanwhile, true) };
    paths
        .rig
        .runtime()
        .block_on(async { tokio::join!(biased; finish, change) });
    describe(&reply)
}

#[test]
fn a_new_pods_first_denial_waits_for_the_index_and_that_of_a_stranger_only_once() {
    let mut paths = cluster("isolation");
    let is_answered_at_once = |paths: &mut Paths, name| {
        matches!(
            paths.worker(&packet(name), &mut Vec::new()),
            Some(Served::Replied(_))
        )
    };
    paths.client.set_ip(STRANGER.parse().unwrap());
    assert!(is_answered_at_once(
        &mut paths,
        "db.vault.svc.cluster.local"
    ));

    for (namespace, address, name, expected) in [
        (
            "vault",
            "10.9.2.1",
            "db.vault.svc.cluster.local",
            "NoError 1",
        ),
        ("lab", "10.9.2.2", "db.vault.svc.cluster.local", "NXDomain"),
        ("lab", "10.9.2.3", "none.lab.svc.cluster.local", "NXDomain"),
        ("lab", "10.9.2.4", "ads.example", "NoError 2"),
        ("shop", "10.9.2.5", "ads.example", REFUSED),
    ] {
        paths.rig.apply(starting(namespace, address));
        paths.client.set_ip(address.parse().unwrap());
        assert!(is_answered_at_once(&mut paths, "lab.svc.cluster.local"));
        assert_eq!(
            held(&mut paths, name, Some(pod(namespace, address, address, ""))),
            expected
        );
    }
    assert_eq!(counts(&paths), [2, 1]);

    paths.rig.apply(starting("lab", "stuck"));
    paths.client.set_ip(STRANGER.parse().unwrap());
    assert_eq!(
        held(&mut paths, "db.vault.svc.cluster.local", None),
        "NXDomain"
    );
    assert!(is_answered_at_once(
        &mut paths,
        "db.vault.svc.cluster.local"
    ));
}

#[test]
fn no_denial_waits_for_a_pod_that_would_get_no_more() {
    let mut paths = cluster("isolation");
    let unlimited = file("k.yaml", "{kind: Namespace, metadata: {name: shop}}");
    paths.rig.apply(write("api", unlimited));
    paths.client.set_ip(STRANGER.parse().unwrap());
    for (namespace, waits) in [("lab", false), ("shop", true)] {
        paths.rig.apply(starting(namespace, "new"));
        let served = paths.worker(&packet("none.lab.svc.cluster.local"), &mut Vec::new());
        assert_eq!(
            matches!(served, Some(Served::Unfinished(_))),
            waits,
            "{namespace}"
        );
    }
}
