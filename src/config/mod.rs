//! The one typed configuration. The flags, a Corefile and the library's `Builder` each make a
//! [`Config`], and [`Config::or`] lays one over another.
//!
//! A field is `None` or empty where its maker says nothing. The methods give the values in effect,
//! with their defaults. What a directive says about one server block is in [`ServerBlock::settings`],
//! under a type of its plugin's own.

mod block;
mod clients;
pub mod corefile;
mod domains_tls;
mod error;
mod flags;
mod forwarding;
mod http;
mod kernel;
mod names;
mod node;
mod pods;
mod scratch;
mod sources;
mod token;
pub mod values;
pub mod watched;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;

pub use block::ServerBlock;
pub use clients::{Clients, IsolationMode};
pub use domains_tls::{DomainsTls, describe_tls_error};
pub use error::{ConfigError, Diagnostic};
pub use flags::Flags;
pub use forwarding::Forwarding;
pub use http::{Http, Routes};
pub use kernel::Kernel;
pub use names::{FirstDirective, Names, PodNames};
pub use node::NodeConfig;
pub use pods::Pods;
pub use scratch::{NeedsPersistence, is_scratch_in_environment};
pub use sources::{Members, Needs, Sources, Watch};
pub use token::read_token;

use crate::model::Aspect;
use crate::source::Intake;

#[derive(Clone, Default)]
pub struct Config {
    /// A Corefile's server blocks. Without any, there is the [standard](ServerBlock::standard) one.
    pub blocks: Vec<ServerBlock>,
    /// These replace the addresses of the first block's port. If it is empty, nothing listens.
    pub listen: Option<Vec<SocketAddr>>,
    pub http: Http,
    pub lameduck: Option<Duration>,
    /// A log of every query in JSON, which replaces the blocks' own. `-` is standard output.
    pub query_log: Option<PathBuf>,
    pub names: Names,
    pub sources: Sources,
    pub pods: Pods,
    pub clients: Clients,
    pub forwarding: Forwarding,
    pub kernel: Kernel,
    pub node: NodeConfig,
    /// What a Corefile was allowed to say, but may not do what its author expects.
    pub warnings: BTreeSet<String>,
    /// Why a file is used as it last was, which the next start could not do.
    pub outdated: Option<Diagnostic>,
}

impl Config {
    /// Takes from `corefile` whatever this one leaves open.
    pub fn or(self, corefile: Self) -> Self {
        Self {
            blocks: corefile.blocks,
            http: match self.kernel.is_alone {
                true => self.http.or(corefile.http.without_listeners()),
                false => self.http.or(corefile.http),
            },
            lameduck: self.lameduck.or(corefile.lameduck),
            names: self.names.or(corefile.names),
            sources: self.sources.or(corefile.sources),
            pods: self.pods.or(corefile.pods),
            clients: self.clients.or(corefile.clients),
            forwarding: self.forwarding.or(corefile.forwarding),
            warnings: corefile.warnings,
            outdated: corefile.outdated,
            ..self
        }
    }

    /// Fails if settings that are each sound contradict one another.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.sources.kubeconfig.is_some() && self.sources.in_cluster {
            return Err(ConfigError::TwoApiServers);
        }
        self.kernel.check(self)?;
        block::check(self)
    }

    /// The Corefile's warnings, and those about the settings as a whole.
    pub fn all_warnings(&self) -> BTreeSet<String> {
        let own = [
            self.source_warning(),
            self.details_warning(),
            self.scratch_warning(),
            self.clients_warning(),
        ]
        .into_iter();
        let own = own.flatten().map(Into::into);
        self.warnings.iter().cloned().chain(own).collect()
    }

    /// The addresses for DNS, in the order in which they are first named.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let all = self
            .server_blocks()
            .into_iter()
            .flat_map(|block| block.addresses);
        all.unique().collect()
    }

    /// Which Kubernetes objects are taken in, and how.
    pub fn intake(&self) -> Intake {
        let (flags, needs) = (
            &self.sources,
            self.sources.needs.clone().unwrap_or_default(),
        );
        Intake {
            namespaces: flags.namespaces.clone().unwrap_or(needs.namespaces),
            labels: flags.labels.clone().unwrap_or(needs.labels),
            pod_names: flags.endpoint_pod_names || needs.pod_names,
            pod_indexes: self.pods.indexes.clone(),
        }
    }

    /// The details that some server block needs.
    pub fn details(&self) -> BTreeSet<Aspect> {
        let mut details = self.sources.details.clone();
        details.retain(|each| *each != Aspect::PodNames || !self.sources.endpoint_pod_names);
        details
    }

    /// What differs between the two that only a restart can change, if anything does.
    pub fn needs_restart(&self, next: &Self) -> Option<&'static str> {
        let addresses = |config: &Self| BTreeSet::from_iter(config.all_schemes());
        let sources = |config: &Self| {
            let mut watches = config.watches();
            watches.retain(|_, watch| watch.access.is_some());
            watches
        };
        [
            (addresses(self) != addresses(next), "a DNS address or port"),
            (
                self.http.listeners() != next.http.listeners(),
                "an address of health, ready, prometheus or bcscustom",
            ),
            (
                sources(self) != sources(next),
                "which API server is watched, for what, or its resyncperiod or limits",
            ),
            (
                self.sources.members.are_wanted()
                    && self.names.cluster_id() != next.names.cluster_id(),
                "the cluster's id, while there are member clusters",
            ),
            (
                self.intake() != next.intake(),
                "namespaces, labels or endpoint_pod_names",
            ),
            (
                self.details() != next.details()
                    || self.sources.needs_endpoints() != next.sources.needs_endpoints(),
                "what is watched for k8s_external, multicluster, zonal, namespace_labels, noendpoints or endpoint_pod_names",
            ),
            (
                self.watches_pods() != next.watches_pods(),
                "whether pods are watched, for pods verified, autopath or isolation",
            ),
            (
                self.needs_namespaces_alone() != next.needs_namespaces_alone(),
                "whether Namespaces are watched, for isolation",
            ),
        ]
        .into_iter()
        .find_map(|(differs, what)| differs.then_some(what))
    }
}
