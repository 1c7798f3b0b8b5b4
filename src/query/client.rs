//! Who is asking. Plugins see the client only through [`Client`], which notes each fact that they
//! read, so that a cached reply is only ever given to clients that are alike in those facts.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant, SystemTime};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::rr::DNSClass;

use super::{Context, NetworkClass, Networks, Pipeline};
use crate::forward::Dnssec;
use crate::model::{PodView, Timestamp};
use crate::store::{PodRef, Snapshot, Viewer};
use crate::wire;

/// For this long after an address has changed hands, a query from it may be either pod's.
const REUSE_DOUBT: Duration = Duration::from_secs(30);

/// What a query's OPT record says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Edns {
    /// The largest UDP reply that the client takes, which is at least 512 bytes.
    pub max_payload: u16,
    /// The DO bit.
    pub dnssec_ok: bool,
}

impl Edns {
    pub(crate) fn new(advertised: u16, dnssec_ok: bool) -> Self {
        Self {
            max_payload: advertised.max(512),
            dnssec_ok,
        }
    }
}

/// What differs from one query of a client to the next.
#[derive(Debug, Clone, Copy, Default)]
pub struct Packet {
    /// The port that it came from.
    pub port: u16,
    pub id: u16,
    pub len: usize,
}

/// All that is known of a client from its query. Its fields are hidden from plugins.
#[derive(Clone)]
pub struct ClientInfo<'a> {
    pub(super) address: IpAddr,
    protocol: Protocol,
    pub(super) edns: Option<Edns>,
    /// The data of the OPT record.
    options: Cow<'a, [u8]>,
    pub(super) dnssec: Dnssec,
    /// It understands the AD bit (RFC 6840, section 5.8).
    pub(super) wants_authentic: bool,
    pub(super) may_forward: bool,
    pub(super) is_over_rate: bool,
    /// Who it is, if the index of pods need not be asked.
    viewer: Option<Viewer<'a>>,
    network_class: NetworkClass,
    /// That of the question. Only replies of class IN are cached.
    pub(super) class: DNSClass,
    packet: Packet,
}

impl<'a> ClientInfo<'a> {
    /// A client whose query has no EDNS, and neither the AD nor the CD bit.
    pub fn new(pipeline: &Pipeline, address: IpAddr, protocol: Protocol) -> Self {
        let forwarder = pipeline.forwarder.as_ref();
        let is_pod = || {
            let has_it = |snapshot: Snapshot<'_>| snapshot.pod_of(address.to_canonical()).is_some();
            pipeline.clients.watches_pods && has_it(pipeline.store.snapshot())
        };
        Self {
            address: address.to_canonical(),
            protocol,
            edns: None,
            options: Cow::Borrowed(&[]),
            dnssec: Dnssec::default(),
            wants_authentic: false,
            may_forward: forwarder.is_some_and(|forwarder| forwarder.admits(address, is_pod)),
            is_over_rate: false,
            viewer: None,
            network_class: pipeline.network_classes.of(address.to_canonical()),
            class: DNSClass::IN,
            packet: Packet::default(),
        }
    }

    /// A client of which nothing is known, and which is therefore no pod. It is on no network, so
    /// isolation hides nothing from it.
    pub fn anonymous(pipeline: &Pipeline, may_forward: bool) -> Self {
        Self {
            may_forward,
            viewer: Some(Viewer::Trusted),
            ..Self::new(pipeline, Ipv4Addr::UNSPECIFIED.into(), Protocol::Udp)
        }
    }

    /// The same client, now that the index of pods may know it.
    pub(super) fn reconsidered(&self, pipeline: &Pipeline) -> Self {
        let may_forward =
            self.may_forward || Self::new(pipeline, self.address, self.protocol).may_forward;
        Self {
            may_forward,
            ..self.clone()
        }
    }

    /// Counts the query against the client's rate limit. If it is one too many, it will be refused.
    #[inline]
    pub fn counted(mut self, pipeline: &Pipeline, now: Instant) -> Self {
        if let Some(limit) = &pipeline.clients.rate_limit {
            self.is_over_rate = !limit.admits(self.address, now)
                && self.viewer(pipeline, &pipeline.store.snapshot()) != Viewer::Trusted;
        }
        self
    }

    /// Says who it is, for one snapshot of the store.
    pub fn known_as(self, viewer: Option<Viewer<'a>>) -> Self {
        Self { viewer, ..self }
    }

