//! Orders of events that a real API server cannot be made to produce on demand. The test plays the
//! server, on virtual time.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{Request, Response};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::metrics::ControlMetrics;
use crate::model::{Batch, Command, Object, Records, Timestamp};
use crate::source::{Report, Sink, bcs};

const RESYNC: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Memory {
    records: Mutex<Records>,
    changes: Mutex<usize>,
}

#[async_trait::async_trait]
impl Sink for Memory {
    fn records(&self) -> Records {
        self.records.lock().unwrap().clone()
    }

    async fn commit(&self, batch: Batch) -> Result<(), SinkError> {
        *self.changes.lock().unwrap() += batch.changes.len();
        self.records.lock().unwrap().apply(Command::Write(batch));
        Ok(())
    }
}

/// A request that awaits its reply.
struct Call(oneshot::Sender<Response<Body>>);

/// The object `name`, last written at `version`, whose address ends in that number.
fn object(name: &str, version: u8) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "n", "resourceVersion": version.to_string()},
        "spec": {"eps": [{"containerIP": format!("10.0.0.{version}")}]},
    })
}

impl Call {
    fn reply(self, code: u16, body: Body) {
        let response = Response::builder().status(code).body(body);
        self.0.send(response.unwrap()).unwrap();
    }

    fn json(self, body: &Value) {
        self.reply(200, body.to_string().into());
    }

    fn fail(self, code: u16) {
        self.reply(code, "no".into());
    }

    fn page(self, version: u8, objects: &[(&str, u8)], more: &str) {
        let items: Vec<_> = objects.iter().map(|&(name, at)| object(name, at)).collect();
        let metadata = json!({"resourceVersion": version.to_string(), "continue": more});
        self.json(&json!({"metadata": metadata, "items": items}));
    }

    fn watch(self) -> Events {
        let (sender, mut lines) = mpsc::channel(16);
        let lines = futures_util::stream::poll_fn(move |context| lines.poll_recv(context));
        self.reply(200, Body::from_stream(lines.map(Ok::<_, Infallible>)));
        Events(sender)
    }
}

struct Events(mpsc::Sender<String>);

impl Events {
    fn send(&self, kind: &str, object: &Value) {
        let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        self.0.try_send(line).unwrap();
    }
}

struct Server {
    calls: mpsc::Receiver<(String, Call)>,
    memory: Arc<Memory>,
    report: Arc<Report>,
    _informer: AbortOnDropHandle<()>,
}

