//! Series about queries. Every child is resolved once, when a listener starts.

mod series;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;
use prometheus::{HistogramVec, IntCounter, IntCounterVec, Registry};

use self::series::Series;
pub use self::series::{LocalSeries, SharedSeries};
use super::Registrar;
use super::scraped::{Scraped, Shard, Shards};
use crate::listen::Scheme;
use crate::model::BlockId;
use crate::top::Top;

/// The types that CoreDNS tells apart. The rest count as `other`, so clients cannot add series.
const TYPES: [RecordType; 18] = {
    use RecordType::*;
    [
        A, AAAA, SRV, PTR, HTTPS, TXT, CNAME, MX, NS, SOA, ANY, AXFR, IXFR, DNSKEY, DS, NSEC,
        NSEC3, RRSIG,
    ]
};
/// The last stands for any other that an upstream may send.
pub(super) const RCODES: [(ResponseCode, &str); 8] = [
    (ResponseCode::NoError, "NOERROR"),
    (ResponseCode::NXDomain, "NXDOMAIN"),
    (ResponseCode::ServFail, "SERVFAIL"),
    (ResponseCode::Refused, "REFUSED"),
    (ResponseCode::FormErr, "FORMERR"),
    (ResponseCode::NotImp, "NOTIMP"),
    (ResponseCode::BADVERS, "BADVERS"),
    (ResponseCode::YXDomain, "other"),
];
/// The values of the `plugin` label that every zone has. Its block's other plugins come after them.
pub(super) const PLUGINS: [&str; 7] = [
    "bcsscheduler",
    "kubernetes",
    "file",
    "forward",
    "",
    "bcscustom",
    "hosts",
];
pub(super) const CACHE_TYPES: [&str; 2] = ["success", "denial"];
const FAMILIES: [&str; 2] = ["1", "2"];
const STATUSES: [&str; 2] = ["success", "failure"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// Whom an answer is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Responder {
    /// This cluster's BCS zone, a short name or a BCS endpoint's address.
    Bcs,
    /// The cluster domain, or an address in a Service or its slices.
    Kubernetes,
    /// Another cluster under the BCS zone.
    OtherCluster,
    Custom,
    Hosts,
    ZoneFile,
    Upstream,
    Nobody,
    /// Whichever plugin gave the answer. The driver replaces this with [`Self::Plugin`].
    Unnamed,
    /// The plugin at this place in the server block, under its own name.
    Plugin(u8),
}

impl Responder {
    /// A number that no other responder has.
    pub fn code(self) -> [u8; 2] {
        match self {
            Self::Plugin(place) => [u8::MAX, place],
            other => [other.label() as u8, u8::from(other == Self::OtherCluster)],
        }
    }

    /// The place of its label among those of a zone's series.
    fn label(self) -> usize {
        match self {
            Self::Bcs | Self::OtherCluster => 0,
            Self::Kubernetes => 1,
            Self::ZoneFile => 2,
            Self::Upstream => 3,
            Self::Nobody | Self::Unnamed => 4,
            Self::Custom => 5,
            Self::Hosts => 6,
            Self::Plugin(place) => PLUGINS.len() + usize::from(place),
        }
    }
}

/// How the cache of outside names served a query. Of several names in one answer, the largest
/// counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CacheUse {
    Success,
    Denial,
    Miss,
    /// A miss that the upstreams failed, answered with an expired entry.
    Stale,
}

pub(super) fn rcode_index(rcode: ResponseCode) -> usize {
    let known = RCODES.iter().position(|(each, _)| *each == rcode);
    known.unwrap_or(RCODES.len() - 1)
}

pub fn rcode_name(rcode: ResponseCode) -> &'static str {
    RCODES[rcode_index(rcode)].1
}

pub fn server_label(scheme: Scheme, address: SocketAddr) -> String {
    let scheme = scheme.as_str();
    match address.ip().is_unspecified() {
        true => format!("{scheme}://:{}", address.port()),
        false => format!("{scheme}://{address}"),
    }
}

/// One query and how it ended.
#[derive(Debug, Clone, Copy)]
pub struct Exchange {
    pub client: SocketAddr,
    pub block: BlockId,
    pub qtype: RecordType,
    pub dnssec_ok: bool,
    pub request_len: usize,
    pub rcode: ResponseCode,
    pub responder: Responder,
    pub cache: Option<CacheUse>,
}

