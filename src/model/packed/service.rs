//! Specs and endpoint sets in their packed form.

use std::net::IpAddr;
use std::num::NonZeroU16;

use serde::Serialize;

use super::bytes::{
    Cursor, List, Unpack, flags, put_address, put_bytes, put_list, put_number, put_octets,
    put_optional, text,
};
use crate::model::{
    Claim, Endpoint, EndpointSet, Label, Labels, LabelsRef, LeftOut, NameRef, Omission, Platform,
    PodMark, Port, ServiceSpec, Standing,
};

/// A packed [`Claim`].
#[derive(Debug, Clone, Copy)]
pub struct ClaimRef<'a> {
    pub platform: Platform,
    pub namespace: &'a [u8],
    pub name: &'a [u8],
    pub standing: Standing,
    pub exported: bool,
    labels: Option<&'a [u8]>,
}

/// An id nearly always has the namespace and the name in it, and then they are not repeated.
fn put_label(out: &mut Vec<u8>, label: &Label, id: &str) {
    let place = id.find(label.as_str());
    put_number(out, place.map_or(0, |place| place as u64 + 1));
    match place {
        Some(_) => put_number(out, label.as_bytes().len() as u64),
        None => put_bytes(out, label.as_bytes()),
    }
}

fn label<'a>(from: &mut Cursor<'a>, id: &'a [u8]) -> Option<&'a [u8]> {
    match from.length()? {
        0 => from.bytes(),
        place => id.get(place - 1..)?.get(..from.length()?),
    }
}

pub(super) fn is_label(bytes: &[u8]) -> bool {
    Label::check(text(bytes)).is_ok()
}

fn has_sound_names<'a>(ports: List<'a, PortRef<'a>>) -> bool {
    let labels = |port: PortRef<'a>| port.name.into_iter().chain([port.protocol]);
    (ports.iter().flat_map(labels)).all(|it| Label::check(it).is_ok())
}

fn put_claim(out: &mut Vec<u8>, claim: &Claim, id: &str) {
    out.push(flags([
        claim.platform == Platform::Kubernetes,
        claim.standing == Standing::Neighbour,
        claim.standing == Standing::Foreign,
        claim.exported,
    ]));
    put_label(out, &claim.namespace, id);
    put_label(out, &claim.name, id);
    put_optional(out, claim.labels.as_stored().map(str::as_bytes));
}

impl<'a> ClaimRef<'a> {
    pub(super) fn unpack(from: &mut Cursor<'a>, id: &'a [u8]) -> Option<Self> {
        let [is_kubernetes, is_neighbour, is_foreign, exported] = from.flags()?;
        Some(Self {
            platform: Platform::ALL[usize::from(is_kubernetes)],
            standing: match (is_neighbour, is_foreign) {
                (true, _) => Standing::Neighbour,
                (_, true) => Standing::Foreign,
                _ => Standing::Own,
            },
            exported,
            namespace: label(from, id)?,
            name: label(from, id)?,
            labels: from.optional()?,
        })
    }

    fn has_sound_names(self) -> bool {
        is_label(self.namespace) && is_label(self.name)
    }

    pub fn labels(self) -> LabelsRef<'a> {
        LabelsRef::from_stored(text(self.labels.unwrap_or_default()))
    }

    fn to_claim(self) -> Claim {
        Claim {
            platform: self.platform,
            namespace: Label::from_stored(self.namespace),
            name: Label::from_stored(self.name),
            standing: self.standing,
            labels: Labels::from_stored(self.labels.map(text)),
            exported: self.exported,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct PortRef<'a> {
    pub name: Option<&'a str>,
    pub protocol: &'a str,
    pub number: NonZeroU16,
}

/// It takes no room.
const USUAL_PROTOCOL: &str = "tcp";

fn put_port(out: &mut Vec<u8>, port: &Port) {
    out.extend(port.number.get().to_le_bytes());
    put_optional(out, port.name.as_ref().map(Label::as_bytes));
    let protocol = Some(port.protocol.as_str()).filter(|it| *it != USUAL_PROTOCOL);
    put_optional(out, protocol.map(str::as_bytes));
}

impl<'a> Unpack<'a> for PortRef<'a> {
    fn unpack(from: &mut Cursor<'a>) -> Option<Self> {
        Some(Self {
            number: NonZeroU16::new(u16::from_le_bytes(from.array()?))?,
            name: from.optional()?.map(text),
            protocol: from.optional()?.map_or(USUAL_PROTOCOL, text),
        })
    }
}

