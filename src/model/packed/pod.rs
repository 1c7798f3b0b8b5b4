//! Pods in their packed form.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::bytes::{
    Cursor, List, Unpack, flags, put_bytes, put_list, put_number, put_octets, put_optional, text,
};
use crate::model::{Labels, ObjectId, Phase, Pod, Tenancy, Timestamp};

/// What the replicas of one controller have in common, and keep once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    owner: Arc<str>,
    labels: Labels,
    values: Labels,
}

/// A packed [`Pod`], with the same fields.
#[derive(Debug, Clone, Copy)]
pub struct PodView<'a> {
    id: &'a [u8],
    node: &'a [u8],
    pub phase: Phase,
    template: &'a Template,
    pub host_network: bool,
    pub searches_as_usual: bool,
    pub tenancies: List<'a, Tenancy>,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
}

/// One of which nothing is known.
impl Default for PodView<'_> {
    fn default() -> Self {
        static NONE: LazyLock<Template> = LazyLock::new(Template::default);
        Self {
            id: &[],
            node: &[],
            phase: Phase::default(),
            template: &NONE,
            host_network: false,
            searches_as_usual: false,
            tenancies: List::default(),
            created: Timestamp(0),
            deleted: None,
        }
    }
}

/// In the order of their numbers in the packed form.
const PHASES: [Phase; 5] = [
    Phase::Pending,
    Phase::Running,
    Phase::Succeeded,
    Phase::Failed,
    Phase::Unknown,
];

fn put_tenancy(out: &mut Vec<u8>, tenancy: &Tenancy) {
    out.push(flags([tenancy.address.is_ipv6(), tenancy.until.is_some()]));
    put_octets(out, tenancy.address);
    put_number(out, tenancy.since.0);
    put_number(out, tenancy.until.map_or(0, |until| until.0));
    put_number(out, tenancy.unseen.into());
}

impl Unpack<'_> for Tenancy {
    fn unpack(from: &mut Cursor<'_>) -> Option<Self> {
        let [is_ipv6, has_ended] = from.flags()?;
        Some(Self {
            address: from.octets(is_ipv6)?,
            since: Timestamp(from.number()?),
            until: has_ended.then_some(Timestamp(from.number()?)),
            unseen: from.number()?.try_into().ok()?,
        })
    }
}

pub(super) fn put_pod(out: &mut Vec<u8>, pod: &Pod, id: &str) -> Template {
    let is_deleted = pod.deleted.is_some();
    out.push(flags([pod.host_network, pod.searches_as_usual, is_deleted]));
    let own_id = Some(pod.id.as_str()).filter(|own| *own != id);
    put_optional(out, own_id.map(str::as_bytes));
    put_bytes(out, pod.node.as_bytes());
    out.push(pod.phase as u8);
    put_list(out, &pod.tenancies, put_tenancy);
    put_number(out, pod.created.0);
    put_number(out, pod.deleted.map_or(0, |deleted| deleted.0));
    Template {
        owner: Arc::clone(&pod.owner),
        labels: pod.labels.clone(),
        values: pod.values.clone(),
    }
}

impl<'a> PodView<'a> {
    pub(super) fn unpack(
        from: &mut Cursor<'a>,
        id: &'a [u8],
        template: &'a Template,
    ) -> Option<Self> {
        let [host_network, searches_as_usual, is_deleted] = from.flags()?;
        Some(Self {
            template,
            host_network,
            searches_as_usual,
            id: from.optional()?.unwrap_or(id),
            node: from.bytes()?,
            phase: *PHASES.get(usize::from(from.byte()?))?,
            tenancies: from.list()?,
            created: Timestamp(from.number()?),
            deleted: is_deleted.then_some(Timestamp(from.number()?)),
        })
    }

    pub fn id(self) -> &'a str {
        text(self.id)
    }

    fn part(self, at: usize) -> &'a str {
        let part = self.id.split(|&byte| byte == b'/').nth(at);
        text(part.unwrap_or_default())
    }

    pub fn namespace(self) -> &'a str {
        self.part(0)
    }

    pub fn name(self) -> &'a str {
        self.part(1)
    }

    pub fn uid(self) -> &'a str {
        self.part(2)
    }

    pub fn node(self) -> &'a str {
        text(self.node)
    }

    pub fn owner(self) -> &'a str {
        &self.template.owner
    }

    pub fn labels(self) -> &'a Labels {
        &self.template.labels
    }

    pub fn values(self) -> &'a Labels {
        &self.template.values
    }

    /// Those that it has now.
    pub fn addresses(self) -> impl Iterator<Item = IpAddr> {
        let open = self.tenancies.iter().filter(|each| each.until.is_none());
        open.map(|each| each.address)
    }

    pub fn holds(self, address: IpAddr) -> bool {
        self.addresses().any(|each| each == address)
    }

    /// Whether a node is setting it up. It may then have an address that it has not reported yet.
    pub fn is_starting(self) -> bool {
        let is_placed = self.phase == Phase::Pending && !self.node.is_empty();
        is_placed && self.deleted.is_none() && !self.host_network && self.tenancies.is_empty()
    }

    pub(super) fn to_pod(self) -> Pod {
        let Template {
            owner,
            labels,
            values,
        } = self.template.clone();
        Pod {
            id: ObjectId::new(self.id()),
            node: self.node().into(),
            phase: self.phase,
            owner,
            labels,
            values,
            host_network: self.host_network,
            searches_as_usual: self.searches_as_usual,
            tenancies: self.tenancies.iter().collect(),
            created: self.created,
            deleted: self.deleted,
        }
    }
}
