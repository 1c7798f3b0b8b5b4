//! What isolation adds to a lookup, besides the store's [hiding of names](crate::store::Reader):
//! limits on outside names, care for pods that the index lacks, counters, the log and the trace.

mod conditions;
mod identities;
mod newcomers;
mod refusals;

use hickory_server::proto::op::ResponseCode;

pub use conditions::Conditions;
pub use identities::IdentityCache;
pub(super) use newcomers::Wait;

use super::{Answer, Cause, Context, Origin, Query, Step};
use crate::config::{Config, IsolationMode};
use crate::metrics::{DnsMetrics, Responder};
use crate::model::NameRef;
use crate::store::Viewer;
use conditions::OutsideName;
use newcomers::Newcomers;
use refusals::{Refusal, Refusals};

pub(super) struct Isolation {
    /// Otherwise it is an audit.
    pub enforces: bool,
    /// Without an API server, no client will ever be a pod.
    expects_pods: bool,
    newcomers: Newcomers,
    refusals: Refusals,
}

/// What one attempt at a lookup notes for isolation.
#[derive(Default)]
pub(super) struct Notes {
    /// The names that were given to upstreams, and that some client may not look up.
    outside: Vec<OutsideName>,
    /// The first outside name that this client may not look up.
    refused: Option<Refusal>,
    /// An unknown client would get another reply.
    needs_known_client: bool,
    /// The lookup is to be made again once the index has the client.
    pub wait: Option<Wait>,
}

impl Isolation {
    pub fn new(config: &Config, metrics: &DnsMetrics) -> Result<Self, crate::BoxError> {
        let enforces = config.clients.isolation() == IsolationMode::Enforce;
        Ok(Self {
            enforces,
            expects_pods: config.has_api_server(),
            newcomers: Newcomers::new(),
            refusals: Refusals::new(enforces, metrics)?,
        })
    }
}

impl Query<'_> {
    /// The answer in place of an upstream's, if the client may not look this name up.
    pub(crate) fn refuse_outside_name(&self) -> Option<Answer<'static>> {
        let (context, store) = (self.context, self.store());
        let (policy, viewer) = (&context.pipeline.clients, store.viewer()?);
        let enforces = policy.enforces_isolation();
        if enforces && !store.synced().services {
            // Namespaces are among those sources, so the rules are not known.
            context.expire_at(context.now);
            return (viewer != Viewer::Trusted).then(|| {
                self.trace(|| Step::unsynced("The rules of Namespaces have never synced."));
                Answer::server_failure(Responder::Nobody).because(Cause::NOT_SYNCED)
            });
        }
        if !store.rules().limit_any() {
            return None;
        }
        let (notes, name) = (&context.isolation, OutsideName::of(self));
        let Some(by) = name.forbidden_by(store.rules(), viewer) else {
            notes
                .borrow_mut()
                .get_or_insert_default()
                .outside
                .push(name);
            return None;
        };
        context.expire_at(context.now);
        // A try along a search list gets a denial. At REFUSED, resolvers stop before they come to
        // the name that was meant.
        let is_clients = self.origin == Origin::Client;
        let stem = policy.stem_of(self.name).filter(|_| is_clients);
        let is_try = stem.is_some() || (is_clients && self.is_in_a_zone());
        let is_innocent = match &stem {
            Some(stem) => (store.rules().forbidding(viewer, &[stem.as_ref()])).is_none(),
            None => is_try,
        };
        let refusal = Refusal::OutsideName(self.name.to_name(), by.clone());
        if enforces {
            self.trace(|| refusal.step(viewer, true));
        }
        if !is_innocent {
            (notes.borrow_mut().get_or_insert_default().refused).get_or_insert(refusal);
        }
        let rcode = match self.origin {
            _ if is_try => ResponseCode::NXDomain,
            Origin::Client => ResponseCode::Refused,
            // With REFUSED, the CNAME record that led here would be given, for the client to follow.
            _ => ResponseCode::ServFail,
        };
        enforces.then(|| Answer::failure(Responder::Nobody, rcode).because(Cause::OUTSIDE_NAME))
    }
}

impl Context<'_> {
    /// Completes the answer to a client's question.
    pub(super) fn isolate(
        &self,
        isolation: &Isolation,
        name: NameRef<'_>,
        answer: &mut Answer<'_>,
    ) {
        let Some(viewer) = self.store.viewer().filter(|_| !self.is_unfinished()) else {
            return;
        };
        let refused = (self.isolation.borrow_mut().as_mut()).and_then(|it| it.refused.take());
        if isolation.enforces && answer.rcode != ResponseCode::NoError {
            let led_outside = [Cause::OUTSIDE_NAME, Cause::NO_TARGET]
                .map(Some)
                .contains(&answer.cause);
            if refused.is_some() && led_outside && answer.rcode == ResponseCode::ServFail {
                (answer.rcode, answer.cause) = (ResponseCode::Refused, Some(Cause::OUTSIDE_NAME));
            }
            if viewer == Viewer::Unknown {
                self.deny_for_now(isolation, name, answer);
            } else if answer.generic_under(name).is_none() || self.cache_use().is_some() {
                // Any other denial goes through the plugins each time.
                (self.isolation.borrow_mut().get_or_insert_default()).needs_known_client = true;
            }
        }
        if self.is_unfinished() {
            return;
        }
        let withheld = self.store.with_seen(|seen| seen.withheld.clone()).flatten();
        for refusal in withheld.map(Refusal::Hidden).into_iter().chain(refused) {
            if self.trace.is_none() && !self.pipeline.is_past && !self.is_rehearsal {
                if self.audits_a_newcomer(isolation, viewer) {
                    return;
                }
                self.counts
                    .borrow_mut()
                    .push(isolation.refusals.counter(&refusal));
                isolation.refusals.log(self, name, refusal);
            } else if !isolation.enforces || matches!(refusal, Refusal::Hidden(_)) {
                self.trace_own(name, || refusal.step(viewer, isolation.enforces));
            }
        }
    }

    /// Whether this is an audit, and isolation would have held the query for the client's pod. What
    /// that pod gets is not known yet.
    fn audits_a_newcomer(&self, isolation: &Isolation, viewer: Viewer<'_>) -> bool {
        let wait = || (isolation.newcomers).wait_for(self.client.address, self.snapshot, self.now);
        !isolation.enforces && viewer == Viewer::Unknown && wait().is_some()
    }

    /// An unknown client may be a pod that is newer than the index, and entitled to more. All its
    /// denials are treated alike, whether or not anything was withheld, so they tell it nothing.
    fn deny_for_now(&self, isolation: &Isolation, name: NameRef<'_>, answer: &mut Answer<'_>) {
        answer.cap_ttls(0);
        self.expire_at(self.now);
        let rules = self.store.rules();
        if !rules.hide_any() && !rules.limit_any() {
            return;
        }
        if isolation.expects_pods && !self.store.synced().pods {
            let reason = "Pods have never synced, so the client may be one that gets more.";
            self.trace_own(name, || Step::unsynced(reason));
            *answer = Answer::server_failure(answer.responder).because(Cause::NOT_SYNCED);
        } else if self.may_wait
            && let Some(wait) =
                isolation
                    .newcomers
                    .wait_for(self.client.address, self.snapshot, self.now)
        {
            self.isolation.borrow_mut().get_or_insert_default().wait = Some(wait);
        }
    }
}

#[cfg(test)]
mod tests;