impl<'a> PortRef<'a> {
    pub fn of(port: &'a Port) -> Self {
        Self {
            name: port.name.as_ref().map(Label::as_str),
            protocol: port.protocol.as_str(),
            number: port.number,
        }
    }
}

fn to_ports<'a>(ports: List<'a, PortRef<'a>>) -> Box<[Port]> {
    let port = |port: PortRef<'_>| Port {
        name: port.name.map(|name| Label::from_stored(name.as_bytes())),
        protocol: Label::from_stored(port.protocol.as_bytes()),
        number: port.number,
    };
    ports.iter().map(port).collect()
}

/// A packed [`ServiceSpec`].
#[derive(Debug, Clone, Copy)]
pub struct SpecRef<'a> {
    pub claim: ClaimRef<'a>,
    pub addresses: List<'a, IpAddr>,
    pub aliases: List<'a, NameRef<'a>>,
    pub external_name: Option<NameRef<'a>>,
    pub ports: List<'a, PortRef<'a>>,
}

pub(super) fn put_spec(out: &mut Vec<u8>, spec: &ServiceSpec, id: &str) {
    put_claim(out, &spec.claim, id);
    put_list(out, &spec.addresses, |out, each| put_address(out, *each));
    put_list(out, &spec.aliases, |out, name| {
        put_bytes(out, name.as_ref().wire());
    });
    put_optional(
        out,
        spec.external_name.as_ref().map(|it| it.as_ref().wire()),
    );
    put_list(out, &spec.ports, put_port);
}

impl<'a> SpecRef<'a> {
    pub(super) fn unpack(from: &mut Cursor<'a>, id: &'a [u8]) -> Option<Self> {
        Some(Self {
            claim: ClaimRef::unpack(from, id)?,
            addresses: from.list()?,
            aliases: from.list()?,
            external_name: from.optional()?.map(NameRef::as_stored),
            ports: from.list()?,
        })
    }

    /// Unpacking checks no name, as queries do it. Reading a file asks this once.
    pub(super) fn has_sound_names(self) -> bool {
        let mut names = self.aliases.iter().chain(self.external_name);
        self.claim.has_sound_names()
            && has_sound_names(self.ports)
            && names.all(|name| NameRef::from_wire(name.wire()).is_some())
    }

    pub(super) fn to_spec(self) -> ServiceSpec {
        ServiceSpec {
            claim: self.claim.to_claim(),
            addresses: self.addresses.iter().collect(),
            aliases: self.aliases.iter().map(NameRef::to_name).collect(),
            external_name: self.external_name.map(NameRef::to_name),
            ports: to_ports(self.ports),
        }
    }
}

/// One address of an instance that is ready.
#[derive(Debug, Clone, Copy)]
pub struct EndpointRef<'a> {
    address: IpAddr,
    hostname: Option<&'a [u8]>,
    pub reverse: bool,
    pub pod: Option<PodMark>,
    /// While it is packed, `None` stands for those of its set's first endpoint.
    own_ports: Option<List<'a, PortRef<'a>>>,
    /// The ports that all endpoints of its set have.
    shared_ports: List<'a, PortRef<'a>>,
}

fn put_endpoint(out: &mut Vec<u8>, endpoint: &Endpoint, usual_ports: &[Port]) {
    let has_own_ports = *endpoint.ports != *usual_ports;
    out.push(flags([
        endpoint.address.is_ipv6(),
        endpoint.reverse,
        endpoint.hostname.is_some(),
        endpoint.pod.is_some(),
        has_own_ports,
    ]));
    put_octets(out, endpoint.address);
    if let Some(hostname) = &endpoint.hostname {
        put_bytes(out, hostname.as_bytes());
    }
    out.extend(endpoint.pod.into_iter().flat_map(PodMark::to_bytes));
    if has_own_ports {
        put_list(out, &endpoint.ports, put_port);
    }
}

/// Returns `None` if the value should be there and cannot be read.
fn read_if<T>(is_there: bool, read: impl FnOnce() -> Option<T>) -> Option<Option<T>> {
    if is_there {
        read().map(Some)
    } else {
        Some(None)
    }
}

impl<'a> Unpack<'a> for EndpointRef<'a> {
    fn unpack(from: &mut Cursor<'a>) -> Option<Self> {
        let [is_ipv6, reverse, has_hostname, has_pod, has_own_ports] = from.flags()?;
        Some(Self {
            reverse,
            address: from.octets(is_ipv6)?,
            hostname: read_if(has_hostname, || from.bytes())?,
            pod: read_if(has_pod, || PodMark::from_bytes(from.array()?))?,
            own_ports: read_if(has_own_ports, || from.list())?,
            shared_ports: List::default(),
        })
    }
}

