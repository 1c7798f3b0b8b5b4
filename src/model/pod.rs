//! Pods, and which addresses they had when.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Labels, ObjectId, SourceId, Timestamp};

/// A pod whose sandbox keeps restarting gets a new address each time.
const MAX_TENANCIES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// `namespace/name/uid`, under which it is stored.
    pub id: ObjectId,
    pub node: SmolStr,
    pub phase: Phase,
    /// Its controller, as `Kind/name`; empty without one.
    pub owner: Arc<str>,
    pub labels: Labels,
    /// By the name of their index.
    pub values: Labels,
    /// Its addresses are its node's.
    pub host_network: bool,
    /// Its resolv.conf has the search list that the kubelet gives by default.
    pub searches_as_usual: bool,
    /// The oldest first.
    pub tenancies: Box<[Tenancy]>,
    pub created: Timestamp,
    /// When it was seen to be gone.
    pub deleted: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

/// A pod's time with one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    pub address: IpAddr,
    pub since: Timestamp,
    /// The end is `None` while the pod still has the address.
    pub until: Option<Timestamp>,
    /// For how many milliseconds before `until` nobody was looking.
    pub unseen: u32,
}

/// When a change happened, as far as its source's reader can tell.
#[derive(Debug, Clone, Copy)]
pub struct Interval {
    /// The last time that the source was seen without it. For a change that is seen as it happens,
    /// that is `by`.
    pub after: Option<Timestamp>,
    pub by: Timestamp,
}

impl Interval {
    fn milliseconds(self) -> u32 {
        let length = self
            .after
            .map(|after| self.by.since(after))
            .unwrap_or_default();
        length.as_millis().try_into().unwrap_or(u32::MAX)
    }
}

impl Tenancy {
    /// Whether it ended unseen, and `next` is known to have begun meanwhile.
    pub fn gave_way_to(&self, next: &Self) -> bool {
        self.until.is_some_and(|until| {
            Timestamp(until.0.saturating_sub(self.unseen.into())) < next.since
                && self.since < next.since
        })
    }

    pub fn covers(&self, time: Timestamp) -> bool {
        self.since <= time && self.until.is_none_or(|until| time < until)
    }
}

impl Pod {
    pub fn source() -> SourceId {
        SourceId::local("pods")
    }

    /// One of which nothing else is known.
    pub fn new(id: ObjectId) -> Self {
        Self {
            id,
            node: SmolStr::default(),
            phase: Phase::default(),
            owner: Arc::default(),
            labels: Labels::default(),
            values: Labels::default(),
            host_network: false,
            searches_as_usual: false,
            tenancies: Box::default(),
            created: Timestamp(0),
            deleted: None,
        }
    }

    fn holds(&self, address: IpAddr) -> bool {
        let mut all = self.tenancies.iter();
        all.any(|each| each.address == address && each.until.is_none())
    }

    /// Marked as deleted, at a time that [`Self::following`] fills in.
    pub fn gone(&self) -> Self {
        Self {
            deleted: Some(Timestamp(0)),
            ..self.clone()
        }
    }

    /// This, which is what the API server says now, with the past that `earlier` has. Saying the
    /// same again changes nothing.
    pub fn following(&self, earlier: Option<&Self>, seen: Interval) -> Self {
        let is_gone = self.deleted.is_some();
        let mut all = earlier.map_or(Vec::new(), |pod| pod.tenancies.to_vec());
        for each in all.iter_mut().filter(|each| each.until.is_none()) {
            if is_gone || !self.holds(each.address) {
                (each.until, each.unseen) = (Some(seen.by.max(each.since)), seen.milliseconds());
            }
        }
        for &new in &self.tenancies {
            let is_past = is_gone || new.until.is_some();
            if all
                .iter()
                .any(|each| each.address == new.address && (is_past || each.until.is_none()))
            {
                continue;
            }
            // A pod says only when it started, which may be long before it got this address.
            let since = seen
                .after
                .map_or(new.since, |after| after.max(new.since))
                .min(seen.by);
            all.push(match new.until {
                Some(_) => new,
                None => Tenancy {
                    since,
                    until: is_gone.then_some(seen.by),
                    ..new
                },
            });
        }
        Self {
            tenancies: all[all.len().saturating_sub(MAX_TENANCIES)..].into(),
            deleted: is_gone.then(|| earlier.and_then(|pod| pod.deleted).unwrap_or(seen.by)),
            ..self.clone()
        }
    }
}
