//! What sources deliver, shrunk to what DNS needs.

use std::net::IpAddr;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::{DomainEntry, Label, Name, Platform};

/// The unit of change: an object is put or deleted whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Service(ServiceSpec),
    Endpoints(EndpointSet),
    Zone(Zone),
    /// A Kubernetes namespace exists, with or without services.
    Namespace(Label),
    Pod(Pod),
    Domain(Box<DomainEntry>),
}

impl Object {
    /// The most that one may take when encoded: it must fit in a call between peers.
    pub const MAX_BYTES: usize = 64 << 20;

    /// The service that this object is a part of.
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Service(spec) => Some(&spec.claim),
            Self::Endpoints(set) => Some(&set.claim),
            Self::Zone(_) | Self::Namespace(_) | Self::Pod(_) | Self::Domain(_) => None,
        }
    }
}

/// An object's statement of which service it describes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub platform: Platform,
    pub namespace: Label,
    pub name: Label,
    pub standing: Standing,
}

/// How good a claim is, best first. A BCS object may name any service, so this keeps an object in
/// one namespace from displacing the objects of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    /// The object is stored under the very name that it claims.
    Own,
    /// It is stored in the claimed namespace, under another name.
    Neighbour,
    /// It is stored in another namespace.
    Foreign,
}

/// The addresses that a service has of its own, apart from its endpoints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceSpec {
    pub claim: Claim,
    pub addresses: Box<[IpAddr]>,
    /// Names whose addresses are served as this service's own.
    pub aliases: Box<[Name]>,
    /// The service's name is a CNAME for this one.
    pub external_name: Option<Name>,
    pub ports: Box<[Port]>,
}

/// The instances behind a service, or one slice of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointSet {
    pub claim: Claim,
    pub endpoints: Box<[Endpoint]>,
    /// Ports that every endpoint has, besides its own.
    pub ports: Box<[Port]>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub hostname: Option<Label>,
    /// The address is the instance's own, not its node's, so it has a PTR record.
    pub reverse: bool,
    pub ports: Box<[Port]>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub name: Option<Label>,
    pub protocol: Label,
    pub number: NonZeroU16,
}

/// A pod that has addresses now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: Label,
    pub addresses: Box<[IpAddr]>,
}

/// A master file's contents. It has one SOA record, at `origin`, and no record outside `origin`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    pub origin: Name,
    /// Sorted, so that the records of one owner stand together.
    pub records: Box<[ZoneRecord]>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ZoneRecord {
    pub owner: Name,
    /// The type's number, as on the wire.
    pub rtype: u16,
    /// Canonical wire form (RFC 4034, section 6.2): names uncompressed and in lower case.
    #[serde(with = "serde_bytes")]
    pub rdata: Box<[u8]>,
    pub ttl: u32,
}
