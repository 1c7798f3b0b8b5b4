//! Wires the modules together: sources to replica, replica to store, store to listeners.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use nix::sys::resource::{Resource, getrlimit};
use prometheus::Registry;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, Node};
use crate::config::Config;
use crate::listen::{self, BindError};
use crate::metrics::{ControlMetrics, DnsMetrics};
use crate::model::{Batch, Command, Records};
use crate::replica::{Leadership, Replica};
use crate::resolve::Resolver;
use crate::serve::{Backend, DnsServer, Sockets};
use crate::source::{self, Folder, Informer, Publisher, Report, Sink, SinkError, Source};
use crate::store::{Event, Expected, Service, Store};

const MAX_TCP_CONNECTIONS: usize = 8192;
/// Keeps a failure that repeats from becoming a stream of lists.
const PAUSE_BETWEEN_TERMS: Duration = Duration::from_millis(500);

/// Its message says what is wrong and what to do.
pub type StartError = Box<dyn Error + Send + Sync>;

/// A running server.
pub struct App {
    node: Arc<Node>,
    dns: DnsServer,
    _http: AbortOnDropHandle<()>,
    sources: AbortOnDropHandle<()>,
}

impl App {
    /// Everything that can be wrong with the flags is found before the data directory is touched.
    /// The ports are open while the records load, so early queries wait and are not refused.
    pub async fn start(config: &Config, registry: Registry) -> Result<Self, StartError> {
        let resolver = Resolver::new(config.resolver_options())
            .map_err(|cause| format!("--cluster-id and --bcs-zone leave no room: {cause}"))?;
        let (sources, expected) = sources(config).await?;
        let sockets = Sockets::bind_all(&config.listen, config.workers())?;
        let http = listen::bind_tcp(config.http, true).map_err(|cause| BindError {
            address: config.http,
            flag: "--http",
            cause,
        })?;

        let metrics = ControlMetrics::register(&registry)?;
        let (store, mut writer) = Store::new(expected);
        let objects = metrics.objects.clone();
        writer.subscribe(move |event| {
            let count = |service: Option<&Arc<Service>>| service.map_or(0, |s| s.object_count());
            objects.add(count(event.after()) as i64 - count(event.before()) as i64);
        });
        writer.subscribe(log_displaced);
        let name = config.node_name();
        let replica = Replica::open(&config.data_dir, &name, writer).await?;

        let backend = Backend {
            store,
            resolver: Arc::new(resolver),
            metrics: Arc::new(DnsMetrics::register(&registry)?),
        };
        let addresses = sockets.iter().map(|each| each.address.to_string());
        let addresses = addresses.collect::<Vec<_>>().join(",");
        let dns = DnsServer::start(sockets, &backend, config.workers(), max_connections())?;

        let report = |source: &dyn Source| Report::new(source.id(), metrics.source(&source.id()));
        let node = Arc::new(Node {
            replica,
            cluster_id: config.cluster_id.clone(),
            reports: sources.iter().map(|source| report(&**source)).collect(),
            registry,
            metrics,
            draining: AtomicBool::new(false),
        });
        log_stored(&node);
        let http = tokio::net::TcpListener::from_std(http)?;
        tracing::info!(node = name, dns = %addresses, http = %http.local_addr()?, "listening");
        Ok(Self {
            _http: AbortOnDropHandle::new(tokio::spawn(api::serve(http, Arc::clone(&node)))),
            sources: AbortOnDropHandle::new(tokio::spawn(lead(Arc::clone(&node), sources))),
            node,
            dns,
        })
    }

    /// Makes `/ready` fail, so that clients are sent elsewhere. Everything else goes on.
    pub fn drain(&self) {
        self.node.draining.store(true, Ordering::Relaxed);
    }

    pub async fn shutdown(self) {
        self.drain();
        self.dns.shutdown().await;
        self.sources.abort();
        self.node.replica.shutdown().await;
    }
}

async fn sources(config: &Config) -> Result<(Vec<Box<dyn Source>>, Expected), StartError> {
    let mut sources: Vec<Box<dyn Source>> = Vec::new();
    let mut expected = Expected::default();
    if let Some(path) = &config.zones {
        let folder = Folder::open(path)?;
        expected.zones.push(folder.id());
        sources.push(Box::new(folder));
    }
    if let Some(access) = config.api_access()? {
        let api = source::Api::connect(access).await?;
        for kind in source::KINDS {
            sources.push(Box::new(Informer::new(api.clone(), kind, config.resync)));
        }
    }
    expected.services = sources.iter().map(|source| source.id()).collect();
    Ok((sources, expected))
}

/// Half the descriptors at most, so that DNS clients cannot starve the log or the informers.
fn max_connections() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    usize::try_from(limit / 2).map_or(MAX_TCP_CONNECTIONS, |half| half.min(MAX_TCP_CONNECTIONS))
}

/// Runs the sources whenever this node leads.
async fn lead(node: Arc<Node>, sources: Vec<Box<dyn Source>>) {
    let stopped = loop {
        let sink = match node.replica.next_leadership().await {
            Ok(leadership) => leadership,
            Err(stopped) => break stopped,
        };
        let run = sources.iter().zip(&node.reports).map(|(source, report)| {
            let sink = &sink;
            async move { source.run(&Publisher { report, sink }).await }
        });
        tokio::select! {
            () = sink.lost() => tracing::info!("no longer the leader; the sources stop"),
            Err(error) = try_join_all(run) => {
                tracing::warn!(error = error.to_string(), "cannot commit; the sources stop");
            }
        }
        tokio::time::sleep(PAUSE_BETWEEN_TERMS).await;
    };
    tracing::error!(
        error = stopped.to_string(),
        "answers will no longer change; mend the data directory's disk and restart"
    );
}

#[async_trait::async_trait]
impl Sink for Leadership {
    fn records(&self) -> Records {
        self.applied().records.clone()
    }

    async fn commit(&self, batch: Batch) -> Result<(), SinkError> {
        let committed = Leadership::commit(self, Command::Write(batch)).await;
        committed.map_err(|error| SinkError(error.into()))
    }
}

fn log_displaced(event: &Event) {
    for (object, winner) in event.after().into_iter().flat_map(|s| s.displaced()) {
        let mut known = event.before().into_iter().flat_map(|s| s.displaced());
        if !known.any(|pair| pair == (object, winner)) {
            tracing::warn!(
                service = %event.service().key(),
                ignored = object.to_string(),
                served = winner.to_string(),
                "two objects claim one service"
            );
        }
    }
}

/// Says what a restart serves before any source has been heard from.
fn log_stored(node: &Node) {
    let (applied, now) = (node.replica.applied(), std::time::SystemTime::now());
    for source in applied.records.sources() {
        let objects = applied.records.count(source);
        let age = applied.records.synced_at(source);
        let age_seconds = age.map(|at| crate::model::Timestamp::from(now).since(at).as_secs());
        match node.report(source) {
            Some(_) => tracing::info!(%source, objects, age_seconds, "serving stored records"),
            None => tracing::warn!(
                %source, objects, age_seconds,
                "serving stored records that no flag keeps current; \
                 DELETE /v1/sources/{source} removes them"
            ),
        }
    }
    if node.reports.is_empty() {
        tracing::warn!("no source of names; add --zones, --kubeconfig or --in-cluster");
    }
}