impl<'a> EndpointRef<'a> {
    pub fn address(self) -> IpAddr {
        self.address
    }

    pub fn hostname(self) -> Option<&'a str> {
        self.hostname.map(text)
    }

    pub fn ports(self) -> impl Iterator<Item = PortRef<'a>> {
        let own = self.own_ports.unwrap_or_default();
        own.iter().chain(self.shared_ports.iter())
    }

    fn to_endpoint(self) -> Endpoint {
        Endpoint {
            address: self.address,
            hostname: self.hostname.map(Label::from_stored),
            reverse: self.reverse,
            ports: to_ports(self.own_ports.unwrap_or_default()),
            pod: self.pod,
        }
    }
}

/// An instance that is in no answer.
#[derive(Debug, Clone, Copy)]
pub struct LeftOutRef<'a> {
    pub address: Option<IpAddr>,
    /// Its hostname or its pod's name, which is empty if it has neither.
    pub name: &'a str,
    pub why: Omission,
}

/// In the order of their numbers in the packed form.
const OMISSIONS: [Omission; 4] = [
    Omission::NotReady,
    Omission::Terminating,
    Omission::NoNetwork,
    Omission::NoAddress,
];

fn put_left_out(out: &mut Vec<u8>, left_out: &LeftOut) {
    out.push(left_out.why as u8);
    put_list(out, left_out.address.as_slice(), |out, each| {
        put_address(out, *each);
    });
    put_bytes(out, left_out.name.as_bytes());
}

impl<'a> Unpack<'a> for LeftOutRef<'a> {
    fn unpack(from: &mut Cursor<'a>) -> Option<Self> {
        Some(Self {
            why: *OMISSIONS.get(usize::from(from.byte()?))?,
            address: from.list()?.iter().next(),
            name: from.text()?,
        })
    }
}

/// A packed [`EndpointSet`].
#[derive(Debug, Clone, Copy)]
pub struct SetRef<'a> {
    pub claim: ClaimRef<'a>,
    ports: List<'a, PortRef<'a>>,
    /// Those of the first endpoint. Replicas have the same.
    usual_ports: List<'a, PortRef<'a>>,
    endpoints: List<'a, EndpointRef<'a>>,
    pub left_out: List<'a, LeftOutRef<'a>>,
}

pub(super) fn put_set(out: &mut Vec<u8>, set: &EndpointSet, id: &str) {
    let usual_ports = set.endpoints.first().map_or(&[][..], |first| &first.ports);
    put_claim(out, &set.claim, id);
    put_list(out, &set.ports, put_port);
    put_list(out, usual_ports, put_port);
    put_list(out, &set.endpoints, |out, endpoint| {
        put_endpoint(out, endpoint, usual_ports);
    });
    put_list(out, &set.left_out, put_left_out);
}

impl<'a> SetRef<'a> {
    pub(super) fn unpack(from: &mut Cursor<'a>, id: &'a [u8]) -> Option<Self> {
        Some(Self {
            claim: ClaimRef::unpack(from, id)?,
            ports: from.list()?,
            usual_ports: from.list()?,
            endpoints: from.list()?,
            left_out: from.list()?,
        })
    }

    /// As [`SpecRef::has_sound_names`].
    pub(super) fn has_sound_names(self) -> bool {
        let is_sound = |it: EndpointRef<'a>| {
            it.hostname.is_none_or(is_label) && it.own_ports.is_none_or(has_sound_names)
        };
        self.claim.has_sound_names()
            && has_sound_names(self.ports)
            && has_sound_names(self.usual_ports)
            && self.endpoints.iter().all(is_sound)
    }

    pub fn endpoints(self) -> impl Iterator<Item = EndpointRef<'a>> {
        let (usual_ports, shared_ports) = (self.usual_ports, self.ports);
        self.endpoints.iter().map(move |endpoint| EndpointRef {
            own_ports: endpoint.own_ports.or(Some(usual_ports)),
            shared_ports,
            ..endpoint
        })
    }

    pub fn to_set(self) -> EndpointSet {
        let left_out = |each: LeftOutRef<'_>| LeftOut {
            address: each.address,
            name: each.name.into(),
            why: each.why,
        };
        EndpointSet {
            claim: self.claim.to_claim(),
            endpoints: self.endpoints().map(EndpointRef::to_endpoint).collect(),
            ports: to_ports(self.ports),
            left_out: self.left_out.iter().map(left_out).collect(),
        }
    }
}
