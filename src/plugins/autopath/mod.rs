//! `autopath`: walks a client's search list for it, so that its first question is its last.
//!
//! Whenever the outcome is in doubt the client gets the plain denial, and walks on by itself.

mod from_file;
mod search_list;

use std::sync::Arc;
use std::time::Duration;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{RData, Record, RecordType};

pub use search_list::SearchList;

use super::{Registration, Setup};
use crate::config::corefile::{Directive, Line, Parser, zones};
use crate::config::watched::INTERVAL;
use crate::config::{ConfigError, Diagnostic};
use crate::metrics::Responder;
use crate::model::{Cluster, Name, NameRef, Platform, ServiceKeyRef, Zones};
use crate::query::{Answer, Plugin, Query, SearchDoubt, Step, proto_name};
use from_file::FromFile;

pub const PLUGIN: Registration =
    Registration::new(Directive::new(&["autopath"], read).repeating(), build);

#[derive(Clone)]
struct Settings {
    zones: Zones,
    /// Those of its file. It is `None` for `@kubernetes`.
    domains: Option<Vec<Name>>,
}

struct Autopath {
    zones: Zones,
    cluster_domain: Name,
    searches: Arc<SearchList>,
    /// The TTL of the CNAME record, where the denial that it replaces has none.
    ttl: u32,
}

/// A name that is some other name under the first domain of a pod's search list.
struct FirstTry<'a> {
    namespace: &'a [u8],
    /// How many labels the other name has.
    stem: usize,
}

/// The name that a client's list leads to, and its answer.
type Found = (Name, Answer<'static>);

/// Why the client is left to search by itself.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Client(#[from] SearchDoubt),
    #[error("the name is that of a service that exists, or is below it")]
    WholeName,
    #[error("a name on the way exists without an address")]
    NoAddress,
    #[error("a name on the way cannot be looked up")]
    Failure,
    #[error("no domain of the list has the name")]
    Absent,
    #[error("the node's search domains cannot be read")]
    UnknownList,
}

/// Of several lines, the last counts.
fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let Some((source, names)) = line.args.split_last() else {
        let usage = "a value is missing; expected: autopath [ZONE...] @kubernetes|FILE";
        return Err(line.name.says(usage));
    };
    let domains = match source.text.strip_prefix('@') {
        Some("kubernetes") => None,
        Some(_) => return Err(source.says("expected @kubernetes, or a file in resolv.conf form")),
        None => {
            let path = parser.path(source);
            parser.files.watched.add_file(&path, INTERVAL);
            // The file may be the node's, and clients can search by themselves.
            let found = search_list::searches(&path);
            match &found {
                Ok(domains) if !domains.is_empty() => {}
                Ok(_) => parser.warn(
                    source,
                    "it has no search line, so clients search by themselves",
                ),
                Err(cause) => parser.warn(
                    source,
                    format_args!("{cause}; until it is mended, clients search by themselves"),
                ),
            }
            Some(found.unwrap_or_default())
        }
    };
    parser.config.pods.are_wanted |= domains.is_none();
    let zones = zones(names, &parser.zones)?;
    parser.block.settings.insert(Settings { zones, domains });
    line.no_options()
}

/// The search list after the cluster's domains is this machine's, as in CoreDNS.
fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    let (pods, names) = (&setup.config.pods, &setup.config.names);
    let zones = match setup.settings::<Settings>() {
        _ if pods.autopath && setup.serves(Platform::Kubernetes) => Zones::all(),
        Some(Settings {
            zones,
            domains: Some(domains),
        }) => {
            setup.add(FromFile {
                zones: zones.clone(),
                domains: domains.clone(),
                ttl: names.ttl(Platform::Kubernetes),
            });
            return Ok(());
        }
        Some(settings) => settings.zones.clone(),
        None => return Ok(()),
    };
    let path = pods.resolv_conf();
    let cluster_domain = names.cluster_domain();
    let new = || SearchList::new(path, cluster_domain.clone());
    let searches = Arc::clone(setup.shared.search_list.get_or_insert_with(new));
    setup.add(Autopath {
        searches,
        ttl: names.ttl(Platform::Kubernetes),
        zones,
        cluster_domain,
    });
    Ok(())
}

impl Plugin for Autopath {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        if is_first_denial(query, answer)
            && let Some(first) = self.first_try(query.name)
        {
            let outcome = self.search(query, &first);
            redirect(query, answer, outcome, Responder::Kubernetes, self.ttl);
        }
    }
}

fn is_first_denial(query: &Query<'_>, answer: &Answer<'_>) -> bool {
    query.is_original && answer.rcode == ResponseCode::NXDomain && answer.records.is_empty()
}

/// Replaces a denial by a CNAME record to the name that the search found, and its answer.
fn redirect(
    query: &Query<'_>,
    answer: &mut Answer<'_>,
    outcome: Result<Found, Stop>,
    responder: Responder,
    usual_ttl: u32,
) {
    let trace =
        |reason: std::fmt::Arguments<'_>| query.trace(|| Step::new("autopath", reason.to_string()));
    match outcome {
        Ok((target, found)) => {
            trace(format_args!("The client's search list goes on to {target}"));
            let ttl = answer.denial.map_or(usual_ttl, |each| each.record().ttl);
            let data = RData::CNAME(CNAME(proto_name(target.as_ref())));
            *answer = Answer {
                responder,
                rotates: found.rotates,
                ..Answer::new([Record::from_rdata(query.name(), ttl, data)])
            }
            .continued_by(found);
        }
        Err(Stop::Client(SearchDoubt::NoClient)) => {}
        Err(why) => trace(format_args!("The client is left to search, as {why}.")),
    }
}

