//! Starts a server, applies changes of its configuration, and stops it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use itertools::Itertools;
use prometheus::Registry;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::answering::{Answering, Shared};
use super::notify::Notifier;
use super::peers::Peers;
use super::sources::{self, Feeders, Sources};
use super::starting::Starting;
use super::{Log, Node, Settings, claims, notices, open};
use crate::Error;
use crate::config::{self, Config, ConfigError, NeedsPersistence, NodeConfig, Routes};
use crate::history::HistoryWriter;
use crate::kernel::Responder;
use crate::metrics::{ControlMetrics, server_label};
use crate::model::{MemberCluster, SourceId};
use crate::plugins::External;
use crate::replication::operator::Operator;
use crate::replication::{self, FirstOpening, Mirror, OpenError, Recovery, Replica};
use crate::source::{Members, Report, Roster, Source};
use crate::state::State;
use crate::store::{ServiceRef, Store, Subscriber};
use crate::transport::{DnsServer, EMBEDDED_SERVER, Sockets};

/// What a program that embeds the server adds to it.
#[derive(Default)]
pub struct Embedding {
    pub sources: Vec<Box<dyn Source>>,
    pub plugins: Vec<External>,
    pub subscriber: Option<Subscriber>,
    /// The program decides what to do if another backend has the data directory.
    pub reports_lock: bool,
}

/// A running server.
pub struct Server {
    pub node: Arc<Node>,
    pub config: Config,
    /// The first address that has every route.
    pub http: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    /// Where DNS is served, with the ports that the system chose for 0.
    pub addresses: Vec<SocketAddr>,
    /// Is marked as changed when the data directory comes back, or gets a new log.
    pub recovered: watch::Receiver<()>,
    shared: Shared,
    answering: Answering,
    dns: Option<DnsServer>,
    upstream_checks: Option<AbortOnDropHandle<()>>,
    history_writer: Option<HistoryWriter>,
    _claim_warnings: AbortOnDropHandle<()>,
    notifier: Arc<Notifier>,
    notifying: Option<AbortOnDropHandle<()>>,
    http_sockets: Vec<(TcpListener, Routes)>,
    sources: AbortOnDropHandle<()>,
}

/// Finds what else is wrong with a configuration, without opening a port, a log or a kubeconfig.
pub fn check(config: &Config) -> Result<(), Error> {
    config.check().map_err(Error::setting)?;
    let mut shared = Shared::new(config, Store::new().0, &Registry::new(), "")?;
    shared.is_check = true;
    Answering::new(config, &shared, None)
        .map(drop)
        .map_err(Error::setting)
}

/// Opens a member's log in the data directory, or if it can do without that, in memory.
async fn open_log(
    (own, opening): (&NodeConfig, FirstOpening),
    peers: &Peers,
    sources: &Sources,
    state: &Arc<State>,
    bears_lock: bool,
) -> Result<(Replica, Option<Recovery>), Error> {
    let probed = Arc::clone(sources);
    let options = replication::Options {
        directory: own.data_dir.clone(),
        is_scratch: own.scratch,
        name: own.node_name(),
        peering: peers.of_member(own),
        probe: Arc::new(move |wanted| Box::pin(sources::can_read(probed.clone(), wanted))),
        account: Arc::default(),
        answerer: Arc::default(),
    };
    let is_bearable = |error: &OpenError| match error {
        OpenError::Locked(_) => bears_lock,
        _ => !sources.is_empty() || peers.address().is_some(),
    };
    let opened = Replica::open_or_stand_in(opening, options, Arc::clone(state), is_bearable).await;
    let (replica, recovery) = opened.map_err(open::cannot_open)?;
    // A pod goes on instead, as the cluster's names depend on it. It holds up a rollout.
    if own.scratch && own.statefulset.is_none() && state.applied().serves_domains() {
        replica.shutdown().await;
        return Err(Error::setting(NeedsPersistence));
    }
    Ok((replica, recovery))
}