impl Server {
    fn start(resync: Duration) -> Self {
        let (sender, calls) = mpsc::channel(16);
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (call, reply) = oneshot::channel();
            sender
                .try_send((request.uri().to_string(), Call(call)))
                .unwrap();
            reply
        });
        let informer = Informer::new(
            Api::fixed(kube::Client::new(service, "n")),
            &bcs::ENDPOINT,
            Arc::default(),
            resync,
        );
        let metrics = ControlMetrics::register(&prometheus::Registry::new()).unwrap();
        let report = Arc::new(Report::new(
            informer.id(),
            metrics.source(&informer.id(), true),
        ));
        let memory = Arc::new(Memory::default());
        let (sink, shared) = (Arc::clone(&memory), Arc::clone(&report));
        let task = tokio::spawn(async move {
            let (report, sink) = (&*shared, &*sink);
            informer.run(&Publisher::new(report, sink)).await.unwrap();
        });
        Self {
            calls,
            memory,
            report,
            _informer: AbortOnDropHandle::new(task),
        }
    }

    /// Started, with `a` and `b` listed at version 10 and the watch open.
    async fn synced(resync: Duration) -> (Self, Events) {
        let mut server = Self::start(resync);
        server
            .expect("limit=250")
            .await
            .page(10, &[("a", 1), ("b", 2)], "");
        let events = server.expect("resourceVersion=10").await.watch();
        (server, events)
    }

    async fn expect(&mut self, part: &str) -> Call {
        let (uri, call) = self.calls.recv().await.unwrap();
        assert!(uri.contains(part), "expected {part}, got {uri}");
        call
    }

    /// Each held object's name and the version that it is from, once the informer is idle.
    async fn held(&self) -> String {
        // Virtual time moves only when no task can run.
        sleep(2 * COMMIT_PAUSE).await;
        let describe = |(_, object): (_, &Arc<Object>)| match &**object {
            Object::Endpoints(set) => format!("{}{}", set.claim.name, set.endpoints[0].address),
            other => panic!("{other:?}"),
        };
        let records = self.memory.records();
        let held: Vec<_> = records.objects(&self.report.source).map(describe).collect();
        held.join(" ").replace("10.0.0.", "")
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_resync_neither_holds_up_the_watch_nor_undoes_it() {
    let (mut server, events) = Server::synced(RESYNC).await;
    let list = server.expect("limit=250").await;
    events.send("MODIFIED", &object("a", 21));
    events.send("DELETED", &object("b", 22));
    events.send("ADDED", &object("c", 23));
    assert_eq!(server.held().await, "a21 c23");
    list.page(20, &[("a", 1), ("b", 2)], "");
    assert_eq!(server.held().await, "a21 c23");
    assert_eq!(server.report.metrics.repairs.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lone_event_is_committed_at_once_and_a_stream_of_them_in_batches() {
    let (server, events) = Server::synced(RESYNC).await;
    let changes = || *server.memory.changes.lock().unwrap();
    server.held().await;
    for version in 11..=110 {
        events.send("MODIFIED", &object("a", version));
        sleep(COMMIT_PAUSE / 10).await;
        assert!(changes() > 2);
    }
    assert_eq!(server.held().await, "a110 b2");
    assert!((12..=14).contains(&changes()), "{}", changes());
}

#[tokio::test(start_paused = true)]
async fn a_resync_repairs_what_was_missed_and_the_lagging_watch_is_replaced() {
    let (mut server, lagging) = Server::synced(RESYNC).await;
    let list = server.expect("limit=250").await;
    lagging.send("MODIFIED", &object("a", 11));
    assert_eq!(server.held().await, "a11 b2");
    list.page(20, &[("a", 13), ("c", 14)], "");
    server.expect("resourceVersion=20").await;
    assert_eq!(server.held().await, "a13 c14");
    assert!(lagging.0.is_closed());
    assert_eq!(server.report.metrics.repairs.get(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_resync_that_finds_nothing_new_writes_nothing() {
    let (mut server, _events) = Server::synced(RESYNC).await;
    server
        .expect("limit=250")
        .await
        .page(10, &[("a", 1), ("b", 2)], "");
    assert_eq!(server.held().await, "a1 b2");
    assert_eq!(*server.memory.changes.lock().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_relist_keeps_no_second_copy_of_what_has_not_changed_even_between_its_pages() {
    let (mut server, events) = Server::synced(Duration::from_secs(3600)).await;
    let records = server.memory.records();
    let held = |id| records.get(&server.report.source, &ObjectId::new(id));
    let (a, b) = (held("n/a").unwrap(), held("n/b").unwrap());
    events.send("ERROR", &json!({"code": 410}));
    let first = server.expect("limit=250").await;
    let before = [a, b].map(Arc::strong_count);
    first.page(20, &[("a", 1), ("b", 12)], "more");
    let _second = server.expect("continue=more").await;
    assert_eq!([a, b].map(Arc::strong_count), [before[0] + 1, before[1]]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_or_hangs_half_way_deletes_nothing() {
    let (mut server, events) = Server::synced(Duration::from_secs(3600)).await;
    events.send("ERROR", &json!({"code": 410}));
    server
        .expect("limit=250")
        .await
        .page(20, &[("a", 1)], "next");
    server.expect("continue=next").await.fail(500);
    server
        .expect("limit=250")
        .await
        .page(20, &[("a", 1)], "next");
    let _hangs = server.expect("continue=next").await;
    let third = server.expect("limit=250").await;
    assert_eq!(server.held().await, "a1 b2");
    assert!(server.report.error().unwrap().contains("silent for 30s"));
    third.page(20, &[("a", 1)], "next");
    server
        .expect("continue=next")
        .await
        .page(20, &[("c", 3)], "");
    assert_eq!(server.held().await, "a1 c3");
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_reported_and_resumed_from_its_last_bookmark() {
    let (mut server, events) = Server::synced(Duration::from_secs(3600)).await;
    let mark = json!({"kind": "x", "apiVersion": "x", "metadata": {"resourceVersion": "15"}});
    events.send("BOOKMARK", &mark);
    let started = Instant::now();
    let resumed = server.expect("resourceVersion=15").await;
    assert!((30..60).contains(&started.elapsed().as_secs()));
    assert!(server.report.error().unwrap().contains("silent"));
    // Expiry as the reply's own status must lead to a list too.
    resumed.fail(410);
    server.expect("limit=250").await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_proves_the_records_current_only_if_it_lasts_its_time() {
    let (mut server, mut events) = Server::synced(Duration::from_secs(3600)).await;
    for (seconds, proves) in [(12, false), (30, true)] {
        server
            .memory
            .commit(Batch {
                source: server.report.source.clone(),
                changes: Vec::new(),
                synced_at: Some(Timestamp(1)),
                version: None,
            })
            .await
            .unwrap();
        sleep(Duration::from_secs(seconds)).await;
        drop(events);
        events = server.expect("watch=true").await.watch();
        let synced_at = server.memory.records().synced_at(&server.report.source);
        assert_eq!(synced_at > Some(Timestamp(1)), proves);
    }
}

#[tokio::test(start_paused = true)]
async fn after_etcd_is_restored_the_older_state_is_taken() {
    let (mut server, _events) = Server::synced(RESYNC).await;
    server.expect("limit=250").await.page(5, &[("b", 3)], "");
    server.expect("resourceVersion=5").await;
    assert_eq!(server.held().await, "b3");
}

#[tokio::test(start_paused = true)]
async fn a_broken_version_keeps_the_last_good_one_until_the_object_is_deleted() {
    let (server, events) = Server::synced(Duration::from_secs(3600)).await;
    let mut broken = object("a", 11);
    broken["spec"]["eps"] = json!(true);
    events.send("MODIFIED", &broken);
    events.send("MODIFIED", &broken);
    assert_eq!(server.held().await, "a1 b2");
    assert_eq!(server.report.problems(9)[0].object.as_str(), "n/a");
    assert_eq!(server.report.metrics.rejections.get(), 1);
    events.send("DELETED", &broken);
    assert_eq!(server.held().await, "b2");
    assert_eq!(server.report.problems(9), []);
}

#[tokio::test(start_paused = true)]
async fn a_failing_list_is_retried_ever_more_slowly_and_a_stray_404_is_no_missing_kind() {
    let mut server = Server::start(RESYNC);
    let started = Instant::now();
    for _ in 0..10 {
        server.expect("limit=250").await.fail(404);
        server.expect("/apis").await.fail(404);
    }
    assert!(started.elapsed() > Duration::from_secs(15));
    assert_eq!(
        server.memory.records().synced_at(&server.report.source),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn records_outlast_a_kind_that_is_briefly_missing_but_not_one_that_stays_so() {
    let (mut server, events) = Server::synced(Duration::from_secs(3600)).await;
    drop(events);
    server.expect("watch=true").await.fail(404);
    let groups = json!({"groups": [{"name": "apps", "versions": []}]});
    let started = Instant::now();
    while server.held().await == "a1 b2" {
        server.expect("/apis").await.json(&groups);
    }
    assert_eq!(server.held().await, "");
    assert!(started.elapsed() >= ABSENT_GRACE && server.report.is_absent());
}
