//! The components together, and what docs/operations.md says to do.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::container::{items, text};
use super::installation::Installation;
use super::scratch::API_OUTAGE;
use crate::support::dns::{self, Transport};
use crate::support::kube::Cluster;
use crate::support::prometheus::Prometheus;
use crate::support::tls::Authority;
use crate::support::{endpoint, eventually, isolated, repository, wait_for};

const EVERYTHING: &str = "
namespace: bcsdns
resources: [../namespace, ../base]
components: [../components/pods, ../components/clusters, ../components/node-local, ../components/monitoring, ../components/kube-dns]
";

fn install_with_cert_managers_secret(it: &Installation) {
    let authority = Authority::new();
    authority.issue(&it.home, "tls", &authority);
    it.cluster.run("create namespace bcsdns");
    it.kubectl(&format!(
        "create secret generic bcsdns-peers --type=kubernetes.io/tls --from-file={}/tls",
        it.home.path().display()
    ));
    it.kubectl("annotate secret bcsdns-peers cert-manager.io/certificate-name=bcsdns-peers");
    let certificates = || it.kubectl("get secret bcsdns-peers -o jsonpath={.data}");
    let given = certificates();
    it.install_own("own", EVERYTHING);
    it.settled(3);
    it.await_node_pod("mirror");
    it.check("installed", 3);
    assert_eq!((it.pods().len(), certificates()), (4, given));
}

fn serve_zones_and_a_member(it: &Installation) {
    let zone = |address: &str| format!("@ 60 SOA ns me 1 2 3 4 5\nwww A {address}\n");
    let apply = |name: &str, labels: Value, data: Value| {
        let metadata = json!({"name": name, "namespace": "bcsdns", "labels": labels});
        it.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
                .to_string(),
        );
    };
    let ask = |name| dns::ask(it.pod("bcsdns-1").dns(), Transport::Udp, name, "A");
    let (label, upstreams) = (json!({"bcsdns/zone": ""}), "NOERROR 198.51.100.1");
    apply(
        "plain",
        json!({}),
        json!({"plain.test.zone": zone("192.0.2.100")}),
    );
    apply(
        "brief",
        label.clone(),
        json!({"brief.test.zone": zone("192.0.2.101")}),
    );
    wait_for("NOERROR 192.0.2.101", || ask("www.brief.test"));
    apply(
        "brief",
        label.clone(),
        json!({"brief.test.zone": zone("192.0.2.102")}),
    );
    wait_for("NOERROR 192.0.2.102", || ask("www.brief.test"));
    it.kubectl("delete configmap brief");
    wait_for(upstreams, || ask("www.brief.test"));

    let including = zone("192.0.2.105") + "$INCLUDE /etc/resolv.conf\n";
    apply(
        "lab",
        label,
        json!({"lab.test.zone": zone("192.0.2.103"), "db.yaml": endpoint("db", &["192.0.2.104"]), "bad.test.zone": including}),
    );
    it.expect("www.lab.test", "192.0.2.103");
    it.expect("db.shop.svc.local.bcs.com", "192.0.2.104");
    assert_eq!([ask("www.plain.test"), ask("www.bad.test")], [upstreams; 2]);
    let status = it.pod(&it.settled(3)).status();
    let rejected =
        Vec::from_iter(items(&status["sources"]).flat_map(|source| items(&source["rejected"])));
    assert!(
        matches!(rejected[..], [one] if one["object"] == "lab:bad.test.zone" && text(&one["cause"]).contains("$INCLUDE")),
        "{rejected:?}"
    );

    it.cluster.apply(&Cluster::member_secret(
        "west",
        "west",
        &it.cluster.whole_kubeconfig("bcsdns"),
    ));
    it.expect("api.shop.svc.west.bcs.com", "10.96.0.7");
    it.note("zones and a member");
}

