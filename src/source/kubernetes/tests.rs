use serde_json::json;

use super::*;

fn service_object(spec: Value) -> Conversion {
    let object = json!({"metadata": {"name": "web"}, "spec": spec});
    (SERVICE.convert)(&object, &Intake::default()).unwrap()
}

fn slice_object(endpoints: Value, ports: Value) -> Value {
    let metadata = json!({"name": "s", "namespace": "shop", "labels": {SERVICE_NAME_LABEL: "web"}});
    json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports})
}

/// Each endpoint's name and address, then the ports; and the problem.
fn served(slice: &Value, intake: &Intake) -> (String, Option<String>) {
    let conversion = (ENDPOINT_SLICE.convert)(slice, intake).unwrap();
    let Some(Object::Endpoints(set)) = conversion.object.as_deref() else {
        panic!("{conversion:?}");
    };
    let name = |label: &Option<Label>| label.as_ref().map_or("-".into(), Label::to_string);
    let endpoints = set.endpoints.iter();
    let endpoints = endpoints.map(|each| format!("{}={}", name(&each.hostname), each.address));
    let ports = set.ports.iter();
    let ports = ports.map(|port| format!("{}:{}/{}", name(&port.name), port.number, port.protocol));
    let words: Vec<_> = endpoints.chain(ports).collect();
    (words.join(" "), conversion.problem)
}

#[test]
fn a_slice_port_without_number_name_or_protocol_is_tolerated() {
    let slice = slice_object(
        json!([{"addresses": ["192.0.2.1"]}]),
        json!([{}, {"name": "all", "port": null}, {"port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]),
    );
    let expected = "-=192.0.2.1 -:80/tcp dns:53/udp";
    assert_eq!(served(&slice, &Intake::default()), (expected.into(), None));
    let empty = slice_object(Value::Null, Value::Null);
    assert_eq!(served(&empty, &Intake::default()), ("".into(), None));
}

#[test]
fn an_endpoint_is_served_unless_it_is_known_not_to_be_ready() {
    let conditions = [
        json!(null),
        json!({}),
        json!({"ready": true, "terminating": true}),
        json!({"ready": false, "serving": true}),
        json!({"ready": "False"}),
        json!({"ready": "maybe"}),
    ];
    let endpoint = |(n, each)| json!({"addresses": [format!("192.0.2.{n}")], "conditions": each});
    let endpoints = conditions.into_iter().enumerate().map(endpoint).collect();
    let (served, problem) = served(&slice_object(endpoints, json!([])), &Intake::default());
    assert_eq!(served, "-=192.0.2.0 -=192.0.2.1 -=192.0.2.2");
    let expected = "endpoints[5].conditions.ready: expected true or false";
    assert!(problem.unwrap().starts_with(expected));
}

#[test]
fn a_pods_name_stands_in_for_a_hostname_only_on_request_and_if_it_is_a_label() {
    let endpoints = json!([
        {"addresses": ["192.0.2.1"], "hostname": "own", "targetRef": {"name": "pod-1"}},
        {"addresses": ["192.0.2.2"], "targetRef": {"name": "pod-2"}},
        {"addresses": ["192.0.2.3"], "targetRef": {"name": "pod.3"}},
    ]);
    for (pod_names, second) in [(false, "-"), (true, "pod-2")] {
        let intake = Intake {
            pod_names,
            ..Intake::default()
        };
        let expected = format!("own=192.0.2.1 {second}=192.0.2.2 -=192.0.2.3");
        let slice = slice_object(endpoints.clone(), json!([]));
        assert_eq!(served(&slice, &intake), (expected, None));
    }
}

#[test]
fn filtered_objects_and_other_controllers_slices_are_left_out_without_a_report() {
    let slice = slice_object(json!([]), json!([]));
    let taken = |kind: &Kind, object: &Value, namespace: &str, selector: &str| {
        let intake = Intake {
            namespaces: namespace.parse().into_iter().collect(),
            labels: selector.parse().unwrap(),
            pod_indexes: BTreeSet::new(),
            pod_names: false,
        };
        (kind.convert)(object, &intake).is_some()
    };
    assert!(taken(&ENDPOINT_SLICE, &slice, "shop", SERVICE_NAME_LABEL));
    assert!(!taken(&ENDPOINT_SLICE, &slice, "lab", ""));
    assert!(!taken(&ENDPOINT_SLICE, &slice, "", "public"));
    for (path, value) in [
        ("/addressType", json!("FQDN")),
        ("/metadata/labels", json!({})),
    ] {
        let mut other = slice.clone();
        *other.pointer_mut(path).unwrap() = value;
        assert!(!taken(&ENDPOINT_SLICE, &other, "", ""));
    }
    let shop = json!({"metadata": {"name": "shop"}});
    assert!(taken(&NAMESPACE, &shop, "shop", "public") && !taken(&NAMESPACE, &shop, "lab", ""));
}

#[test]
fn a_service_that_cannot_be_served_is_rejected_with_the_field() {
    for (spec, expected) in [
        (
            json!({"ports": [{"port": 80}]}),
            "spec.clusterIP is missing, and only an API",
        ),
        (json!({"clusterIP": "10.0.0"}), "spec.clusterIP: \"10.0.0\""),
        (
            json!({"clusterIP": ["10.0.0.1"]}),
            "spec.clusterIP: expected text",
        ),
        (json!({"clusterIPs": ["x"]}), "spec.clusterIPs[0]: \"x\""),
        (
            json!({"type": "ExternalName"}),
            "spec.externalName is missing",
        ),
        (
            json!({"type": "ExternalName", "externalName": "https://a"}),
            "spec.externalName: \"https",
        ),
    ] {
        let Conversion {
            object, problem, ..
        } = service_object(spec);
        let problem = problem.unwrap();
        assert!(
            object.is_none() && problem.starts_with(expected),
            "{problem}"
        );
    }
}

#[test]
fn only_a_headless_services_slice_says_when_its_change_was_triggered() {
    let mut metadata = json!({"annotations": {TRIGGER_ANNOTATION: "1970-01-01T01:00:02.5+01:00"}});
    assert_eq!(headless_trigger(&metadata), None);
    metadata["labels"] = json!({HEADLESS_LABEL: ""});
    assert_eq!(headless_trigger(&metadata), Some(Timestamp(2500)));
}
