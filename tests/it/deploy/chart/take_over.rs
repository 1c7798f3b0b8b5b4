//! What the chart reads of a cluster's CoreDNS, and what it refuses to do to it.

use serde_json::{Value, json};

use super::{assert_refused, get, helm, may, named, objects, only};
use crate::deploy::container::{items, text};
use crate::support::kube::Cluster;
use crate::support::wait_for;

const TAKE_OVER: &str = "--set kubeDns.takeOver=true";

struct Stock(Cluster);

impl Stock {
    fn new() -> Self {
        let stock = Self(Cluster::bare());
        stock.apply(include_str!("coredns.yaml"));
        let deployment = stock.get("deployment coredns");
        let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "coredns", "uid": deployment["metadata"]["uid"]});
        for revision in ["1", "2", "0"] {
            let mut template = deployment["spec"]["template"].clone();
            template["metadata"]["labels"]["pod-template-hash"] = format!("h{revision}").into();
            let annotations = json!({"deployment.kubernetes.io/revision": revision});
            let metadata = json!({"name": format!("coredns-h{revision}"), "annotations": annotations, "ownerReferences": [owner]});
            let spec = json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
            stock.apply(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}));
        }
        stock
    }

    fn apply(&self, manifest: impl ToString) {
        let words = ["-n", "kube-system", "apply", "-f", "-"];
        self.0.kubectl(&words, &manifest.to_string());
    }

    fn get(&self, words: &str) -> Value {
        get(&self.0, &format!("-n kube-system {words}"))
    }

    fn run(&self, words: &str) -> String {
        self.0.run(&format!("-n kube-system {words}"))
    }

    /// Installs or upgrades, and returns the notes.
    fn release(&self, options: &str) -> Result<String, String> {
        let words = format!("upgrade --install bcsdns deploy/chart -n kube-system {options}");
        helm(&self.0, &words)
    }

    fn template(&self) -> Value {
        self.get("statefulset bcsdns")["spec"]["template"].take()
    }

    /// The two servers that `helm test` compares.
    fn compared(&self) -> [Value; 2] {
        let hooks = helm(&self.0, "get hooks bcsdns -n kube-system").unwrap();
        let pod = only(&objects(&hooks), "Pod");
        let create = ["create", "--dry-run=server", "-f", "-"];
        self.0.kubectl(&create, &pod.to_string());
        [1, 2].map(|at| pod["spec"]["containers"][0]["args"][at].clone())
    }

    /// These pods are behind the Service, as its controller would list them.
    fn set_endpoints(&self, pods: &[(&str, bool)]) {
        let endpoint = |(name, ready): &(&str, bool)| json!({"addresses": ["10.244.0.2"], "conditions": {"ready": ready}, "targetRef": {"kind": "Pod", "name": name}});
        let metadata = json!({"name": "s", "labels": {"kubernetes.io/service-name": "kube-dns"}});
        let endpoints = Value::from_iter(pods.iter().map(endpoint));
        self.apply(json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints}));
    }
}

