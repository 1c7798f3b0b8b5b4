//! Who a client is, by the index of pods.

use std::net::IpAddr;

use itertools::Itertools;

use super::view::View;
use super::{PodRef, Snapshot, Viewer};
use crate::model::{PodView, Timestamp};

/// Among more starting pods than this, one is taken to be favoured by some rule.
const MAX_STARTING: usize = 128;

impl Snapshot<'_> {
    /// The pod that a client is, unless that is in doubt: its address is a node's, or two pods have it.
    pub fn pod_of(&self, client: IpAddr) -> Option<&PodRef> {
        let only = self.view.pods.holders(client.to_canonical()).exactly_one();
        only.ok().filter(|pod| !pod.view().host_network)
    }

    /// Whose rules hold for a client. `is_trusted` is asked only if no pod has the address as its own.
    pub fn viewer(&self, client: IpAddr, is_trusted: impl FnOnce() -> bool) -> Viewer<'_> {
        let pods = self.view.pods.holders(client).map(PodRef::view);
        let mut namespaces = pods.filter(|pod| !pod.host_network).map(PodView::namespace);
        match namespaces.next() {
            Some(first) if namespaces.all(|other| other == first) => Viewer::Pod(first),
            None if is_trusted() => Viewer::Trusted,
            _ => Viewer::Unknown,
        }
    }

    /// Whether the index may be about to say which pod has an unknown client's address: two pods
    /// have it now, or it is no node's and a pod that would get more has yet to report its own.
    pub fn may_soon_know(&self, client: IpAddr) -> bool {
        let View { pods, rules, .. } = &**self.view;
        let matters = |(count, pod): (_, &PodRef)| {
            count == MAX_STARTING || rules.favour(pod.view().namespace())
        };
        match pods.holders(client).next() {
            Some(pod) => !pod.view().host_network,
            None => pods.starting().enumerate().any(matters),
        }
    }

    /// The pod that had an address at `time`, or else the one that has it now, as a pod's first
    /// queries come before the index has it.
    pub fn pod_at(&self, address: IpAddr, time: Timestamp) -> Option<&PodRef> {
        let tenancies = self.view.pods.tenancies(address);
        let then = tenancies
            .filter(|(_, each)| each.covers(time))
            .max_by_key(|(_, each)| each.since);
        (then.map(|(pod, _)| pod)).or_else(|| self.view.pods.holders(address).next())
    }

    /// Whether some pod gave up this address after `time`.
    pub fn changed_hands_after(&self, address: IpAddr, time: Timestamp) -> bool {
        let mut tenancies = self.view.pods.tenancies(address.to_canonical());
        tenancies.any(|(_, each)| each.until.is_some_and(|until| until > time))
    }
}
