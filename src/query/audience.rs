//! Sorts clients into audiences that get the same replies, for a cache that cannot look a client up.

use std::hash::Hash;

use hickory_server::proto::op::ResponseCode;

use super::client::{Facet, Spelling};
use super::isolation::Conditions;
use super::{ClientInfo, Dependencies, Facets, Pipeline, SearchDoubt};
use crate::store::{Snapshot, Viewer};

/// How widely a reply can be shared. A client is in one audience of each reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reach {
    /// The clients of one [kind](ClientInfo::kind).
    Network,
    /// Those of them that are in one namespace.
    Namespace,
    Client,
}

impl Reach {
    pub const ALL: [Self; 3] = [Self::Network, Self::Namespace, Self::Client];

    /// What the clients of one audience are alike in. All of them use UDP.
    fn facets(self) -> Facets {
        use Facet::{Address, Namespace, Pod, Protocol, Search};
        Facets::of(match self {
            Self::Network => &[Protocol],
            Self::Namespace => &[Protocol, Namespace, Search],
            Self::Client => &[Protocol, Namespace, Search, Pod, Address],
        })
    }

    /// The widest for a reply. It is `None` if the reply depends on the query's OPT record.
    pub fn of(pipeline: &Pipeline, rcode: ResponseCode, on: &Dependencies) -> Option<Self> {
        // A denial has no conditions, though an unknown client gets another.
        let is_for_any_viewer = !pipeline.clients.has_isolation()
            || (matches!(on.conditions, Conditions::None) && rcode == ResponseCode::NoError);
        let suffices = |reach: &Self| {
            reach.facets().union(on.client) == reach.facets()
                && (is_for_any_viewer || *reach != Self::Network)
        };
        Self::ALL.into_iter().find(suffices)
    }
}

impl ClientInfo<'_> {
    /// Describes the client's audience of this reach, which holds until a pod at its address
    /// changes. It is `None` if each such query must come to a socket.
    ///
    /// Unless the address `is_proven` to be the sender's own, it earns the client nothing.
    pub fn audience(
        &self,
        (reach, is_proven): (Reach, bool),
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
    ) -> Option<Vec<u8>> {
        let (policy, viewer) = (&pipeline.clients, self.viewer(pipeline, snapshot));
        let has_networks = || pipeline.blocks().any(|it| !it.options.networks.is_empty());
        let is_admitted = match reach {
            _ if policy.has_rate_limit() && !(is_proven && viewer == Viewer::Trusted) => false,
            Reach::Network => is_proven || !has_networks(),
            // That doubt ends with time, and not with a change.
            _ => {
                let search = self.search_namespace(pipeline, snapshot);
                is_proven && search != Err(SearchDoubt::AddressReused)
            }
        };
        is_admitted.then(|| {
            let mut bytes = Vec::new();
            (reach, self.kind(), self.address.is_ipv6()).hash(&mut Spelling(&mut bytes));
            self.describe(reach.facets(), pipeline, snapshot, &mut bytes);
            if reach != Reach::Network {
                viewer.hash(&mut Spelling(&mut bytes));
            }
            bytes
        })
    }
}
