//! The values for isolation, and the admission policy that stands in for it.

use serde_json::json;

use super::{assert_refused, helm, named, objects, only, template};
use crate::support::eventually;
use crate::support::kube::Cluster;

#[test]
#[ignore = "needs helm: run scripts/e2e"]
fn the_values_set_the_flags_and_give_the_right_to_list_pods() {
    for (values, mode, trusted) in [
        ("enabled=false", json!(null), json!(null)),
        (
            "enabled=true,isolation.trustedClients={}",
            json!("enforce"),
            json!(null),
        ),
        (
            "enabled=true,isolation.audit=true,isolation.trustedClients={192.0.2.0/24,fd00::/8}",
            json!("audit"),
            json!("192.0.2.0/24,fd00::/8"),
        ),
    ] {
        let all = objects(&template(&format!("--set isolation.{values}")).unwrap());
        let set = only(&all, "StatefulSet");
        let flag = |name| {
            &named(
                &set["spec"]["template"]["spec"]["containers"][0]["env"],
                name,
            )["value"]
        };
        assert_eq!(
            [flag("BCSDNS_ISOLATION"), flag("BCSDNS_TRUSTED_CLIENTS")],
            [&mode, &trusted]
        );
        let lists_pods = only(&all, "ClusterRole")["rules"]
            .to_string()
            .contains("\"pods\"");
        assert_eq!(lists_pods, !mode.is_null());
    }
}

#[test]
#[ignore = "needs helm and a real API server: run scripts/e2e"]
fn the_policy_refuses_a_new_claim_on_another_namespace_however_it_is_spelled() {
    let cluster = Cluster::bare();
    cluster.install_crds();
    let write = |verb: &str, name: &str, body: &str| {
        let kind = if name == "service" {
            "BcsService"
        } else {
            "BcsEndpoint"
        };
        let object = format!(
            "apiVersion: bkbcs.tencent.com/v2\nkind: {kind}\nmetadata: {{name: {name}, namespace: shop}}\n{body}"
        );
        cluster.try_kubectl(&Vec::from_iter(verb.split(' ').chain(["-f", "-"])), &object)
    };
    let attempt = |body| write("create --dry-run=server", "new", body);
    let foreign = "spec: {metadata: {name: example, namespace: com}}";
    write("create", "old", foreign).unwrap();
    helm(&cluster, "install bcsdns deploy/chart -n default").unwrap();
    eventually(|| attempt(foreign).err().ok_or("it is let in"));

    assert_refused(write("create", "service", foreign), "own namespace");
    for body in [
        foreign,
        "spec: {Metadata: {NAMESPACE: ' com '}}",
        "spec: {metadata: {namespace: 10002}}",
        "spec: {metadata: {Namespace: com, namespace: shop}}",
    ] {
        assert_refused(attempt(body), "must be the object's own namespace");
    }
    assert_refused(attempt("Spec: {metadata: {namespace: com}}"), "lower case");
    for body in [
        "",
        "spec: null",
        "spec: {eps: []}",
        "spec: {metadata: null}",
        "spec: {metadata: {name: other}}",
        "spec: {metadata: {namespace: ''}}",
        "spec: {metadata: {namespace: Shop}}",
    ] {
        attempt(body).expect(body);
    }
    write(
        "apply",
        "old",
        "spec: {metadata: {name: example, namespace: com}, eps: []}",
    )
    .unwrap();
    assert_refused(
        write("apply", "old", &foreign.replace("com", "org")),
        "own namespace",
    );
    assert_refused(
        write("apply", "old", &foreign.replace("example", "other")),
        "own namespace",
    );

    for values in ["admissionPolicy.enabled=false", "isolation.enabled=true"] {
        helm(
            &cluster,
            &format!("upgrade bcsdns deploy/chart -n default --set {values}"),
        )
        .unwrap();
        assert_eq!(cluster.run("get validatingadmissionpolicies -o name"), "");
    }
    eventually(|| attempt(foreign));
}
