//! Opens what the configuration names: sources and listeners.

use std::net::SocketAddr;
use std::sync::Arc;

use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::TcpListener;

use crate::Error;
use crate::config::{Config, NodeConfig, Routes, Watch};
use crate::history::{self, History};
use crate::listen::{self, BindError};
use crate::model::Platform;
use crate::replication::OpenError;
use crate::source::{
    self, Api, ConfigMaps, Folder, Informer, Kind, MemberOptions, Source, WithHistory,
};
use crate::state::Expected;

const MAX_TCP_CONNECTIONS: usize = 8192;
const MAX_WATCHERS: usize = 4096;

/// The API server of the cluster that this group runs in, and its own namespace there.
pub type Home = (Arc<Api>, String);

/// Adds to `sources`, and says which of them names must wait for.
pub async fn sources(
    config: &Config,
    sources: &mut Vec<Box<dyn Source>>,
) -> Result<(Expected, Option<Home>), Error> {
    let (mut expected, intake) = (Expected::default(), Arc::new(config.intake()));
    if let Some(path) = &config.sources.zones {
        let folder = Folder::open(path, Arc::clone(&intake)).map_err(Error::of_source)?;
        expected.zones.push(folder.id());
        sources.push(Box::new(folder));
    }
    let watches = config.watches();
    let (mut last, mut details): (Option<(&Watch, Arc<Api>)>, _) = (None, Vec::new());
    for (&platform, watch) in &watches {
        let Some(access) = &watch.access else {
            continue;
        };
        let api = match last.filter(|(known, _)| known.access == watch.access) {
            Some((_, api)) => api,
            None => Api::connect(access.clone())
                .await
                .map_err(Error::of_source)?,
        };
        api.limit(watch.limits);
        if platform == Platform::Kubernetes {
            let informer =
                |aspect| Informer::of_details(api.clone(), aspect, intake.clone(), watch.resync);
            details.extend(config.details().into_iter().map(informer));
        }
        for kind in source::KINDS
            .into_iter()
            .filter(|kind| kind.platform == platform && config.sources.needs_kind(kind))
        {
            sources.push(Box::new(Informer::new(
                api.clone(),
                kind,
                Arc::clone(&intake),
                watch.resync,
            )));
        }
        last = Some((watch, api));
    }
    // A program may watch no kind of service, and still its pods.
    let bare = Watch::of(config.sources.access());
    if let (None, Some(access)) = (&last, bare.access.clone()) {
        last = Some((&bare, Api::connect(access).await.map_err(Error::of_source)?));
    }
    let home = match &last {
        Some((_, api)) => {
            let given = config.node.own_namespace.as_ref().map(ToString::to_string);
            let client = api.client().await;
            Some((
                Arc::clone(api),
                given.unwrap_or_else(|| client.default_namespace().trim().into()),
            ))
        }
        None => None,
    };
    if config.sources.zone_configmaps {
        let (api, namespace) = needed(&home, "--zone-configmaps")?.clone();
        let maps = ConfigMaps {
            api,
            namespace,
            intake: Arc::clone(&intake),
        };
        expected.zones.push(maps.id());
        sources.push(Box::new(maps));
    }
    if let Some((watch, api)) = last.as_ref().filter(|_| config.needs_namespaces_alone()) {
        let kind = &source::NAMESPACE;
        let informer = Informer::new(Arc::clone(api), kind, Arc::clone(&intake), watch.resync);
        sources.push(Box::new(informer));
    }
    // No service's name waits for details or pods. They come from where Services do, if those are watched.
    expected.services = sources.iter().map(|source| source.id()).collect();
    sources.extend(details.into_iter().map(|each| Box::new(each) as _));
    match last {
        _ if !config.watches_pods() => {}
        Some((watch, api)) => {
            let informer = Informer::new(api, &source::POD, intake, watch.resync);
            sources.push(Box::new(WithHistory(informer, config.pods.history())));
        }
        None if config.node.is_mirror() => {}
        None => {
            tracing::warn!("pods come only from an API server; add --kubeconfig or --in-cluster")
        }
    }
    Ok((expected, home))
}

pub fn needed<'a>(home: &'a Option<Home>, flag: &str) -> Result<&'a Home, Error> {
    home.as_ref().ok_or_else(|| {
        Error::setting(format!(
            "{flag} needs an API server; add --kubeconfig or --in-cluster"
        ))
    })
}

pub fn members(config: &Config, home: &Option<Home>) -> Result<MemberOptions, Error> {
    let (members, local_id) = (&config.sources.members, config.names.cluster_id());
    let ids = members.files.iter().map(|(id, _)| id).chain([&local_id]);
    if let Some(id) = ids.duplicates().next() {
        return Err(Error::setting(format!(
            "--member-cluster: {id} is given twice, or is the local cluster's id"
        )));
    }
    let home = members
        .are_watched
        .then(|| needed(home, "--watch-clusters"))
        .transpose()?;
    let has_rules =
        |kind: &Kind| kind.plural == source::NAMESPACE.plural && config.clients.are_isolated();
    Ok(MemberOptions {
        local_id,
        home: home.cloned(),
        files: members.files.clone(),
        kinds: source::KINDS
            .into_iter()
            .filter(|kind| config.sources.has_kind(kind.platform) || has_rules(kind))
            .collect(),
        intake: Arc::new(config.intake()),
        resync: config.sources.resync(),
        scout_delay: members.scout_delay(),
        scout_timeout: members.scout_timeout(),
    })
}

/// With the frames of the data directory, which a mirror does not have. It is `None` if no history is to be kept.
pub async fn history(node: &NodeConfig) -> Option<Arc<History>> {
    let limits = node.history()?;
    let frames = match node.is_mirror() {
        true => Default::default(),
        false => history::read(&node.data_dir, limits).await,
    };
    Some(History::new(limits, frames))
}

/// Clients get half the descriptors and upstreams three eighths, so that neither can starve the
/// other, the log or the informers.
pub fn eighth_of_descriptors() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    usize::try_from(limit).unwrap_or(usize::MAX) / 8
}

/// Half of what is left after those.
pub fn max_watchers() -> usize {
    (eighth_of_descriptors() / 2).min(MAX_WATCHERS)
}

pub fn max_connections() -> usize {
    (4 * eighth_of_descriptors()).min(MAX_TCP_CONNECTIONS)
}

pub fn http(config: &Config) -> Result<Vec<(TcpListener, Routes)>, Error> {
    let bind = |(address, routes): (SocketAddr, Routes)| {
        let setting = match routes {
            Routes { all: true, .. } => "--http or prometheus",
            Routes { health: true, .. } => "health",
            Routes { ready: true, .. } => "ready",
            _ => "bcscustom's listen",
        };
        Ok((bind_tcp(listen::usable(address), setting)?, routes))
    };
    config.http.listeners().into_iter().map(bind).collect()
}

pub fn bind_tcp(address: SocketAddr, flag: &'static str) -> Result<TcpListener, Error> {
    let bound = listen::bind_tcp(address, true).and_then(TcpListener::from_std);
    bound.map_err(|cause| {
        cannot_listen(BindError {
            address,
            flag,
            cause,
        })
    })
}

pub fn cannot_listen(error: BindError) -> Error {
    Error::Listen {
        address: error.address,
        kind: error.cause.kind(),
        message: error.to_string(),
    }
}

pub fn cannot_open(error: OpenError) -> Error {
    match &error {
        OpenError::Locked(path) => Error::DataDirInUse {
            path: path.clone(),
            message: error.to_string(),
        },
        _ => Error::DataDir(error.into()),
    }
}
