//! Custom domains: names that people write over HTTP, and that exist only in the log.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Name, ObjectId, SourceId};

/// One message of a custom domain, as SkyDNS has it. Zero and empty mean that it was not given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainEntry {
    pub domain: Name,
    /// Its alias, and then `domain`.
    pub name: Name,
    pub host: Host,
    /// `host` as it was written.
    pub spelling: SmolStr,
    pub port: u16,
    pub priority: u16,
    pub weight: u16,
    pub text: SmolStr,
    pub mail: bool,
    pub ttl: u32,
    /// How many labels to leave off the front of the target of its SRV and MX records.
    pub target_strip: u8,
    pub group: SmolStr,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    Address(IpAddr),
    Name(Name),
}

impl DomainEntry {
    pub fn source() -> SourceId {
        SourceId::local("custom-domains")
    }

    /// What the ids of one domain's entries begin with, and no others.
    pub fn id_prefix(domain: &Name) -> ObjectId {
        ObjectId::new(format!("{domain} "))
    }

    pub fn id_of(domain: &Name, name: &Name) -> ObjectId {
        ObjectId::new(format!("{}{name}", Self::id_prefix(domain)))
    }

    pub fn id(&self) -> ObjectId {
        Self::id_of(&self.domain, &self.name)
    }

    pub fn alias(&self) -> String {
        let name = self.name.to_string();
        let alias = name.strip_suffix(&format!(".{}", self.domain));
        alias.unwrap_or_default().into()
    }
}
