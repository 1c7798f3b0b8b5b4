//! Who is let in, from addresses that no test on loopback can have.

mod model;

use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use axum::extract::Request;
use prometheus::Registry;
use tempfile::TempDir;
use tower::ServiceExt;

use super::*;
use crate::metrics::ControlMetrics;
use crate::model::Label;
use crate::node::{Log, Settings};
use crate::replication::{Followers, Options, Replica};
use crate::testing::{Rig, config};

/// Every route, over the rig's store.
async fn routes(rig: &Rig, domains_are_open: bool) -> (Router, TempDir) {
    let (directory, registry) = (tempfile::tempdir().unwrap(), Registry::new());
    let unused = crate::state::State::new(Default::default());
    let node = Node {
        last_current: Default::default(),
        followers: Followers::new(0),
        log: Log::Member(ArcSwap::from_pointee(
            Replica::open(Options::alone(directory.path(), "a"), unused)
                .await
                .unwrap(),
        )),
        settings: ArcSwap::from_pointee(Settings {
            cluster_id: Label::LOCAL,
            custom_zone: "bcscustom.com".parse().unwrap(),
            pipeline: rig.pipeline(),
            services: rig.plugins().0.services,
            pod_indexes: vec!["env.appId".into()],
            answers_need_pods: false,
            domains_tls: None,
            reload_error: None,
        }),
        reports: Vec::new(),
        roster: Arc::default(),
        state: Arc::clone(&rig.state),
        history: None,
        operator: None,
        kernel: crate::kernel::Responder::new(&config(), &registry).unwrap(),
        metrics: Arc::new(ControlMetrics::register(&registry).unwrap()),
        registry,
        draining: AtomicBool::new(false),
    };
    (
        router(
            &Arc::new(Api {
                node: Arc::new(node),
                watchers: Arc::new(Semaphore::new(1000)),
                heavy: heavy_lane(),
                rates: Rates::default(),
                token_file: None,
                domains_are_open,
            }),
            Routes {
                all: true,
                ..Routes::default()
            },
        ),
        directory,
    )
}

/// Each row has a client, whether it has a certificate, a method, a path and the status.
async fn check(domains_are_open: bool, table: &str) {
    let (router, _directory) = routes(&Rig::unsynced(config()), domains_are_open).await;
    for row in table.lines() {
        let words: Vec<_> = row.split_whitespace().collect();
        let (address, is_certified) = (words[0].parse().unwrap(), words[1].parse().ok());
        let request = Request::builder().method(words[2]).uri(words[3]);
        let request = request.extension(Client {
            address,
            is_certified,
        });
        let response = router
            .clone()
            .oneshot(request.body(axum::body::Body::empty()).unwrap());
        assert_eq!(response.await.unwrap().status().as_str(), words[4], "{row}");
    }
}

#[tokio::test]
async fn only_health_readiness_and_metrics_are_open_beyond_loopback() {
    let table = "192.0.2.7:1          -     GET    /health            200
                 192.0.2.7:1          -     POST   /v1/members/a/lead 403
                 192.0.2.7:1          -     GET    /metrics           200
                 192.0.2.7:1          -     GET    /v1/status         403
                 192.0.2.7:1          -     GET    /                  403
                 192.0.2.7:1          -     GET    /v1/pods           403
                 192.0.2.7:1          -     GET    /v1/watch/services 403
                 192.0.2.7:1          -     GET    /v1/explain        403
                 192.0.2.7:1          -     DELETE /v1/sources/zones  403
                 [::ffff:127.0.0.1]:1 -     GET    /v1/status         200
                 [::1]:1              -     DELETE /v1/sources/zones  404
                 192.0.2.7:1          -     GET    /bcsdns/v1/domains 401
                 192.0.2.7:1          -     POST   /bcsdns/v1/domains 401
                 [::1]:1              -     POST   /bcsdns/v1/domains 200
                 [::1]:1              false POST   /bcsdns/v1/domains 401
                 192.0.2.7:1          true  POST   /bcsdns/v1/domains 200
                 192.0.2.7:1          true  GET    /v1/status         403";
    check(false, table).await;
}

#[tokio::test]
async fn opening_the_custom_domains_opens_nothing_else() {
    let table = "192.0.2.7:1 - POST /bcsdns/v1/domains 200
                 192.0.2.7:1 - GET  /v1/status         403";
    check(true, table).await;
}
