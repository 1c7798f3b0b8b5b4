//! What the schema refuses, and what values make of the objects.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{assert_refused, helm_with, named, objects, only, outcome, template};
use crate::support::process::bcsdns;
use crate::support::repository;

/// The flags that the chart sets itself, or that have no use in its pods.
const NOT_FOR_USERS: &str = "api-token-file conf default-port http in-cluster isolation join kernel-address \
     kernel-interface kernel-only kubeconfig learner listen mirror mirror-group mirror-siblings node-id \
     own-namespace peer-advertise peer-listen peer-tls-dir scratch statefulset trusted-clients watch-clusters watch-pods";

fn render(values: &Value) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    objects(&template(&format!("-f {}", file.path().display())).unwrap())
}

fn pod(objects: &[Value]) -> Value {
    only(objects, "StatefulSet")["spec"]["template"]["spec"].take()
}

fn flag(pod: &Value, name: &str) -> Value {
    named(&pod["containers"][0]["env"], name)["value"].clone()
}

#[test]
fn the_schema_has_every_flag_of_serve_that_users_may_set() {
    let help = outcome(bcsdns().args(["serve", "--help"])).unwrap();
    let words = help.split(|each: char| !each.is_ascii_uppercase() && each != '_');
    let mut flags = BTreeSet::from_iter(
        words
            .filter_map(|word| word.strip_prefix("BCSDNS_"))
            .filter(|word| !word.is_empty())
            .map(|word| word.to_lowercase().replace('_', "-")),
    );
    flags.retain(|flag| !NOT_FOR_USERS.split(' ').any(|own| own == flag));
    let schema = fs::read(repository("deploy/chart/values.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let listed = schema["properties"]["flags"]["properties"].as_object();
    assert_eq!(BTreeSet::from_iter(listed.unwrap().keys().cloned()), flags);
}

#[test]
#[ignore = "needs helm: run scripts/e2e"]
fn unknown_and_wrong_values_are_refused_by_name() {
    helm_with("/dev/null", "lint --strict deploy/chart").unwrap();
    for (setting, name) in [
        ("replicas=3", "replicas"),
        ("replicaCount=-1", "replicaCount"),
        ("kubeDns.takeover=true", "takeover"),
        ("kubeDns.takeOver=yes", "takeOver"),
        ("persistence.enable=true", "enable"),
        ("persistence.size=2", "size"),
        ("nodeLocal=true", "nodeLocal"),
        ("kernel.enabled=true", "set kernel.addresses"),
        ("kernel.addresses={kube-dns}", "addresses"),
        ("image.repository=registry.example/bcsdns:1", "repository"),
        ("image.repository=/bcsdns", "repository"),
        ("image.pullPolicy=always", "pullPolicy"),
        ("isolation=true", "isolation"),
        ("isolation.trustedClients={nodes}", "trustedClients"),
        ("flags.autopth=true", "autopth"),
        ("flags.statefulset=other", "statefulset"),
        ("flags.resync=60", "resync"),
        ("flags.data-dir=/var/lib", "data-dir"),
        ("resources.limits.memory=1GB", "memory"),
        ("resources.limit.memory=1Gi", "limit"),
        ("kubeDns.useCorefile=true,corefile=.", "set only one"),
        ("corefile=.:1053{whoami}", "no server block on port 53"),
        ("env[0].name=BCSDNS_WORKERS", "set flags.workers"),
    ] {
        assert_refused(template(&format!("--set {setting}")), name);
    }
}

#[test]
#[ignore = "needs helm: run scripts/e2e"]
fn values_reach_the_pods_as_they_were_given() {
    let corefile = "\u{feff}  # {{ .Name }} \"x\" \r\n.:53 {\r\n\twhoami\r\n}";
    let all = render(&json!({
        "image": {"repository": "registry.example:5000/a/bcsdns", "tag": 20260101},
        "corefile": corefile,
        "flags": {"cluster-id": 10002, "pod-history": 1000000, "namespaces": ["a", "b"], "zone-configmaps": false},
        "affinity": {"nodeAffinity": {}},
        "env": [{"name": "B", "value": "1"}, {"name": "A", "value": "$(B)"}],
        "apiTokenSecret": "mine",
        "peers": {"createSecret": false},
    }));
    let pod = pod(&all);
    let container = &pod["containers"][0];
    assert_eq!(
        container["image"],
        "registry.example:5000/a/bcsdns:20260101"
    );
    for (name, value) in [
        ("BCSDNS_CLUSTER_ID", "10002"),
        ("BCSDNS_POD_HISTORY", "1000000"),
        ("BCSDNS_NAMESPACES", "a,b"),
        ("BCSDNS_ZONE_CONFIGMAPS", "false"),
        ("BCSDNS_API_TOKEN_FILE", "/token/token"),
    ] {
        assert_eq!(flag(&pod, name), value);
    }
    assert_eq!(container["env"][3]["name"], "B");
    assert_eq!(container["env"][4]["value"], "$(B)");
    assert_eq!(
        named(&pod["volumes"], "token")["secret"]["secretName"],
        "mine"
    );
    assert_eq!(pod["affinity"].as_object().unwrap().len(), 2);
    assert!(all.iter().any(|each| each["data"]["Corefile"] == corefile));
    assert!(all.iter().all(|each| each["kind"] != "Secret"));
}

#[test]
#[ignore = "needs helm: run scripts/e2e"]
fn the_corefile_decides_the_probes_port_the_lameduck_and_the_right_to_list_pods() {
    let own = json!("5s");
    for (lines, port, lameduck, grace, lists_pods) in [
        ("whoami", 9153, &own, 30, false),
        ("prometheus\nhealth :1\nready :2", 9153, &own, 30, false),
        ("# prometheus :1 autopath", 9153, &own, 30, false),
        ("prometheus {$POD_IP}:9253\r", 9253, &own, 30, false),
        ("health {\nlameduck 500ms\n}", 9153, &own, 30, false),
        ("health { lameduck 1m5s }", 9153, &Value::Null, 90, false),
        ("kubernetes {\npods verified\n}", 9153, &own, 30, true),
        ("autopath @kubernetes", 9153, &own, 30, true),
        ("isolation audit", 9153, &own, 30, true),
    ] {
        let all = render(&json!({"corefile": format!(".:53 {{\n{lines}\n}}\n")}));
        let pod = pod(&all);
        let probed = |probe: &str| pod["containers"][0][probe]["httpGet"]["port"].clone();
        let rules = only(&all, "ClusterRole")["rules"].to_string();
        assert_eq!(
            json!([
                probed("readinessProbe"),
                probed("livenessProbe"),
                flag(&pod, "BCSDNS_HTTP"),
                flag(&pod, "BCSDNS_LAMEDUCK"),
                pod["terminationGracePeriodSeconds"],
                rules.contains("\"pods\"")
            ]),
            json!([port, port, format!(":{port}"), lameduck, grace, lists_pods]),
            "{lines}"
        );
    }
}

#[test]
#[ignore = "needs helm: run scripts/e2e"]
fn a_key_with_nothing_after_it_is_an_empty_list_or_map() {
    let keys = "flags env extraVolumes extraVolumeMounts tolerations affinity podAnnotations podLabels customLabels";
    let values = Value::from_iter(keys.split(' ').map(|key| (key, Value::Null)));
    assert_eq!(render(&values), render(&json!({})));
}