    #[inline]
    pub(super) fn viewer<'s>(
        &'s self,
        pipeline: &Pipeline,
        snapshot: &'s Snapshot<'_>,
    ) -> Viewer<'s> {
        (self.viewer).unwrap_or_else(|| pipeline.clients.viewer(self.address, snapshot))
    }

    /// Adds the AD and CD bits of the query's header.
    pub fn with_flags(mut self, authentic_data: bool, checking_disabled: bool) -> Self {
        self.wants_authentic |= authentic_data;
        self.dnssec.checking_disabled = checking_disabled;
        self
    }

    pub fn with_packet(mut self, packet: Packet) -> Self {
        self.packet = packet;
        self
    }

    /// A question for every class is answered as one for IN.
    pub fn with_class(mut self, class: DNSClass) -> Self {
        self.class = if class == DNSClass::ANY {
            DNSClass::IN
        } else {
            class
        };
        self
    }

    /// Whether the query has this EDNS option.
    pub(super) fn has_option(&self, code: u16) -> bool {
        wire::edns_options(&self.options)
            .flatten()
            .any(|(own, _)| own == code)
    }

    /// Adds the query's OPT record, whose data is `options`.
    pub fn with_edns(mut self, edns: Option<Edns>, options: &'a [u8]) -> Self {
        (self.edns, self.options) = (edns, Cow::Borrowed(options));
        self.dnssec.ok = edns.is_some_and(|edns| edns.dnssec_ok);
        self.wants_authentic |= self.dnssec.ok;
        self
    }

    pub(super) fn to_owned(&self) -> ClientInfo<'static> {
        ClientInfo {
            options: Cow::Owned(self.options.to_vec()),
            viewer: (self.viewer == Some(Viewer::Trusted)).then_some(Viewer::Trusted),
            ..*self
        }
    }

    /// The facts that every reply depends on, whatever the plugins read.
    pub fn kind(&self) -> [u8; 4] {
        let bits = [
            self.dnssec.ok,
            self.dnssec.checking_disabled,
            self.wants_authentic,
            self.may_forward,
            self.is_over_rate,
        ];
        // A Corefile's million words cannot make 2^27 classes.
        let NetworkClass(class) = self.network_class;
        let kind = (bits.into_iter()).fold(class, |kind, bit| kind << 1 | u32::from(bit));
        kind.to_ne_bytes()
    }

    /// Writes out the client's value of each of `facets`, as [`Client`] would give it. Two clients
    /// for which this is equal cannot be told apart by a plugin that reads only those.
    pub fn describe(
        &self,
        facets: Facets,
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
        out: &mut impl Extend<u8>,
    ) {
        let (pod, out) = (|| self.pod(pipeline, snapshot), &mut Spelling(out));
        facets.0.hash(out);
        for facet in Facet::ALL.into_iter().filter(|facet| facets.has(*facet)) {
            match facet {
                Facet::Address => self.address.hash(out),
                Facet::Protocol => std::mem::discriminant(&self.protocol).hash(out),
                Facet::Edns => self.edns.hash(out),
                Facet::Options => self.options.hash(out),
                Facet::Namespace => pod().map(PodView::namespace).hash(out),
                Facet::Pod => pod().map(PodView::id).hash(out),
                Facet::Search => self.search_namespace(pipeline, snapshot).ok().hash(out),
            }
        }
    }

    fn pod<'s>(&self, pipeline: &Pipeline, snapshot: &'s Snapshot<'_>) -> Option<PodView<'s>> {
        snapshot
            .pod_of(self.address)
            .filter(|_| pipeline.clients.watches_pods)
            .map(PodRef::view)
    }

    pub(super) fn search_namespace<'s>(
        &self,
        pipeline: &Pipeline,
        snapshot: &'s Snapshot<'_>,
    ) -> Result<&'s str, SearchDoubt> {
        if self.address.is_unspecified() {
            return Err(SearchDoubt::NoClient);
        }
        let pod = self.pod(pipeline, snapshot).ok_or(SearchDoubt::NoPod)?;
        if !pod.searches_as_usual {
            return Err(SearchDoubt::OtherList);
        }
        let recently = Timestamp::from(SystemTime::now() - REUSE_DOUBT);
        let is_new = pod.tenancies.iter().any(|each| each.since >= recently);
        match is_new && snapshot.changed_hands_after(self.address, recently) {
            true => Err(SearchDoubt::AddressReused),
            false => Ok(pod.namespace()),
        }
    }
}

/// Keeps the bytes that a value would be hashed by. Those are prefix-free, so values in a row
/// cannot be mistaken for others.
pub(super) struct Spelling<'a, E>(pub &'a mut E);

impl<E: Extend<u8>> Hasher for Spelling<'_, E> {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes.iter().copied());
    }

    fn finish(&self) -> u64 {
        0
    }
}

/// One fact about a client that a plugin can read.
#[derive(Clone, Copy)]
pub(super) enum Facet {
    Address,
    Protocol,
    Edns,
    Options,
    Namespace,
    Pod,
    Search,
}