impl Server {
    /// Everything that can be wrong with the settings is found before the data directory is touched.
    /// The ports are open while the records load, so early queries wait and are not refused.
    pub async fn start(
        config: Config,
        registry: Registry,
        embedding: Embedding,
    ) -> Result<Self, Error> {
        config.check().map_err(Error::setting)?;
        let (
            own,
            Embedding {
                mut sources,
                plugins,
                subscriber,
                reports_lock,
            },
        ) = (&config.node, embedding);
        let (expected, home) = open::sources(&config, &mut sources).await?;
        let members = open::members(&config, &home)?;
        let (sources, workers) = (Sources::from(sources), own.workers());
        let schemes = config.schemes();
        let sockets = Sockets::bind_all(&schemes, workers).map_err(open::cannot_listen)?;
        let (http, mut peers) = (open::http(&config)?, Peers::open(own, &home)?);
        if let Some(file) = &own.api_token_file {
            config::read_token(file).map_err(Error::setting)?;
        }
        if own.open_custom_api
            && (own.api_token_file.is_some() || config.http.domains_tls.is_some())
        {
            tracing::warn!(
                "with --open-custom-api, custom domains need no token and no certificate"
            );
        }
        let zone_sources = expected.zones.clone();
        let state = State::new(expected);
        if own.scratch {
            state.refuse_domains();
        }
        let notifier = Notifier::new(Arc::clone(&state), zone_sources);
        let first =
            (sockets.first().zip(schemes.first())).map(|(it, (_, scheme))| (*scheme, it.address));
        let of_kernel = || {
            config
                .kernel_listener()
                .filter(|_| config.kernel.is_wanted())
        };
        let server = (first.or_else(|| Some((Default::default(), of_kernel()?.1))))
            .map_or(EMBEDDED_SERVER.into(), |(scheme, address)| {
                server_label(scheme, address)
            });
        let mut shared = Shared::new(&config, Arc::clone(state.store()), &registry, &server)?;
        shared.external = plugins;
        shared.api = home.as_ref().map(|(api, _)| Arc::clone(api));
        let answering = Answering::new(&config, &shared, None).map_err(Error::setting)?;

        let kernel = Responder::new(&config, &registry)?;
        let metrics = Arc::new(ControlMetrics::register(&registry)?);
        let objects = metrics.objects.clone();
        state.subscribe(move |event| {
            let count = |service: Option<ServiceRef<'_>>| {
                let bcs = service.filter(|service| !service.is_kubernetes());
                bcs.map_or(0, |service| service.objects().count())
            };
            objects.add(count(event.after()) as i64 - count(event.before()) as i64);
        });
        state.subscribe(notices::log_displaced);
        subscriber
            .into_iter()
            .for_each(|each| state.subscribe(each));
        let (name, peer) = (own.node_name(), peers.address());
        let followers = Arc::clone(&peers.followers);
        if peer.is_some() {
            followers.relay(&state);
        }
        let ids = Vec::from_iter(sources.iter().map(|source| source.id()));
        let joins = !own.join.is_empty() || own.statefulset.is_some();
        state.set_provisional(true);
        let addresses = Vec::from_iter(sockets.iter().map(|each| each.address));
        let mut dns = Starting::new(sockets, answering.listeners.clone(), workers);
        let opening = match own.is_mirror() {
            true => None,
            false => Some(dns.begin_loading(&config, &state, &ids).await?),
        };
        let history = open::history(own).await;
        (history.iter()).for_each(|it| state.record_in(Arc::clone(it)));
        let (log, recovery, operator) = if let Some(opening) = opening {
            // On a workstation, a locked directory is a second start by mistake.
            let bears_lock = !reports_lock && (home.is_some() || joins);
            let opened = open_log((own, opening), &peers, &sources, &state, bears_lock).await;
            let (replica, recovery) = match opened {
                Ok(opened) => opened,
                Err(error) => return dns.give_up(error).await,
            };
            let operator = (peers.own_objects.take().zip(peer)).map(|(objects, peer)| {
                Operator::new(objects, peer, own.learner, ids, Arc::clone(&metrics))
            });
            let log = Log::Member(ArcSwap::from_pointee(replica));
            (log, recovery, operator)
        } else {
            let options = peers.of_mirror(own, ids);
            let mirror = Mirror::new(options, Arc::clone(&state), Arc::clone(&followers));
            (Log::Mirror(mirror), None, None)
        };

