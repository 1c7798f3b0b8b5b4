//! A real kube-apiserver that holds the services.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::load::in_parallel;
use crate::support::http;
use crate::support::kube::Cluster;
use crate::support::process::Process;
use crate::world::{NAMESPACES, SERVICES, Service, namespace};

pub struct RealApi {
    pub cluster: Mutex<Cluster>,
    /// For bcsdns.
    pub kubeconfig: String,
    pub admin_kubeconfig: String,
    proxy: (Process, SocketAddr),
}

impl RealApi {
    pub fn start() -> Self {
        Self::with(SERVICES)
    }

    pub fn with(services: u32) -> Self {
        let cluster = Cluster::bare();
        cluster.grant("overlays/pods");
        let api = Self {
            kubeconfig: cluster.kubeconfig.clone(),
            admin_kubeconfig: cluster.admin_kubeconfig(),
            proxy: cluster.plain_proxy(),
            cluster: cluster.into(),
        };
        for number in 0..NAMESPACES {
            api.write("POST", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace(number)}}));
        }
        let next = AtomicU32::new(0);
        in_parallel(8, || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let services = numbers.take_while(|&number| number < services).map(Service);
            let objects = services.flat_map(|it| [it.service(), it.slice(0, &it.addresses())]);
            objects.map(|object| api.write("POST", &object)).count()
        });
        api
    }

    /// POST creates the object, and PUT replaces it.
    pub fn write(&self, method: &str, object: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
        let (version, metadata) = (text(&object["apiVersion"]), &object["metadata"]);
        let mut path = format!(
            "/{}/{version}/",
            if version == "v1" { "api" } else { "apis" }
        );
        if metadata["namespace"].is_string() {
            path += &format!("namespaces/{}/", text(&metadata["namespace"]));
        }
        path += &format!("{}s", text(&object["kind"]).trim_end_matches('s'));
        if method == "PUT" {
            path += &format!("/{}", text(&metadata["name"]));
        }
        let (code, body) = http(self.proxy.1, method, &path, &object.to_string()).unwrap();
        assert!(matches!(code, 200 | 201), "{path}: {code} {body}");
    }
}
