//! `forward`, and its older form `proxy`: which upstreams a name goes to. It is the last plugin of
//! every block, so it also decides what a name gets that no upstream takes.

mod destinations;
mod next;
mod syntax;

use std::collections::BTreeMap;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

pub(super) use destinations::upstreams;
use next::Next;

use super::{Registration, Setup, cache, dnstap, kubernetes};
use crate::config::corefile::Directive;
use crate::config::{ConfigError, ServerBlock};
use crate::forward::{Destination, RouteOptions, Target};
use crate::metrics::Responder;
use crate::model::{Name, Platform, RouteId, Zones};
use crate::query::{Answer, Catalog, Cause, Origin, Outcome, Plugin, Query, Step};

pub const PLUGIN: Registration = Registration::new(
    Directive::new(&["forward", "proxy"], syntax::read).repeating(),
    build,
);

/// What a block's directives say about outside names.
#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    pub rules: Vec<Rule>,
    /// The `upstream` options of BCS's directives, which come before any `forward`, each with the
    /// place of its directive in the block.
    pub bcs_upstreams: Vec<(usize, Rule)>,
    /// One of those directives has no `fallthrough`, so no client's name gets to `forward`.
    pub is_dead_end: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Rule {
    /// It may be wider than the block, which matters to a rewritten name. The route's domain is not.
    pub from: Name,
    pub route: RouteOptions,
    pub except: Zones,
    pub next: Next,
    /// Otherwise it is only for the names that our records point at.
    pub for_clients: bool,
}

impl Rule {
    pub fn new(domain: Name, upstreams: Vec<Destination>) -> Self {
        Self {
            from: domain.clone(),
            route: RouteOptions::new(domain, upstreams),
            except: Zones::default(),
            next: Next::default(),
            for_clients: true,
        }
    }

