//! What differs from client to client: the names that it sees, and how much it may ask.

use std::num::NonZeroU32;
use std::str::FromStr;

use ipnet::IpNet;

use super::Config;
use super::values::ValueError;
use crate::model::Platform;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IsolationMode {
    #[default]
    Off,
    /// Everything is answered, and what the rules would refuse is logged and counted.
    Audit,
    Enforce,
}

impl FromStr for IsolationMode {
    type Err = ValueError;

    /// The words for true and false are for `BCSDNS_ISOLATION`, as with any other switch.
    fn from_str(text: &str) -> Result<Self, ValueError> {
        match &*text.trim().to_ascii_lowercase() {
            "enforce" | "on" | "true" | "yes" | "1" => Ok(Self::Enforce),
            "audit" => Ok(Self::Audit),
            "off" | "false" | "no" | "0" => Ok(Self::Off),
            _ => Err(ValueError::Expected("enforce, audit or off")),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Clients {
    pub isolation: Option<IsolationMode>,
    pub trusted: Option<Vec<IpNet>>,
    /// Queries a second. Zero turns a Corefile's limit off.
    pub rate_limit: Option<u32>,
    /// An earlier configuration of this process had isolation. Its watches go on, so that a reload
    /// can turn it off, and on again.
    pub were_isolated: bool,
}

impl Clients {
    pub(super) fn or(self, corefile: Self) -> Self {
        Self {
            isolation: self.isolation.or(corefile.isolation),
            trusted: self.trusted.or(corefile.trusted),
            rate_limit: self.rate_limit.or(corefile.rate_limit),
            ..self
        }
    }

    pub fn isolation(&self) -> IsolationMode {
        self.isolation.unwrap_or_default()
    }

    /// Whether the Namespaces' rules are looked at, if only for an audit.
    pub fn are_isolated(&self) -> bool {
        self.isolation() != IsolationMode::Off
    }

    /// Whether pods and Namespaces are watched for isolation.
    pub fn need_watches(&self) -> bool {
        self.are_isolated() || self.were_isolated
    }

    pub fn rate_limit(&self) -> Option<NonZeroU32> {
        self.rate_limit.and_then(NonZeroU32::new)
    }
}

impl Config {
    /// Whether there is an API server to get pods from.
    pub fn has_api_server(&self) -> bool {
        self.sources.access().is_some() || self.watches().values().any(|it| it.access.is_some())
    }

    /// Whether isolation needs Namespaces from a cluster whose other Kubernetes objects are not watched.
    pub fn needs_namespaces_alone(&self) -> bool {
        let watches = self.watches();
        let kubernetes = watches.get(&Platform::Kubernetes);
        self.clients.need_watches()
            && self.has_api_server()
            && kubernetes.is_none_or(|watch| watch.access.is_none())
    }

    pub(super) fn clients_warning(&self) -> Option<&'static str> {
        let clients = &self.clients;
        if !clients.are_isolated() {
            let is_idle = clients.trusted.is_some() && clients.rate_limit().is_none();
            return is_idle
                .then_some("trusted clients have no effect without isolation or a rate limit");
        }
        if clients
            .trusted
            .iter()
            .flatten()
            .any(|it| it.prefix_len() == 0)
        {
            return Some(
                "every address is trusted, so a pod sees everything until the index has it",
            );
        }
        (!self.intake().namespaces.is_empty()).then_some(
            "isolation knows only the namespaces that are served: the pods of others are unknown \
             clients, and their BCS services are hidden",
        )
    }
}
