//! Member clusters. The local cluster is `home`; `west` is the same API server under another id.

mod bad_input;
mod life;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::{endpoint, eventually, wait_for};

const KUBECUBE: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.cluster.kubecube.io}
spec:
  group: cluster.kubecube.io
  scope: Cluster
  names: {kind: Cluster, plural: clusters}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

fn home() -> Cluster {
    let home = Cluster::with_crds();
    home.grant("overlays/clusters");
    home
}

fn install_kubecube(home: &Cluster) {
    home.apply(KUBECUBE);
    eventually(|| home.try_kubectl(&["get", "clusters.cluster.kubecube.io"], ""));
}

fn kubecube_cluster(name: &str, kubeconfig: &str) -> String {
    let spec = json!({"kubeconfig": BASE64_STANDARD.encode(kubeconfig)});
    json!({"apiVersion": "cluster.kubecube.io/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// The BcsEndpoint `shop/web`, in the cluster set.
fn exported(address: &str) -> String {
    let mut object: Value = endpoint("web", &[address]).parse().unwrap();
    object["metadata"]["annotations"] = json!({"bcsdns/export": "true"});
    object.to_string()
}

fn watching(home: &Cluster, flags: &[&str]) -> Group {
    let own = [
        "--kubeconfig",
        &home.kubeconfig,
        "--watch-clusters",
        "--cluster-id",
        "home",
        "--resync",
        "1h",
    ];
    Group::new(&[&own, flags].concat())
}

#[track_caller]
fn all_answer(group: &Group, name: &str, outcome: &str) {
    for node in group.nodes.values() {
        wait_for(outcome, || node.ask(name));
    }
}

#[track_caller]
fn all_say(group: &Group, id: &str, state: &str) {
    for node in group.nodes.values() {
        wait_for(state, || node.cluster(id)["state"].clone());
    }
}