    fn takes(&self, query: &Query<'_>) -> bool {
        (self.for_clients || query.origin != Origin::Client)
            && query.name.is_in(&self.from)
            && !self.except.cover(query.name)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("--upstream: {0} is the cluster's own, and is never forwarded")]
struct OwnDomain(Name);

struct Forward {
    /// The first that takes a name gets it, and may hand it to the next.
    rules: Vec<(Rule, RouteId)>,
    /// What a client gets for a name that none takes.
    unanswered: ResponseCode,
    /// A later plugin answers such a name instead.
    passes_on: bool,
}

/// The rules of a block's directives, for the names that can reach that block.
pub(super) fn declared_rules(block: &ServerBlock) -> Vec<Rule> {
    let Settings {
        mut rules,
        mut bcs_upstreams,
        is_dead_end,
    } = block.settings.get().cloned().unwrap_or_default();
    rules
        .iter_mut()
        .for_each(|each| each.for_clients = !is_dead_end);
    bcs_upstreams.sort_by_key(|(place, _)| *place);
    // The names that records point at go to BCS's upstreams too, if nothing else takes them.
    let last_resort = bcs_upstreams.first().map(|(_, first)| Rule {
        for_clients: false,
        ..Rule::new(Name::root(), first.route.upstreams.clone())
    });
    let takes_all = |each: &Rule| each.from == Name::root() && each.except.0.is_empty();
    rules.extend(last_resort.filter(|_| !rules.iter().any(takes_all)));
    rules.splice(..0, bcs_upstreams.into_iter().map(|(_, rule)| rule));
    rules.retain_mut(|each| {
        if block.zone.as_ref().is_in(&each.from) {
            each.route.domain.clone_from(&block.zone);
        }
        each.route.domain.as_ref().is_in(&block.zone) || block.sees_other_zones
    });
    rules
}

/// Adds the upstreams of the flags, which replace a directive's for the same domain.
fn add_flagged(setup: &Setup<'_>, rules: &mut Vec<Rule>) -> Result<(), ConfigError> {
    let mut by_domain = BTreeMap::<&Name, Vec<Destination>>::new();
    for Target {
        domain,
        destination,
    } in &setup.config.forwarding.upstreams
    {
        by_domain
            .entry(domain)
            .or_default()
            .push(destination.clone());
    }
    by_domain.retain(|domain, _| Name::as_ref(domain).is_in(&setup.block.zone));
    for (domain, upstreams) in by_domain {
        let name = domain.as_ref();
        let is_bcs = setup.serves(Platform::Bcs) && name.is_in(&setup.shared.services.bcs.name);
        let kubernetes = kubernetes::settings(setup);
        if is_bcs || (kubernetes.zones.cover(name) && !kubernetes.fallthrough.cover(name)) {
            return Err(ConfigError::setup(OwnDomain(domain.clone())));
        }
        rules.retain(|each| each.route.domain != *domain);
        let wider = rules.iter().position(|each| name.is_in(&each.route.domain));
        rules.insert(
            wider.unwrap_or(rules.len()),
            Rule::new(domain.clone(), upstreams),
        );
    }
    Ok(())
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    let mut rules = declared_rules(setup.block);
    add_flagged(setup, &mut rules)?;
    let unanswered = match setup.settings::<Settings>() {
        Some(settings) if settings.is_dead_end => ResponseCode::NXDomain,
        _ if setup.block.has_handler => ResponseCode::ServFail,
        _ => ResponseCode::Refused,
    };
    let observers = dnstap::observers(setup)?;
    let (flags, cache) = (&setup.config.forwarding, cache::policy(setup));
    let with_route = |mut rule: Rule| {
        let route = &mut rule.route;
        route.max_concurrent = flags.max_concurrent.unwrap_or(route.max_concurrent);
        route.tls.authorities = flags.ca_file.clone().or(route.tls.authorities.take());
        route.timeouts.read = flags.read_timeout.or(route.timeouts.read);
        route.cache = cache.clone();
        route.observers = observers.clone();
        let id = setup.route(route.clone());
        (rule, id)
    };
    let rules = rules.into_iter().map(with_route).collect();
    let passes_on = setup.settings::<super::whoami::Whoami>().is_some();
    setup.add(Forward {
        rules,
        unanswered,
        passes_on,
    });
    Ok(())
}

impl Plugin for Forward {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    /// What upstreams have cannot be listed. These show whether they answer, and are the right ones.
    fn list<'a>(&'a self, _: &Query<'a>, catalog: &mut Catalog<'_>) {
        for (rule, _) in self.rules.iter().filter(|(rule, _)| rule.for_clients) {
            let domain = &rule.route.domain;
            catalog.add_absent(domain.as_ref());
            if *domain != Name::root() {
                catalog.add(domain.as_ref(), [RecordType::SOA]);
            }
        }
    }

    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let refusal =
            |cause| Answer::failure(Responder::Nobody, ResponseCode::Refused).because(cause);
        if query.origin == Origin::Upstream {
            let reason = "An upstream's CNAME record leads to it. Nothing here has it, so that reply stands.";
            query.trace(|| Step::new("outside", reason));
            return refusal(Cause::NOT_FORWARDED).into();
        }
        let is_clients = query.origin == Origin::Client;
        let mut takers = self.rules.iter().filter(|(rule, _)| rule.takes(query));
        let Some(mut taker) = takers.next() else {
            if self.passes_on && is_clients {
                return Outcome::Pass;
            }
            query.trace(|| {
                Step::new(
                    "no-upstream",
                    "It is in none of this server's zones, and no upstream takes it.",
                )
            });
            // For the target of a CNAME record, REFUSED leaves it to the client to follow.
            let rcode = if is_clients {
                self.unanswered
            } else {
                ResponseCode::Refused
            };
            let cause = (rcode != ResponseCode::NXDomain).then_some(Cause::NOT_FORWARDED);
            return Answer::failure(Responder::Nobody, rcode)
                .because(cause)
                .into();
        };
        if let Some(refused) = query.refuse_outside_name() {
            return refused.into();
        }
        if query.is_past() {
            let reason = "It went to the upstreams, whose replies are in no history.";
            query.trace(|| Step::new("forward", reason));
            return refusal(Cause::NO_HISTORY).into();
        }
        let (mut relayed, mut is_handed_on) = (query.ask_upstreams(taker.1), false);
        while relayed.as_ref().is_some_and(|it| taker.0.next.takes(it))
            && let Some(later) = takers.next()
        {
            (taker, relayed, is_handed_on) = (later, query.ask_upstreams(later.1), true);
        }
        query.trace(|| {
            let mut step = Step::new("forward", "Nothing here has it, so it is forwarded.");
            if is_handed_on {
                step.reason += " An earlier forward got a reply that its next option hands on.";
            }
            step.reason += if relayed.is_none() {
                " But --allow-forwarding lacks this client."
            } else {
                ""
            };
            step.route = Some(taker.1);
            step
        });
        Outcome::Answer(
            match relayed.map(|answer| query.follow_into_own_names(answer)) {
                None => refusal(Cause::MAY_NOT_FORWARD),
                Some(answer) if is_clients || answer.is_conclusive() => answer,
                Some(failure) => Answer::server_failure(Responder::Nobody).because(failure.cause),
            },
        )
    }
}

#[cfg(test)]
mod tests;
