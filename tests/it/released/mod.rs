//! Today's program beside the last release's, which `scripts/released` builds from git.

mod promise;
mod upgrade;

use serde_json::json;

use crate::support::endpoint;
use crate::support::kube::Cluster;

const POD_ADDRESS: &str = "10.244.0.7";

/// It has two services and a pod, and is its own member cluster `west`. Returns the flags to watch all that.
fn cluster() -> (Cluster, Vec<String>) {
    let cluster = Cluster::with_crds();
    cluster.apply(&endpoint("web", &["192.0.2.1"]));
    cluster.create_service("shop/api", "10.96.0.9");
    let containers = json!([{"name": "c", "image": "none"}]);
    let spec = json!({"nodeName": "n1", "containers": containers});
    cluster.run_pod("shop/web", POD_ADDRESS, spec);
    let west = cluster.whole_kubeconfig("bcsdns");
    cluster.apply(&Cluster::member_secret("west", "west", &west));
    let flags = format!(
        "--kubeconfig {} --watch-pods --watch-clusters --own-namespace bcsdns --cluster-id home",
        cluster.admin_kubeconfig()
    );
    (cluster, flags.split(' ').map(Into::into).collect())
}
