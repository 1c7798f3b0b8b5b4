//! What sources deliver, shrunk to what DNS needs.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{DomainEntry, Label, Labels, MemberCluster, Name, Platform, Pod, Zone};

/// The unit of change: an object is put or deleted whole. This is its form in the log, and as sources
/// build it. It is kept [packed](super::Packed).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Service(ServiceSpec),
    Endpoints(EndpointSet),
    Zone(Zone),
    /// A Kubernetes namespace exists, with or without services.
    Namespace(Label),
    Pod(Pod),
    Domain(Box<DomainEntry>),
    Member(Box<MemberCluster>),
}

impl Object {
    /// The most that one may take when encoded: it must fit in a call between peers.
    pub const MAX_BYTES: usize = 64 << 20;

    pub fn pod(&self) -> Option<&Pod> {
        match self {
            Self::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    /// The service that this object is a part of.
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Service(spec) => Some(&spec.claim),
            Self::Endpoints(set) => Some(&set.claim),
            Self::Zone(_)
            | Self::Namespace(_)
            | Self::Pod(_)
            | Self::Domain(_)
            | Self::Member(_) => None,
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
    /// Empty for a slice, whose Service has them, unless it holds a [detail](super::Detail).
    pub labels: Labels,
    /// The service is in the cluster set. Unset, it is encoded as in format 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exported: bool,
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
    pub left_out: Box<[LeftOut]>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub hostname: Option<Label>,
    /// The address is the instance's own, not its node's, so it has a PTR record.
    pub reverse: bool,
    pub ports: Box<[Port]>,
    /// The Kubernetes pod that it is, if it says.
    pub pod: Option<PodMark>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub name: Option<Label>,
    pub protocol: Label,
    pub number: NonZeroU16,
}

/// An instance that is in no answer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeftOut {
    pub address: Option<IpAddr>,
    /// Its hostname or its pod's name; empty if it has neither.
    pub name: SmolStr,
    pub why: Omission,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Omission {
    NotReady,
    Terminating,
    NoNetwork,
    NoAddress,
}

impl Omission {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotReady => "it is not ready",
            Self::Terminating => "it is terminating",
            Self::NoNetwork => "its networkMode is none",
            Self::NoAddress => "it has no address for its networkMode",
        }
    }
}

/// A hash of a pod's name, which tells pods at one address apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodMark(NonZeroU32);

impl PodMark {
    /// Returns `None` if the name is empty.
    pub fn of(name: &str) -> Option<Self> {
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32;
        NonZeroU32::new(hash | 1)
            .filter(|_| !name.is_empty())
            .map(Self)
    }

    pub(super) fn to_bytes(self) -> [u8; 4] {
        self.0.get().to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; 4]) -> Option<Self> {
        NonZeroU32::new(u32::from_le_bytes(bytes)).map(Self)
    }
}