fn restart_the_mirror_without_the_api_server(it: &Installation) {
    let mirror = || {
        it.pods()
            .into_keys()
            .find(|it| it.starts_with("bcsdns-node"))
    };
    // A new pod's folder has the certificates, as a kubelet would have seen to by now.
    let first = mirror();
    it.kubectl(&format!("delete pod {}", first.as_ref().unwrap()));
    let mirror = eventually(|| mirror().filter(|it| Some(it) != first.as_ref()).ok_or(()));
    it.await_node_pod("mirror");
    let address = format!("{}:7400", it.pod(&mirror).address);
    let decoded = "go-template={{range.data}}{{.|base64decode}}{{end}}";
    wait_for(true, || {
        it.kubectl(&format!("get secret bcsdns-mirrors -o {decoded}"))
            .contains(&address)
    });
    isolated::shell(&it.home, &format!("ip rule add {API_OUTAGE}"));
    it.between_queries(|kubelet| {
        kubelet.halt(&mirror);
        kubelet.resume(&mirror);
    });
    wait_for(true, || it.kubelet().pods()[&mirror].gets_queries());
    isolated::shell(&it.home, &format!("ip rule del {API_OUTAGE}"));
    it.check("the mirror restarted", 3);
}

fn fill_the_dashboard(it: &Installation) {
    let targets = Vec::from_iter(
        it.pods()
            .values()
            .map(|pod| SocketAddr::from((pod.handle.address, 9153))),
    );
    let prometheus = Prometheus::scraping(&it.home, &targets);
    let dashboard: Value = it
        .kubectl(r"get configmap bcsdns-dashboard -o jsonpath={.data.bcsdns\.json}")
        .parse()
        .unwrap();
    let queries = Vec::from_iter(
        items(&dashboard["panels"])
            .flat_map(|panel| items(&panel["targets"]))
            .map(|target| text(&target["expr"])),
    );
    assert!(queries.len() > 20);
    let alerts =
        fs::read_to_string(repository("deploy/components/monitoring/alerts.yaml")).unwrap();
    let words = alerts.split(|each: char| !each.is_ascii_lowercase() && each != '_');
    let alerts_metrics =
        words.filter(|word| word.starts_with("bcsdns_") || word.starts_with("coredns_"));
    for query in queries.into_iter().chain(alerts_metrics) {
        let query = query
            .replace("$job", "dns")
            .replace("$__rate_interval", "1m");
        eventually(|| {
            dns::ask(
                it.pod("bcsdns-0").dns(),
                Transport::Udp,
                &format!("n{}.example.org", fastrand::u32(..)),
                "A",
            );
            let series = prometheus.query(&query);
            series
                .iter()
                .any(|(_, value)| value.is_finite())
                .then_some(())
                .ok_or(&query)
        });
    }
    it.note("the dashboard");
}

fn recover_from_a_lost_majority(it: &Installation) {
    it.pod("bcsdns-2").exec("member transfer bcsdns-2", b"");
    it.kubelet().held.insert("bcsdns-1".into());
    it.kubelet().lose("bcsdns-1");
    let condition = it.await_phase("bcsdns-2", "Degraded", "cannot reach bcsdns-1");
    assert_eq!(condition["members"]["failed"], json!(["bcsdns-1"]));
    // The new pods start while the survivor still takes itself for the leader.
    it.kubectl("delete pvc data-bcsdns-0 data-bcsdns-1 --wait=false");
    it.kubelet().lose("bcsdns-0");
    it.kubelet().held.clear();
    it.await_phase(
        "bcsdns-2",
        "Failed",
        "bcsdns-0, bcsdns-1 lost the group's data",
    );

    let backup = it.pod("bcsdns-2").exec("snapshot save -", b"");
    it.kubectl("annotate statefulset bcsdns bcsdns/paused=true");
    it.scale(4);
    it.pod("bcsdns-3")
        .exec("snapshot restore - --data-dir /data/raft-2", &backup);
    it.kubectl("set env statefulset/bcsdns BCSDNS_DATA_DIR=/data/raft-2");
    it.await_rollout();
    it.kubectl("annotate statefulset bcsdns bcsdns/paused-");
    it.await_node_pod("mirror");
    it.check("recovered", 4);
}

#[test]
#[ignore = "needs a real API server, controller manager and Prometheus: run scripts/e2e"]
fn all_components_work_together_and_a_lost_majority_is_recovered() {
    Installation::run(
        "deploy::operating::all_components_work_together_and_a_lost_majority_is_recovered",
        |it| {
            install_with_cert_managers_secret(it);
            serve_zones_and_a_member(it);
            fill_the_dashboard(it);
            restart_the_mirror_without_the_api_server(it);
            recover_from_a_lost_majority(it);
        },
    );
}
