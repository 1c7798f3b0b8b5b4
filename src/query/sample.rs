//! Gives [`Top`](crate::top::Top) its samples of queries, each with how it ended.

use std::net::IpAddr;
use std::time::Instant;

use hickory_server::proto::op::ResponseCode;

use super::Pipeline;
use crate::model::{Cluster, Name, NameRef, Platform, ServiceKeyRef};
use crate::top::{Ending, Weight};
use crate::wire;

impl Pipeline {
    /// Counts a query for `top`. `rcode` is `None` if it gets no reply.
    pub fn sample(&self, query: (IpAddr, &[u8]), rcode: Option<ResponseCode>, now: Instant) {
        self.sample_with(self.metrics.top.weight(now), query, rcode, now);
    }

    /// The same for one of a batch of queries, which share a weight.
    #[inline]
    pub fn sample_with(
        &self,
        weight: Weight,
        query: (IpAddr, &[u8]),
        rcode: Option<ResponseCode>,
        now: Instant,
    ) {
        if weight.is_drawn() {
            self.record_sample(weight, query, rcode, now);
        }
    }

    /// Counts a query that was drawn with `weight`.
    #[inline(never)]
    pub fn record_sample(
        &self,
        weight: Weight,
        (client, packet): (IpAddr, &[u8]),
        rcode: Option<ResponseCode>,
        now: Instant,
    ) {
        let name = wire::question_name(packet).and_then(|wire| Name::from_wire(wire).ok());
        let name = name.as_ref().map(Name::as_ref);
        let ending = match rcode {
            Some(ResponseCode::NoError) => Ending::Answered,
            Some(ResponseCode::NXDomain) if name.is_some_and(|it| self.is_search_try(it)) => {
                Ending::SearchMiss
            }
            Some(ResponseCode::NXDomain) => Ending::Denied,
            _ => Ending::Failed,
        };
        (self.metrics.top).record((client.to_canonical(), name), ending, weight, now);
    }

    /// Whether a name that was denied looks like another name with a search domain behind it. A
    /// missing service of a real namespace does not, and nor does a missing endpoint of a real service.
    fn is_search_try(&self, name: NameRef<'_>) -> bool {
        let Some(depth) = name.depth_in(self.clients.cluster_domain.as_ref()) else {
            return self.clients.stem_of(name).is_some();
        };
        let snapshot = self.store.snapshot();
        let (store, cluster) = (snapshot.reader(), &Cluster::Local);
        let mut platforms = Platform::ALL.into_iter();
        match Vec::from_iter(name.labels().take(depth))[..] {
            [_, namespace, b"svc" | b"pod"] => {
                let has_services = |platform| {
                    store
                        .services_in_namespace(cluster, platform, namespace)
                        .next()
                        .is_some()
                };
                !store.has_namespace(cluster, namespace) && !platforms.any(has_services)
            }
            [_, .., name, namespace, b"svc"] => {
                let key = |platform| ServiceKeyRef {
                    cluster,
                    platform,
                    namespace,
                    name,
                };
                platforms.all(|platform| store.service(key(platform)).is_none())
            }
            _ => true,
        }
    }
}
