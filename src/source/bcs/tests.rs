use serde_json::json;

use super::*;

fn convert_with(kind: &Kind, object: &Value) -> Conversion {
    (kind.convert)(object, &Default::default()).unwrap()
}

fn endpoint_object(eps: Value) -> Conversion {
    let metadata = json!({"name": "web", "namespace": "shop"});
    convert_with(
        &ENDPOINT,
        &json!({"metadata": metadata, "spec": {"eps": eps}}),
    )
}

fn service_object(spec: Value) -> Conversion {
    convert_with(
        &SERVICE,
        &json!({"metadata": {"name": "web"}, "spec": {"spec": spec}}),
    )
}

/// Each endpoint's address and port numbers.
fn served(conversion: &Conversion) -> Vec<String> {
    let Some(Object::Endpoints(set)) = conversion.object.as_deref() else {
        panic!("{conversion:?}");
    };
    let describe = |each: &Endpoint| {
        let ports: Vec<_> = each.ports.iter().map(|port| port.number).collect();
        format!("{} {ports:?}", each.address)
    };
    set.endpoints.iter().map(describe).collect()
}

#[test]
fn the_zero_values_that_go_writes_are_no_problem() {
    let conversion = endpoint_object(json!([
        null,
        {"networkMode": "", "nodeIP": "", "containerIP": "", "targetRef": null, "ports": null},
        {"containerIP": "192.0.2.1", "future": {"field": 1}, "ports": [
            {"name": "", "protocol": "", "containerPort": 80},
            {"name": "unset", "containerPort": -1}, {"containerPort": 0}, null]},
        {"networkMode": "Bridge", "nodeIP": "192.0.2.2", "ports": [
            {"containerPort": 80, "hostPort": -1}, {"containerPort": 81, "hostPort": 31000.0}]},
        {"NetworkMode": "HOST", "nodeIp": " 192.0.2.3 ", "ports": [
            {"containerPort": "82", "hostPort": 31000}]},
    ]));
    let expected = ["192.0.2.1 [80]", "192.0.2.2 [80, 31000]", "192.0.2.3 [82]"];
    assert_eq!(served(&conversion), expected);
    assert_eq!(conversion.problem, None);
}

#[test]
fn a_bad_part_is_named_and_the_rest_is_served() {
    let good = json!({"containerIP": "192.0.2.1"});
    let with = |key: &str, value: Value| json!({"containerIP": "192.0.2.2", key: value});
    for (bad, count, expected) in [
        (
            json!({"containerIP": "192.0.2.300"}),
            1,
            r#"eps[1].containerIP: "192.0.2.300""#,
        ),
        (
            json!("x\ny"),
            1,
            r#"eps[1]: expected a mapping, found "x\ny""#,
        ),
        (
            with("targetRef", json!({"name": "a.b"})),
            2,
            "eps[1].targetRef.name",
        ),
        (
            with("targetRef", json!([])),
            2,
            "eps[1].targetRef: expected a mapping",
        ),
        (
            with("ports", json!([{"containerPort": 70000}])),
            2,
            "not a port number",
        ),
        (
            with("ports", json!(80)),
            2,
            "eps[1].ports: expected a list, found 80",
        ),
    ] {
        let conversion = endpoint_object(json!([good, bad]));
        assert_eq!(served(&conversion).len(), count, "{expected}");
        let problem = conversion.problem.unwrap();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn an_object_with_no_usable_part_is_rejected_rather_than_served_as_empty() {
    let cluster_ip = |entries| service_object(json!({"type": "ClusterIP", "clusterIP": entries}));
    let named = |name| convert_with(&SERVICE, &json!({"spec": {"metadata": {"name": name}}}));
    for (conversion, expected) in [
        (
            endpoint_object(json!([{"containerIP": "x"}])),
            "spec.eps[0].containerIP",
        ),
        (endpoint_object(json!("x")), "spec.eps: expected a list"),
        (cluster_ip(json!(["192.0.2.300"])), "invalid IP address"),
        (cluster_ip(json!(["a b.example"])), "not ' '"),
        (
            cluster_ip(json!("192.0.2.1")),
            "spec.spec.clusterIP: expected a list",
        ),
        (
            convert_with(
                &ENDPOINT,
                &json!({"metadata": {"name": "a"}, "spec": {"spec": {"eps": []}}}),
            ),
            "spec.spec.eps belongs at spec.eps",
        ),
        (named("a.b"), "spec.metadata.name"),
        (named(""), "metadata.name is missing"),
        (convert_with(&SERVICE, &json!({"spec": {}})), "bcsdns crds"),
        (
            convert_with(
                &SERVICE,
                &json!({"metadata": {"name": "a"}, "spec": {"clusterIP": []}}),
            ),
            "spec.clusterIP belongs in spec.spec",
        ),
    ] {
        assert_eq!(conversion.object, None, "{expected}");
        let problem = conversion.problem.unwrap();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn the_inner_metadata_names_the_service_and_the_outer_gives_its_standing() {
    for (inner, expected) in [
        (json!(null), ("shop", "web.v2", None)),
        (
            json!({"name": "Web"}),
            ("shop", "web", Some(Standing::Neighbour)),
        ),
        (
            json!({"name": 7, "namespace": "LAB"}),
            ("lab", "7", Some(Standing::Foreign)),
        ),
    ] {
        let outer = json!({"name": "web.v2", "namespace": "shop"});
        let object = json!({"metadata": outer, "spec": {"metadata": inner}});
        let object = convert_with(&ENDPOINT, &object).object;
        let claim = object.as_ref().and_then(|object| object.claim());
        assert_eq!(claim.map(|claim| claim.standing), expected.2);
        if let Some(claim) = claim {
            let key = (claim.namespace.as_str(), claim.name.as_str());
            assert_eq!(key, (expected.0, expected.1));
        }
    }
}

#[test]
fn reordering_a_list_is_no_change() {
    let (a, b) = (json!({"containerIP": "::1"}), json!({"containerIP": "::2"}));
    assert_eq!(
        endpoint_object(json!([a, b])),
        endpoint_object(json!([b, a, b]))
    );
}