fn column(list: &Value, field: &str) -> Value {
    Value::from_iter(items(list).map(|each| each[field].clone()))
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn the_pods_get_corednss_files_variables_and_ports_and_then_its_queries() {
    let stock = Stock::new();
    let theirs = || stock.get("service/kube-dns configmap/dns-config deployment/coredns");
    let before = theirs();

    stock.release("--set kubeDns.useCorefile=true").unwrap();
    let beside = stock.template();
    let (pod, container) = (&beside["spec"], &beside["spec"]["containers"][0]);
    assert_eq!(beside["metadata"]["labels"]["k8s-app"], Value::Null);
    assert_eq!(
        column(&container["volumeMounts"], "mountPath"),
        json!(["/data", "/etc/dns", "/etc/dns/custom", "/tls"])
    );
    let volumes = &before["items"][2]["spec"]["template"]["spec"]["volumes"];
    for name in ["config", "data"] {
        let ours = named(&pod["volumes"], &format!("coredns-{name}"));
        assert_eq!(ours["configMap"], named(volumes, name)["configMap"]);
    }
    for (name, value) in [
        ("BCSDNS_CONF", json!("/etc/dns/Corefile")),
        ("BCSDNS_HTTP", json!(":9253")),
        ("UPSTREAM", json!("192.0.2.53")),
    ] {
        assert_eq!(named(&container["env"], name)["value"], value);
    }
    assert!(named(&container["env"], "GOMEMLIMIT").is_null());
    assert_eq!(pod["terminationGracePeriodSeconds"], 55);
    assert_eq!(
        column(&pod["tolerations"], "key"),
        json!([
            "CriticalAddonsOnly",
            "node-role.kubernetes.io/control-plane",
            "dedicated"
        ])
    );
    for (name, number) in [("udp-53", 5353), ("tcp-53", 5353), ("dot", 8853)] {
        let port = named(&container["ports"], name);
        assert_eq!(port["containerPort"], number);
        assert!(port["hostPort"].is_null());
    }
    assert_eq!(
        column(&stock.get("service bcsdns")["spec"]["ports"], "targetPort"),
        json!([5353, 5353, 9253])
    );
    wait_for(true, || may(&stock.0, "kube-system:bcsdns", "list pods -A"));
    assert_eq!(
        stock.compared(),
        ["kube-dns.kube-system.svc", "bcsdns.kube-system.svc"]
    );

    let notes = stock.release(TAKE_OVER).unwrap();
    assert!(notes.contains("CoreDNS's anti-affinity"), "{notes}");
    let behind = stock.template();
    assert_eq!(behind["spec"]["containers"], pod["containers"]);
    let selects = |service: &str, labels: &Value| {
        let selector = stock.get(&format!("service {service}"))["spec"]["selector"].take();
        let mut wanted = selector.as_object().unwrap().iter();
        wanted.all(|(key, value)| labels[key] == *value)
    };
    let coredns = stock.get("replicaset coredns-h2")["spec"]["template"].take();
    let chosen =
        |service: &str| [&coredns, &behind].map(|it| selects(service, &it["metadata"]["labels"]));
    assert_eq!(chosen("kube-dns"), [true, true]);
    assert_eq!(
        stock
            .compared()
            .map(|host| chosen(text(&host).split('.').next().unwrap())),
        [[true, false], [false, true]]
    );
    assert_eq!(theirs(), before);

    stock.run("delete deployment coredns");
    stock.run("delete statefulset bcsdns");
    stock.release(TAKE_OVER).unwrap();
    assert_eq!(stock.template(), behind);
    helm(&stock.0, "uninstall bcsdns -n kube-system").unwrap();
    assert_eq!(stock.get("service kube-dns"), before["items"][0]);
    assert_eq!(stock.get("configmap dns-config"), before["items"][1]);
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn a_take_over_that_could_not_work_is_refused_with_its_cause() {
    let stock = Stock::new();
    for (options, cause) in [
        ("-n shop", "no Service kube-dns in the namespace shop"),
        ("--set kubeDns.deployment=typo", "no Deployment typo"),
        ("--set kubeDns.configMap=typo", "in a ConfigMap typo"),
    ] {
        assert_refused(stock.release(&format!("{TAKE_OVER} {options}")), cause);
    }
    let patch = |spec: Value| {
        stock.run(&format!(
            "patch service kube-dns --type=merge -p {}",
            json!({"spec": spec})
        ))
    };
    patch(json!({"ports": [{"port": 53, "protocol": "UDP", "targetPort": 5353}]}));
    assert_refused(
        stock.release(&format!(
            "{TAKE_OVER} --set-file corefile=deploy/base/Corefile"
        )),
        "to port 5353, and these pods listen on 53",
    );
    patch(json!({"selector": {"app.kubernetes.io/name": "coredns"}}));
    assert_refused(
        stock.release(TAKE_OVER),
        "selects app.kubernetes.io/name=coredns",
    );
    assert_eq!(stock.run("get statefulsets -A -o name"), "");
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn an_upgrade_leaves_the_service_only_while_another_pod_answers() {
    let stock = Stock::new();
    stock.release(TAKE_OVER).unwrap();
    let ours = [("bcsdns-0", true), ("bcsdns-node-x7k2p", true)];
    stock.set_endpoints(&[ours[0], ours[1], ("coredns-h2-a", false)]);
    assert_refused(
        stock.release("--set image.tag=next"),
        "only this release answers for the Service kube-dns",
    );
    assert_refused(
        stock.release(&format!("{TAKE_OVER} --set replicaCount=0")),
        "replicaCount would be 0",
    );
    stock.set_endpoints(&[ours[0], ("coredns-h2-a", true)]);
    stock.release("--set kubeDns.takeOver=false").unwrap();
    assert!(stock.template()["metadata"]["labels"]["k8s-app"].is_null());
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn the_pods_have_exactly_one_disruption_budget() {
    let stock = Stock::new();
    let lacks = |key| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    for (selector, selects_ours) in [
        (json!({"matchLabels": {"k8s-app": "other"}}), false),
        (json!({"matchLabels": {"k8s-app": "kube-dns"}}), true),
        (lacks("k8s-app"), false),
        (lacks("other"), true),
        (Value::Null, false),
    ] {
        let spec = json!({"minAvailable": 1, "selector": selector});
        stock.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "theirs"}, "spec": spec}));
        stock.release(TAKE_OVER).unwrap();
        let has_own = stock.run("get pdb -o name").contains("/bcsdns");
        assert_eq!(has_own, !selects_ours, "{selector}");
        stock.run("delete pdb theirs");
    }
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn an_upgrade_changes_both_dns_ports_or_with_helm_3_is_refused() {
    let stock = Stock::new();
    stock.release("--set replicaCount=3").unwrap();
    let upgraded = stock.release(TAKE_OVER);
    if helm(&stock.0, "version --short")
        .unwrap()
        .starts_with("v3.")
    {
        return assert_refused(upgraded, "which Helm 3 cannot do");
    }
    upgraded.unwrap();
    let ports = stock.template()["spec"]["containers"][0]["ports"].take();
    for name in ["udp-53", "tcp-53"] {
        assert_eq!(named(&ports, name)["containerPort"], 5353);
    }
    assert_eq!(
        column(&stock.get("service bcsdns")["spec"]["ports"], "targetPort"),
        json!([5353, 5353, 9253])
    );
}
