//! A real Prometheus.

use std::net::SocketAddr;

use serde_json::{Map, Value};

use super::kube::own_address;
use super::process::{Process, command};
use super::server::Home;

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    pub fn scraping(home: &Home, targets: &[SocketAddr]) -> Self {
        let job = serde_json::json!({"job_name": "dns", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        home.write("prometheus.yml", format!("scrape_configs: [{job}]"));
        let (address, mut prometheus) =
            (SocketAddr::new(own_address(), 29090), command("prometheus"));
        prometheus.current_dir(home.path()).args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            &format!("--web.listen-address={address}"),
        ]);
        Self {
            address,
            _process: Process::spawn(&mut prometheus),
        }
    }

    /// The labels and value of each series; none while Prometheus starts.
    pub fn query(&self, query: &str) -> Vec<(Map<String, Value>, f64)> {
        let query = form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>();
        let reply = super::http(
            self.address,
            "GET",
            &format!("/api/v1/query?query={query}"),
            "",
        );
        let reply: Value = reply
            .ok()
            .and_then(|(_, body)| body.parse().ok())
            .unwrap_or_default();
        let series = |each: &Value| {
            let value = each["value"][1].as_str().unwrap().parse().unwrap();
            (each["metric"].as_object().unwrap().clone(), value)
        };
        reply["data"]["result"]
            .as_array()
            .into_iter()
            .flatten()
            .map(series)
            .collect()
    }
}
