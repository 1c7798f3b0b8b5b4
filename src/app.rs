//! Wires the modules together: sources to replica, replica to store, store to listeners.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::resource::{Resource, getrlimit};
use prometheus::Registry;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, Node};
use crate::config::Config;
use crate::duty::{self, Sources};
use crate::forward::Forwarder;
use crate::listen::{self, BindError};
use crate::metrics::{ControlMetrics, DnsMetrics, ForwardMetrics};
use crate::replica::{self, Peering, Replica, Tls};
use crate::resolve::Resolver;
use crate::serve::{Backend, DnsServer, QueryLog, Sockets};
use crate::source::{self, Folder, Informer, Report, Source};
use crate::store::{Event, Expected, Service, Store};

const MAX_TCP_CONNECTIONS: usize = 8192;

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
            .map_err(|cause| format!("the cluster's zones leave no room for names: {cause}"))?;
        let (sources, expected) = sources(config).await?;
        let sockets = Sockets::bind_all(&config.listen, config.workers())?;
        let (http, peering) = (bind_tcp(config.http, "--http")?, peering(config)?);
        if let Some(file) = &config.api_token_file {
            api::read_token(file)?;
        }
        let dns_metrics = Arc::new(DnsMetrics::register(&registry)?);
        let forwarder = forwarder(config, &resolver, &sockets, &registry)?;
        let query_log = config.query_log.as_deref().map(|path| {
            let opened = QueryLog::open(path, dns_metrics.unlogged.clone());
            opened.map_err(|cause| format!("cannot open the query log {path:?}: {cause}"))
        });
        let query_log = query_log.transpose()?.map(Arc::new);

        let metrics = ControlMetrics::register(&registry)?;
        let (store, mut writer) = Store::new(expected);
        let objects = metrics.objects.clone();
        writer.subscribe(move |event| {
            let count = |service: Option<&Arc<Service>>| {
                let bcs = service.filter(|service| !service.is_kubernetes());
                bcs.map_or(0, |service| service.object_count())
            };
            objects.add(count(event.after()) as i64 - count(event.before()) as i64);
        });
        writer.subscribe(log_displaced);
        let name = config.node_name();
        let peer = peering.as_ref().map(|peering| peering.address.to_string());
        let probed = Arc::clone(&sources);
        let options = replica::Options {
            directory: config.data_dir.clone(),
            name: name.clone(),
            peering,
            probe: Box::new(move |wanted| Box::pin(duty::can_read(probed.clone(), wanted))),
        };
        let replica = Replica::open(options, writer).await?;

        let backend = Backend {
            store,
            resolver: Arc::new(resolver),
            forwarder: forwarder.clone(),
            query_log,
            metrics: dns_metrics,
        };
        let addresses = sockets.iter().map(|each| each.address.to_string());
        let addresses = addresses.collect::<Vec<_>>().join(",");
        let dns = DnsServer::start(sockets, &backend, config.workers(), max_connections())?;

        let report = |source: &dyn Source| {
            let series = metrics.source(&source.id(), source.has_bcs_objects());
            Report::new(source.id(), series)
        };
        let node = Arc::new(Node {
            replica,
            cluster_id: config.cluster_id.clone(),
            reports: sources.iter().map(|source| report(&**source)).collect(),
            forwarder,
            token_file: config.api_token_file.clone(),
            registry,
            metrics,
            draining: AtomicBool::new(false),
        });
        log_stored(&node);
        let workers = config.workers();
        tracing::info!(node = name, dns = %addresses, http = %http.local_addr()?, peer, workers, "listening");
        Ok(Self {
            _http: AbortOnDropHandle::new(tokio::spawn(api::serve(http, Arc::clone(&node)))),
            sources: AbortOnDropHandle::new(tokio::spawn(duty::run(Arc::clone(&node), sources))),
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
        self.sources.abort();
        self.node.replica.shutdown().await;
        self.dns.shutdown().await;
    }
}

async fn sources(config: &Config) -> Result<(Sources, Expected), StartError> {
    let mut sources: Vec<Box<dyn Source>> = Vec::new();
    let mut expected = Expected::default();
    let intake = config.kubernetes.intake();
    if let Some(path) = &config.zones {
        let folder = Folder::open(path, Arc::clone(&intake))?;
        expected.zones.push(folder.id());
        sources.push(Box::new(folder));
    }
    if let Some(access) = config.api_access()? {
        let api = source::Api::connect(access).await?;
        let kinds = source::KINDS.into_iter();
        for kind in kinds.filter(|kind| config.kinds.contains(&kind.platform)) {
            let informer = Informer::new(api.clone(), kind, Arc::clone(&intake), config.resync);
            sources.push(Box::new(informer));
        }
    }
    expected.services = sources.iter().map(|source| source.id()).collect();
    Ok((sources.into(), expected))
}

/// Clients get half the descriptors and upstreams three eighths, so that neither can starve the
/// other, the log or the informers.
fn eighth_of_descriptors() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    usize::try_from(limit).unwrap_or(usize::MAX) / 8
}

fn max_connections() -> usize {
    (4 * eighth_of_descriptors()).min(MAX_TCP_CONNECTIONS)
}

/// Nothing without an upstream.
fn forwarder(
    config: &Config,
    resolver: &Resolver,
    sockets: &[Sockets],
    registry: &Registry,
) -> Result<Option<Arc<Forwarder>>, StartError> {
    let options = config.forwarding.options(3 * eighth_of_descriptors());
    let (Some(options), Some(first)) = (options, sockets.first()) else {
        return Ok(None);
    };
    let mut domains = options.targets.iter().map(|each| &each.domain);
    if let Some(own) = domains.find(|domain| resolver.owns(domain.as_ref())) {
        return Err(
            format!("--upstream: {own} is the cluster's own, and is never forwarded").into(),
        );
    }
    let metrics = ForwardMetrics::register(registry, first.address)?;
    Ok(Some(Forwarder::new(options, metrics)?))
}

/// Opens the peer listener, if there is to be one.
fn peering(config: &Config) -> Result<Option<Peering>, StartError> {
    if config.learner && config.join.is_empty() {
        return Err("a learner cannot start a group; name a member with --join".into());
    }
    let Some(listen) = config.peer_listen else {
        return Ok(None);
    };
    let advertised = config.peer_advertise.unwrap_or(listen);
    if advertised.ip().is_unspecified() {
        return Err("peers cannot call a wildcard address; give one with --peer-advertise".into());
    }
    let tls = config.peer_tls_dir.as_deref().map(Tls::load).transpose()?;
    let mut all = [listen, advertised].into_iter().chain(config.join.clone());
    if let Some(exposed) = all.find(|address| !address.ip().is_loopback() && tls.is_none()) {
        let why = "and whoever reaches a peer can rewrite every name";
        return Err(format!("{exposed} is not on loopback, {why}; add --peer-tls-dir").into());
    }
    let listener = bind_tcp(listen, "--peer-listen")?;
    Ok(Some(Peering {
        address: config.peer_advertise.unwrap_or(listener.local_addr()?),
        listener,
        tls,
        join: config.join.clone(),
        learner: config.learner,
        learner_timeout: config.learner_timeout,
    }))
}

fn bind_tcp(address: SocketAddr, flag: &'static str) -> Result<TcpListener, BindError> {
    let bound = listen::bind_tcp(address, true).and_then(TcpListener::from_std);
    bound.map_err(|cause| BindError {
        address,
        flag,
        cause,
    })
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