impl Facet {
    const ALL: [Self; 7] = [
        Self::Address,
        Self::Protocol,
        Self::Edns,
        Self::Options,
        Self::Namespace,
        Self::Pod,
        Self::Search,
    ];
}

/// The facts about a client that a lookup has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facets(u8);

impl Facets {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn of(all: &[Facet]) -> Self {
        Self(all.iter().fold(0, |bits, facet| bits | 1 << *facet as u8))
    }

    fn has(self, facet: Facet) -> bool {
        self.0 & 1 << facet as u8 != 0
    }
}

/// Why a client may not be a pod whose search list is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SearchDoubt {
    #[error("no client is named")]
    NoClient,
    #[error("the client's address is not that of exactly one pod, or is a node's")]
    NoPod,
    #[error("the pod's search list does not begin with this domain, or is its own")]
    OtherList,
    #[error("the client's address has just changed hands")]
    AddressReused,
}

/// The client of a [`Query`](crate::Query).
///
/// A cached reply is reused only for clients that are alike in all that was read here. So read no
/// more than the answer needs: one that depends on the namespace is shared by all its pods, and one
/// that depends on the address is shared with nobody.
#[derive(Clone, Copy)]
pub struct Client<'a>(pub(super) &'a Context<'a>);

impl<'a> Client<'a> {
    fn read(self, facet: Facet) -> &'a ClientInfo<'a> {
        Cell::update(&self.0.facets, |read| read.union(Facets(1 << facet as u8)));
        if matches!(facet, Facet::Namespace | Facet::Pod | Facet::Search)
            && self.0.pipeline.clients.watches_pods
        {
            self.0.store.require_pods();
        }
        self.0.client
    }

    /// Its address. It is `0.0.0.0` where there is no client, as in `explain` without `--client`.
    pub fn address(self) -> IpAddr {
        self.read(Facet::Address).address
    }

    /// The transport that the query came over.
    pub fn protocol(self) -> Protocol {
        self.read(Facet::Protocol).protocol
    }

    /// What the query's OPT record says, if it has one.
    pub fn edns(self) -> Option<Edns> {
        self.read(Facet::Edns).edns
    }

    /// The data of the query's first EDNS option with this code, such as 8 for the client's subnet.
    pub fn edns_option(self, code: u16) -> Option<&'a [u8]> {
        let mut options = wire::edns_options(&self.read(Facet::Options).options);
        options
            .find_map(|option| option.filter(|(own, _)| *own == code))
            .map(|(_, data)| data)
    }

    /// The namespace of its [pod](Self::pod).
    pub fn namespace(self) -> Option<&'a str> {
        let pod = self
            .read(Facet::Namespace)
            .pod(self.0.pipeline, self.0.snapshot);
        pod.map(|pod| pod.namespace())
    }

    /// The pod that has the client's address. It is `None` if pods are not watched, if the address
    /// is a node's, or if it is not that of exactly one pod.
    pub fn pod(self) -> Option<Pod<'a>> {
        let client = self.read(Facet::Pod);
        // The pod's labels can change while it stays the same pod.
        self.0.store.depend_on_pods_at(client.address);
        client.pod(self.0.pipeline, self.0.snapshot).map(Pod)
    }

    /// Every reply is kept for one class of networks, so this costs the cache nothing.
    pub(crate) fn is_in(self, networks: &Networks) -> bool {
        networks.contain(self.0.client.address)
    }

    /// The DO bit, which every reply is kept by.
    pub(crate) fn wants_dnssec(self) -> bool {
        self.0.client.dnssec.ok
    }

    /// A reply that depends on this is not cached.
    pub(crate) fn packet(self) -> Packet {
        self.0.expire_at(self.0.now);
        self.0.client.packet
    }

    /// The namespace that the client's search list is known to begin with.
    pub(crate) fn search_namespace(self) -> Result<&'a str, SearchDoubt> {
        self.read(Facet::Search)
            .search_namespace(self.0.pipeline, self.0.snapshot)
    }
}

impl std::fmt::Debug for Client<'_> {
    /// It shows no field, because reading one that way would not be noted.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// The pod that a [`Client`] is.
#[derive(Debug, Clone, Copy)]
pub struct Pod<'a>(PodView<'a>);

impl<'a> Pod<'a> {
    /// Its namespace.
    pub fn namespace(self) -> &'a str {
        self.0.namespace()
    }

    /// Its name.
    pub fn name(self) -> &'a str {
        self.0.name()
    }

    /// The value of one of its labels.
    pub fn label(self, key: &str) -> Option<&'a str> {
        self.0.labels().get(key)
    }
}