        let report = |id: SourceId, has_bcs_objects| {
            Arc::new(Report::new(
                id.clone(),
                metrics.source(&id, has_bcs_objects),
            ))
        };
        let roster = Arc::<Roster>::default();
        let members = Members {
            options: members,
            report: report(MemberCluster::source(), false),
            roster: Arc::clone(&roster),
            metrics: Arc::clone(&metrics),
        };
        let reports = sources
            .iter()
            .map(|source| report(source.id(), source.has_bcs_objects()));
        let reports = reports
            .chain(
                members
                    .options
                    .are_wanted()
                    .then(|| Arc::clone(&members.report)),
            )
            .collect();
        let node = Arc::new(Node {
            operator,
            log,
            followers,
            settings: ArcSwap::from_pointee(answering.settings.clone()),
            state,
            history,
            reports,
            roster,
            kernel,
            registry,
            metrics,
            draining: AtomicBool::new(false),
            last_current: Default::default(),
        });
        let main = http.iter().find(|(_, routes)| routes.all);
        let feeders = Feeders {
            sources,
            members,
            joins,
            recovery,
            recovered: watch::Sender::default(),
        };
        let recovered = feeders.recovered.subscribe();
        let feeding = AbortOnDropHandle::new(tokio::spawn(feeders.run(Arc::clone(&node))));
        node.await_lists(config.sources.startup_timeout()).await;
        let dns = dns.finish()?;
        let mut server = Self {
            http: main
                .map(|(listener, _)| listener.local_addr())
                .transpose()?,
            recovered,
            sources: feeding,
            http_sockets: http,
            upstream_checks: None,
            history_writer: node.keep_history(&own.data_dir)?,
            _claim_warnings: AbortOnDropHandle::new(tokio::spawn(claims::warn(Arc::clone(&node)))),
            notifying: notifier.start(&answering.blocks),
            notifier,
            node,
            config,
            peer,
            addresses,
            shared,
            answering,
            dns,
        };
        server.check_upstreams();
        server.answer_in_kernel();
        server
            .config
            .all_warnings()
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        if !server.config.node.is_mirror() {
            notices::log_stored(&server.node, !server.config.watches().is_empty());
        }
        let [http, peer] = [server.http, peer].map(|address| address.map(|each| each.to_string()));
        tracing::info!(node = name, dns = %server.addresses.iter().format(","), http, peer, workers, "listening");
        Ok(server)
    }

    /// The sockets are open, so early requests wait until someone serves them.
    pub fn take_http_sockets(&mut self) -> Vec<(TcpListener, Routes)> {
        std::mem::take(&mut self.http_sockets)
    }

    /// The threads that answer queries.
    fn query_runtime(&self) -> Handle {
        let own = self.dns.as_ref().and_then(DnsServer::runtime);
        own.cloned().unwrap_or_else(Handle::current)
    }

    fn answer_in_kernel(&self) {
        (self.node.kernel).serve(&self.answering.listeners, &self.query_runtime());
    }

    /// On the threads that answer queries, as queries reuse the connections that checks open.
    fn check_upstreams(&mut self) {
        let runtime = self.query_runtime();
        let checks = self
            .answering
            .forwarder()
            .map(|each| runtime.spawn(Arc::clone(each).monitor()));
        self.upstream_checks = checks.map(AbortOnDropHandle::new);
    }

    /// Applies all of `config`, or nothing.
    pub fn reconfigure(&mut self, mut config: Config) -> Result<(), ConfigError> {
        config.check()?;
        config.clients.were_isolated = self.config.clients.need_watches();
        if let Some(what) = self.config.needs_restart(&config) {
            return Err(ConfigError::NeedsRestart(what));
        }
        let answering = Answering::new(&config, &self.shared, Some(&self.answering))?;
        let settings = answering.settings.clone();
        let earlier = std::mem::replace(&mut self.answering, answering);
        self.answer_in_kernel();
        self.dns
            .iter()
            .for_each(|dns| dns.replace(self.answering.listeners.clone()));
        self.notifying = self.notifier.start(&self.answering.blocks);
        self.node.settings.store(Arc::new(Settings {
            reload_error: self.node.settings.load().reload_error.clone(),
            ..settings
        }));
        if earlier.forwarder().map(Arc::as_ptr) != self.answering.forwarder().map(Arc::as_ptr) {
            self.shared.forward_metrics.clear();
            self.check_upstreams();
        }
        (config
            .all_warnings()
            .difference(&self.config.all_warnings()))
        .for_each(|warning| tracing::warn!("{warning}"));
        self.config = config;
        Ok(())
    }

    /// Shows how the last reload went in the log, the status and the metrics.
    pub fn note_reload(&self, outcome: Result<(), ConfigError>) {
        let reload_error = outcome.err().map(|error| error.to_string());
        match &reload_error {
            None => tracing::info!("reloaded the configuration"),
            Some(error) => {
                self.node.metrics.failed_reloads.inc();
                tracing::error!(error, "a change of the configuration is not applied");
            }
        }
        self.node.settings.store(Arc::new(Settings {
            reload_error,
            ..Settings::clone(&self.node.settings.load())
        }));
    }

    /// Makes `/ready` fail, so that clients are sent elsewhere. Everything else goes on.
    pub fn drain(&self) {
        self.node.draining.store(true, Ordering::Relaxed);
    }

    pub async fn shutdown(self) {
        self.drain();
        self.node.kernel.stop();
        if let (Some(operator), Ok(replica)) = (&self.node.operator, self.node.log.replica()) {
            operator.linger(&replica).await;
        }
        self.sources.abort();
        // While the directory is still this node's.
        if let Some(keeper) = self.history_writer {
            keeper.finish().await;
        }
        if let Ok(replica) = self.node.log.replica() {
            replica.shutdown().await;
        }
        if let Some(dns) = self.dns {
            dns.shutdown().await;
        }
        self.answering.logs.flush().await;
    }
}