impl Autopath {
    fn first_try<'a>(&self, name: NameRef<'a>) -> Option<FirstTry<'a>> {
        let stem = name
            .depth_in(self.cluster_domain.as_ref())?
            .checked_sub(2)?;
        let mut rest = name.labels().skip(stem);
        let (namespace, svc) = rest.next().zip(rest.next())?;
        // A wildcard is costly, and would be looked up once for each domain.
        let is_plain = stem > 0 && svc == b"svc" && name.labels().all(|label| label != b"*");
        (is_plain && self.zones.cover(name)).then_some(FirstTry { namespace, stem })
    }

    fn search(&self, query: &Query<'_>, first: &FirstTry<'_>) -> Result<Found, Stop> {
        if query.client().search_namespace()?.as_bytes() != first.namespace {
            return Err(SearchDoubt::OtherList.into());
        }
        // A whole name looks the same as a first try, and must not lead elsewhere while its service is down.
        let has_service = |platform| {
            let key = ServiceKeyRef {
                cluster: &Cluster::Local,
                platform,
                namespace: first.namespace,
                name: query
                    .name
                    .labels()
                    .take(first.stem)
                    .last()
                    .unwrap_or_default(),
            };
            query.store().service(key).is_some()
        };
        if Platform::ALL.into_iter().any(has_service) {
            return Err(Stop::WholeName);
        }
        let own = query.name.ancestors().skip(first.stem + 1).take(2);
        // Without the node's domains, nothing is known to come next after the cluster's.
        let nodes = self.searches.domains();
        if nodes.is_none() {
            // No stamp tells of the moment at which they are read.
            query.cache_for(Duration::from_secs(1));
        }
        let rest = nodes.map(|all| all.iter().map(Name::as_ref).chain([NameRef::ROOT]));
        match walk(query, first.stem, own.chain(rest.into_iter().flatten())) {
            Err(Stop::Absent) if nodes.is_none() => Err(Stop::UnknownList),
            outcome => outcome,
        }
    }
}

/// Looks for the first `stem` labels of the name under each of `domains`.
fn walk<'d>(
    query: &Query<'_>,
    stem: usize,
    domains: impl Iterator<Item = NameRef<'d>>,
) -> Result<Found, Stop> {
    let mut in_doubt = false;
    for domain in domains {
        let Ok(target) = Name::from_labels(query.name.labels().take(stem).chain(domain.labels()))
        else {
            continue;
        };
        let found = query.look_up(target.as_ref(), query.qtype).into_owned();
        match found.rcode {
            ResponseCode::NXDomain => {}
            ResponseCode::NoError if in_doubt => break,
            ResponseCode::NoError
                if domain == NameRef::ROOT || ends_search(query, target.as_ref(), &found) =>
            {
                return Ok((target, found));
            }
            ResponseCode::NoError => return Err(Stop::NoAddress),
            // It may only be uncached. Going on has the later names fetched together with it.
            _ => in_doubt = true,
        }
    }
    Err(if in_doubt {
        Stop::Failure
    } else {
        Stop::Absent
    })
}

/// glibc goes past a name that has no address of either family.
fn ends_search(query: &Query<'_>, name: NameRef<'_>, found: &Answer<'_>) -> bool {
    let has = |answer: &Answer<'_>, qtype| {
        answer
            .records
            .iter()
            .any(|each| each.record_type() == qtype)
    };
    let other = match query.qtype {
        RecordType::A => RecordType::AAAA,
        RecordType::AAAA => RecordType::A,
        same => return has(found, same),
    };
    has(found, query.qtype) || has(&query.look_up(name, other), other)
}

#[cfg(test)]
mod tests {
    use hickory_server::proto::op::Message;

    use crate::testing::answers::{config_with, mixed, rig_with};
    use crate::testing::paths::Paths;
    use crate::testing::plugin::pod;
    use crate::testing::random::query;

    #[test]
    fn a_pod_gets_the_end_of_its_search_list_and_no_other_client_gets_that_reply() {
        let resolv_conf = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&resolv_conf, "search absent.example.test example.test").unwrap();
        let mut rig = rig_with(config_with(|config| {
            config.pods.autopath = true;
            config.pods.autopath_resolv_conf = Some(resolv_conf.path().into());
        }));
        rig.apply(pod("x", "a", "10.9.0.1", "web"));
        rig.apply(pod("y", "b", "10.9.0.2", "web"));
        let mut paths = Paths::new(rig, 1 << 20);
        let found = ["mail.example.test.", "192.0.2.25"];
        for (client, expected) in [
            ("10.9.0.1", &found[..]),
            ("10.9.0.2", &[]),
            ("10.9.0.3", &[]),
        ]
        .repeat(4)
        {
            paths.client.set_ip(client.parse().unwrap());
            let reply = paths.fast(&query("mail.x.svc.cluster.local", 1)).unwrap();
            let answers = Message::from_vec(&reply).unwrap().answers;
            assert_eq!(
                Vec::from_iter(answers.iter().map(|each| each.data.to_string())),
                expected
            );
        }
    }

    #[test]
    fn without_the_nodes_domains_only_the_clusters_are_walked() {
        let mut rig = mixed(config_with(|config| {
            config.pods.autopath = true;
            config.pods.autopath_resolv_conf = Some("absent/resolv.conf".into());
        }));
        rig.apply(pod("x", "a", "10.9.0.1", "web"));
        let mut paths = Paths::new(rig, 1 << 20);
        paths.client.set_ip([10, 9, 0, 1].into());
        for (stem, expected) in [("web.shop", 2), ("mail.example.test", 0)] {
            let reply = paths.fast(&query(&format!("{stem}.x.svc.cluster.local"), 1));
            let answers = Message::from_vec(&reply.unwrap()).unwrap().answers;
            assert_eq!(answers.len(), expected, "{stem}");
        }
    }
}
