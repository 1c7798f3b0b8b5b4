//! Installing, upgrading and uninstalling on a real API server, without running any pod.

use serde_json::json;

use super::{assert_refused, get, helm, may, objects, only};
use crate::deploy::container::items;
use crate::support::kube::Cluster;
use crate::support::{endpoint, wait_for};

const EVERYTHING: &str =
    "--set nodeLocal.enabled=true,pods.enabled=true,clusters.enabled=true,monitoring.enabled=true";

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn releases_in_two_namespaces_share_nothing_and_leave_users_objects() {
    let cluster = Cluster::bare();
    for namespace in ["shop", "games"] {
        let words = format!("install bcsdns deploy/chart -n {namespace} {EVERYTHING}");
        helm(&cluster, &words).unwrap();
    }
    cluster.apply(&endpoint("web", &["192.0.2.1"]));
    let rights = |namespace: &str| {
        [
            ("bcsdns", "list services -A".to_owned()),
            ("bcsdns-node", "list pods -A".into()),
            ("bcsdns", format!("list secrets -n {namespace}")),
        ]
        .map(|(account, request)| may(&cluster, &format!("{namespace}:{account}"), &request))
    };
    wait_for([[true; 3]; 2], || ["shop", "games"].map(rights));
    assert!(!may(&cluster, "shop:bcsdns", "list secrets -n games"));
    assert!(!may(&cluster, "shop:bcsdns-node", "list secrets -n shop"));
    for (request, is_allowed) in [
        ("get secret/bcsdns-mirrors", true),
        ("update secret/bcsdns-mirrors", false),
        ("get secret/bcsdns-peers", false),
    ] {
        let request = format!("{request} -n shop");
        assert_eq!(may(&cluster, "shop:bcsdns-node", &request), is_allowed);
    }

    helm(&cluster, "uninstall bcsdns -n shop").unwrap();
    wait_for([[false; 3], [true; 3]], || ["shop", "games"].map(rights));
    helm(&cluster, "uninstall bcsdns -n games").unwrap();
    let kinds = "all,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,pdb";
    let left = cluster.run(&format!("get {kinds} -A -o name"));
    assert!(!left.contains("bcsdns"), "{left}");
    get(&cluster, "-n shop bcsendpoint web");
    helm(&cluster, "install bcsdns deploy/chart -n shop").unwrap();
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn definitions_that_the_cluster_has_are_left_as_they_are() {
    let cluster = Cluster::bare();
    cluster.apply_crds(&Cluster::crds().replace(
        "type: object",
        "type: object\n        description: their own",
    ));
    let definitions = || get(&cluster, "crd")["items"].take();
    let before = definitions();
    helm(&cluster, "install bcsdns deploy/chart -n shop").unwrap();
    let after = definitions();
    assert_eq!(items(&after).count(), 2);
    for (before, after) in items(&before).zip(items(&after)) {
        assert_eq!(before["spec"], after["spec"]);
    }
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn upgrades_and_rollbacks_keep_what_the_pods_have_written() {
    let cluster = Cluster::bare();
    // Helm 3 applies on the client, and Helm 4 on the server.
    for (namespace, on_server) in [("shop", false), ("games", true)] {
        let run = |words: &str| {
            let words = format!("{words} -n {namespace} --server-side={on_server}");
            helm(&cluster, &words)
        };
        run("install bcsdns deploy/chart").unwrap();
        let written = [
            ("configmap bcsdns-group", json!({"voters": "bcsdns-0"})),
            ("secret bcsdns-peers", json!({"ca.crt": "YQ=="})),
        ];
        for (object, data) in &written {
            let mut object = get(&cluster, &format!("-n {namespace} {object}"));
            object["data"] = data.clone();
            cluster.kubectl(&["replace", "-f", "-"], &object.to_string());
        }
        for words in [
            &format!("upgrade bcsdns deploy/chart --set customLabels.a=b {EVERYTHING}"),
            "rollback bcsdns",
        ] {
            run(words).unwrap();
            for (object, data) in &written {
                let object = get(&cluster, &format!("-n {namespace} {object}"));
                assert_eq!(object["data"], *data, "{words}");
            }
        }
        assert_refused(
            run("upgrade bcsdns deploy/chart --set persistence.enabled=true"),
            "--cascade=orphan",
        );
    }
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn every_pod_is_admitted_as_restricted_and_any_release_name_will_do() {
    let cluster = Cluster::bare();
    cluster.run("label namespace shop pod-security.kubernetes.io/enforce=restricted");
    let release = format!("a.{}", "b".repeat(51));
    let words = format!("install {release} deploy/chart -n shop {EVERYTHING}");
    helm(&cluster, &words).unwrap();
    let read = |part| objects(&helm(&cluster, &format!("get {part} {release} -n shop")).unwrap());
    let (manifest, test) = (read("manifest"), only(&read("hooks"), "Pod"));
    let templates = ["StatefulSet", "DaemonSet"].map(|kind| {
        let template = only(&manifest, kind)["spec"]["template"].take();
        let metadata =
            json!({"name": "p", "namespace": "shop", "labels": template["metadata"]["labels"]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
    });
    for mut pod in templates.into_iter().chain([test]) {
        let create = ["create", "--dry-run=server", "-f", "-"];
        cluster.kubectl(&create, &pod.to_string());
        pod["spec"]["hostPID"] = true.into();
        assert_refused(
            cluster.try_kubectl(&create, &pod.to_string()),
            "violates PodSecurity",
        );
    }
}
