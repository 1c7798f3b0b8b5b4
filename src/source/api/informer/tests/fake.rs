//! An API server that the test plays, with one informer that follows it.

use std::sync::Mutex;

use axum::body::Body;
use axum::http::{Request, Response};
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::metrics::ControlMetrics;
use crate::model::{Batch, Command, Object, Records};
use crate::source::{Report, bcs};

#[derive(Default)]
pub struct Memory {
    records: Mutex<Records>,
    pub changes: Mutex<usize>,
    /// How long a commit takes, if any time.
    pub delay: Mutex<Option<Duration>>,
}

#[async_trait::async_trait]
impl Sink for Memory {
    fn records(&self) -> Records {
        self.records.lock().unwrap().clone()
    }

    async fn commit(&self, batch: Batch) -> Result<(), SinkError> {
        let delay = *self.delay.lock().unwrap();
        if let Some(delay) = delay {
            sleep(delay).await;
        }
        *self.changes.lock().unwrap() += batch.changes.len();
        self.records.lock().unwrap().apply(Command::Write(batch));
        Ok(())
    }
}

/// A request that awaits its reply.
pub struct Call(oneshot::Sender<Response<Body>>);

/// The object `name`, last written at `version`, whose address ends in that number.
pub fn object(name: &str, version: u8) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "n", "resourceVersion": version.to_string()},
        "spec": {"eps": [{"containerIP": format!("10.0.0.{version}")}]},
    })
}

impl Call {
    pub fn reply(self, code: u16, body: Body) {
        let response = Response::builder().status(code).body(body);
        self.0.send(response.unwrap()).unwrap();
    }

    pub fn json(self, body: &Value) {
        self.reply(200, body.to_string().into());
    }

    pub fn fail(self, code: u16) {
        self.reply(code, "no".into());
    }

    pub fn throttle(self, code: u16, seconds: u32) {
        let response = Response::builder().status(code);
        let response = response.header("retry-after", seconds).body("later".into());
        self.0.send(response.unwrap()).unwrap();
    }

    pub fn page(self, version: u8, objects: &[(&str, u8)], more: &str) {
        let items: Vec<_> = objects.iter().map(|&(name, at)| object(name, at)).collect();
        let metadata = json!({"resourceVersion": version.to_string(), "continue": more});
        self.json(&json!({"metadata": metadata, "items": items}));
    }

    pub fn watch(self) -> Events {
        let (sender, mut lines) = mpsc::channel(16);
        let lines = futures_util::stream::poll_fn(move |context| lines.poll_recv(context));
        self.reply(200, Body::from_stream(lines.map(Ok::<_, Infallible>)));
        Events(sender)
    }
}

pub struct Events(pub mpsc::Sender<String>);

impl Events {
    pub fn send(&self, kind: &str, object: &Value) {
        let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        self.0.try_send(line).unwrap();
    }
}

/// What the requests that the test does not answer itself are told.
#[derive(Default)]
pub struct World {
    /// Its version and its number of objects. By default it agrees with the records.
    pub etcd: Option<(u64, u64)>,
    pub is_etcd_down: bool,
    pub swallows_pings: bool,
    pub pings: usize,
    /// The requests that asked for their connection to be closed.
    pub closing: Vec<String>,
}

fn tally(world: &World, records: &Records) -> Response<Body> {
    let source = SourceId::local("bcsendpoints");
    let held = records.version(&source).map_or(0, |version| version.0);
    let (version, count) = world.etcd.unwrap_or((held, records.count(&source) as u64));
    let metadata = json!({"resourceVersion": version.to_string(), "continue": "x", "remainingItemCount": count});
    let page = json!({"metadata": metadata, "items": null}).to_string();
    let code = if world.is_etcd_down { 500 } else { 200 };
    Response::builder().status(code).body(page.into()).unwrap()
}

pub struct Server {
    calls: mpsc::Receiver<(String, Call)>,
    pub memory: Arc<Memory>,
    pub world: Arc<Mutex<World>>,
    pub report: Arc<Report>,
    _informer: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(resync: Duration) -> Self {
        let (sender, calls) = mpsc::channel(16);
        let (memory, world) = (Arc::<Memory>::default(), Arc::<Mutex<World>>::default());
        let (seen, known) = (Arc::clone(&memory), Arc::clone(&world));
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (uri, (call, reply)) = (request.uri().to_string(), oneshot::channel());
            let mut world = known.lock().unwrap();
            if request
                .headers()
                .get("connection")
                .is_some_and(|it| it == "close")
            {
                world.closing.push(uri.clone());
            }
            if uri.starts_with("/livez") {
                world.pings += 1;
                if world.swallows_pings {
                    return std::future::pending().boxed();
                }
                Call(call).json(&json!("ok"));
            } else if uri.ends_with("limit=1") {
                call.send(tally(&world, &seen.records())).unwrap();
            } else {
                sender.try_send((uri, Call(call))).unwrap();
            }
            reply.boxed()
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
        let (sink, shared) = (Arc::clone(&memory), Arc::clone(&report));
        let task = tokio::spawn(async move {
            let (report, sink) = (&*shared, &*sink);
            informer.run(&Publisher::new(report, sink)).await.unwrap();
        });
        Self {
            calls,
            memory,
            world,
            report,
            _informer: AbortOnDropHandle::new(task),
        }
    }

    /// Started, with `a` and `b` listed at version 10 and the watch open.
    pub async fn synced(resync: Duration) -> (Self, Events) {
        let mut server = Self::start(resync);
        server
            .expect("limit=250")
            .await
            .page(10, &[("a", 1), ("b", 2)], "");
        let events = server.expect("resourceVersion=10").await.watch();
        (server, events)
    }

    pub async fn expect(&mut self, part: &str) -> Call {
        let (uri, call) = self.calls.recv().await.unwrap();
        assert!(uri.contains(part), "expected {part}, got {uri}");
        call
    }

    pub async fn expect_cache(&mut self) -> Call {
        self.expect("limit=250&resourceVersion=0").await
    }

    /// The first page of a list from etcd.
    pub async fn expect_etcd(&mut self) -> Call {
        let (uri, call) = self.calls.recv().await.unwrap();
        assert!(uri.ends_with("?limit=250"), "got {uri}");
        call
    }

    /// The next request, whatever it is.
    pub async fn next(&mut self) -> (String, Call) {
        self.calls.recv().await.unwrap()
    }

    pub fn set_etcd(&self, version: u64, count: u64) {
        self.world.lock().unwrap().etcd = Some((version, count));
    }

    pub fn version(&self) -> Option<u64> {
        Some(self.memory.records().version(&self.report.source)?.0)
    }

    /// The report's error, once the informer is idle.
    pub async fn error(&self) -> Option<String> {
        sleep(2 * COMMIT_PAUSE).await;
        self.report.error()
    }

    /// Each held object's name and the version that it is from, once the informer is idle.
    pub async fn held(&self) -> String {
        // Virtual time moves only when no task can run.
        sleep(2 * COMMIT_PAUSE).await;
        let describe = |object: &crate::model::Packed| match object.to_object() {
            Object::Endpoints(set) => format!("{}{}", set.claim.name, set.endpoints[0].address),
            other => panic!("{other:?}"),
        };
        let records = self.memory.records();
        let held: Vec<_> = records.objects(&self.report.source).map(describe).collect();
        held.join(" ").replace("10.0.0.", "")
    }
}