/// A counter of a plugin's own.
pub struct CounterFamily {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

pub struct DnsMetrics {
    registry: Registry,
    /// Plugins' counters, by name. They outlast reloads.
    families: Mutex<BTreeMap<&'static str, IntCounterVec>>,
    shards: Shards,
    requests: IntCounterVec,
    responses: IntCounterVec,
    do_requests: IntCounterVec,
    duration: HistogramVec,
    request_size: HistogramVec,
    response_size: HistogramVec,
    bcs_requests: IntCounterVec,
    bcs_out_proxy: IntCounterVec,
    bcs_latency: HistogramVec,
    custom_requests: IntCounterVec,
    custom_latency: HistogramVec,
    cache_requests: IntCounterVec,
    cache_hits: IntCounterVec,
    cache_misses: IntCounterVec,
    cache_stale: IntCounterVec,
    replayed: IntCounter,
    encoded: IntCounter,
    /// Packets that are too short to answer, or are themselves replies.
    pub dropped_not_a_query: IntCounter,
    pub dropped_overload: IntCounter,
    /// Datagrams that the kernel dropped, nearly always because the receive buffer was full.
    pub dropped_by_kernel: IntCounter,
    pub dropped_unsent: IntCounter,
    pub dropped_by_plugin: IntCounter,
    pub panics: IntCounter,
    pub connections_shed: IntCounter,
    pub unlogged: IntCounter,
    /// No series has a label for each client or name. This has the heaviest of them instead.
    pub top: Top,
}

impl DnsMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let series = RefCell::default();
        let new = Registrar::Later(&series);
        let labels = |more: &[&'static str]| [&["server", "zone", "view"], more].concat();
        let cache = ["server", "zones", "view", "type"];
        let single = |name, help| new.add(IntCounter::new(name, help)?);
        let dropped = new.counter(
            "bcsdns_dns_dropped_total",
            "Packets that got no reply.",
            &["reason"],
        )?;
        let metrics = Self {
            registry: registry.clone(),
            families: Mutex::default(),
            top: Top::default(),
            shards: Shards::default(),
            requests: new.counter(
                "coredns_dns_requests_total",
                "Queries received.",
                &labels(&["proto", "family", "type"]),
            )?,
            responses: new.counter(
                "coredns_dns_responses_total",
                "Replies, by response code.",
                &labels(&["rcode", "plugin"]),
            )?,
            do_requests: new.counter(
                "coredns_dns_do_requests_total",
                "Queries with the DO bit set.",
                &labels(&[]),
            )?,
            duration: new.latency(
                "coredns_dns_request_duration_seconds",
                "Time from reading a query to having its reply.",
                &labels(&[]),
            )?,
            request_size: new.size(
                "coredns_dns_request_size_bytes",
                "Size of queries.",
                &labels(&["proto"]),
            )?,
            response_size: new.size(
                "coredns_dns_response_size_bytes",
                "Size of replies.",
                &labels(&["proto"]),
            )?,
            bcs_requests: new.counter(
                "coredns_bcsscheduler_request_count_total",
                "Queries for this cluster's names; success is NOERROR.",
                &["status"],
            )?,
            bcs_out_proxy: new.counter(
                "coredns_bcsscheduler_request_out_proxy_count_total",
                "Queries for other clusters' names; success is NOERROR.",
                &["status"],
            )?,
            bcs_latency: new.latency(
                "coredns_bcsscheduler_request_latency_seconds",
                "Time to answer a query for a cluster's name.",
                &["status"],
            )?,
            custom_requests: new.counter(
                "coredns_bcscustom_request_count_total",
                "Queries for custom domains; success is NOERROR.",
                &["status"],
            )?,
            custom_latency: new.latency(
                "coredns_bcscustom_request_latency_seconds",
                "Time to answer a query for a custom domain.",
                &["status"],
            )?,
            cache_requests: new.counter(
                "coredns_cache_requests_total",
                "Queries that needed an outside name.",
                &cache[..3],
            )?,
            cache_hits: new.counter(
                "coredns_cache_hits_total",
                "Those answered without asking an upstream.",
                &cache,
            )?,
            cache_misses: new.counter(
                "coredns_cache_misses_total",
                "Those that waited for an upstream.",
                &cache[..3],
            )?,
            cache_stale: new.counter(
                "coredns_cache_served_stale_total",
                "Misses answered with an expired reply.",
                &cache[..3],
            )?,
            connections_shed: single(
                "bcsdns_dns_connections_shed_total",
                "TCP connections closed to make room for new ones.",
            )?,
            unlogged: single(
                "bcsdns_query_log_dropped_total",
                "Queries left out of the query log because it could not keep up or be written.",
            )?,
            replayed: single(
                "bcsdns_dns_fast_path_total",
                "UDP queries answered by the front end, without the handler.",
            )?,
            encoded: single(
                "bcsdns_dns_replies_encoded_total",
                "Those for which it had no encoded reply yet, or an outdated one.",
            )?,
            dropped_not_a_query: dropped.with_label_values(&["not_a_query"]),
            dropped_overload: dropped.with_label_values(&["overload"]),
            dropped_by_kernel: dropped.with_label_values(&["receive_buffer"]),
            dropped_unsent: dropped.with_label_values(&["send_failed"]),
            dropped_by_plugin: dropped.with_label_values(&["plugin"]),
            panics: single("coredns_panics_total", "Queries that caused a panic.")?,
        };
        let (shards, series) = (metrics.shards.clone(), series.into_inner());
        registry.register(Box::new(Scraped { shards, series }))?;
        Ok(metrics)
    }

    /// Registers a plugin's counter, unless an earlier block or configuration has.
    pub fn family(&self, family: &CounterFamily) -> prometheus::Result<IntCounterVec> {
        let mut families = self.families.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = families.get(family.name) {
            return Ok(known.clone());
        }
        let new =
            Registrar::Now(&self.registry).counter(family.name, family.help, family.labels)?;
        families.insert(family.name, new.clone());
        Ok(new)
    }

    /// The same series, for one thread to count in.
    pub fn shard(&self, series: &SharedSeries) -> Arc<Shard> {
        self.shards.add(series.local())
    }

    /// The series of one zone of one listener, whose block has `plugins`.
    pub fn series(
        &self,
        [server, zone, view]: [&str; 3],
        plugins: &[&str],
        transport: Transport,
    ) -> SharedSeries {
        let labels = |more: &[&str]| -> Vec<String> {
            let all = [server, zone, view].into_iter();
            all.chain(more.iter().copied()).map(Into::into).collect()
        };
        let proto = match transport {
            Transport::Udp => "udp",
            Transport::Tcp => "tcp",
        };
        let types = TYPES.iter().map(|&each| each.into()).chain(["other"]);
        let requests = types.flat_map(|qtype| FAMILIES.map(|family| [proto, family, qtype]));
        let responses = PLUGINS.iter().chain(plugins);
        let responses = responses.flat_map(|&plugin| RCODES.map(|(_, rcode)| [rcode, plugin]));
        Series {
            requests: requests
                .map(|more| self.requests.with_label_values(&labels(&more)))
                .collect(),
            responses: responses
                .map(|more| self.responses.with_label_values(&labels(&more)))
                .collect(),
            replayed: self.replayed.clone(),
            encoded: self.encoded.clone(),
            do_requests: self.do_requests.with_label_values(&labels(&[])),
            bcs_requests: STATUSES.map(|status| self.bcs_requests.with_label_values(&[status])),
            bcs_out_proxy: STATUSES.map(|status| self.bcs_out_proxy.with_label_values(&[status])),
            bcs_latency: STATUSES.map(|status| self.bcs_latency.with_label_values(&[status])),
            custom_requests: STATUSES
                .map(|status| self.custom_requests.with_label_values(&[status])),
            custom_latency: STATUSES.map(|status| self.custom_latency.with_label_values(&[status])),
            cache_hits: CACHE_TYPES.map(|kind| self.cache_hits.with_label_values(&labels(&[kind]))),
            cache_requests: self.cache_requests.with_label_values(&labels(&[])),
            cache_misses: self.cache_misses.with_label_values(&labels(&[])),
            cache_stale: self.cache_stale.with_label_values(&labels(&[])),
            duration: self.duration.with_label_values(&labels(&[])),
            request_size: self.request_size.with_label_values(&labels(&[proto])),
            response_size: self.response_size.with_label_values(&labels(&[proto])),
        }
    }
}
