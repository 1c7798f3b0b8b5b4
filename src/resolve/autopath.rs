//! Walks a pod's search list for it, so that its first question is its last.
//!
//! Whenever the outcome is in doubt the client gets the plain denial, and walks on by itself.

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::{Answer, Lookup, Outside, Question, Resolver, Responder, proto_name};
use crate::model::{Cluster, Name, NameRef, Platform, ServiceKeyRef, Zones};
use crate::store::Reader;

#[derive(Debug, Clone)]
pub struct Autopath {
    pub zones: Zones,
    /// The node's domains, which the kubelet puts after the cluster's three.
    pub searches: Vec<Name>,
}

/// A name that is some other name under the first domain of a pod's search list.
pub struct FirstTry<'a> {
    pub namespace: &'a [u8],
    /// How many labels the other name has.
    stem: usize,
    autopath: &'a Autopath,
}

impl Resolver {
    /// Where a first try leads, or why it leads nowhere.
    pub fn search_target<'a>(
        &'a self,
        question: Question<'a>,
        store: &Reader<'a>,
        outside: &dyn Outside,
    ) -> Result<Name, &'static str> {
        let lookup = Lookup {
            resolver: self,
            store,
            outside,
        };
        lookup
            .search(question, &lookup.answer(question))
            .map(|(target, _)| target)
    }

    pub fn has_autopath(&self) -> bool {
        self.has_autopath
    }

    pub fn first_try<'a>(&'a self, name: NameRef<'a>) -> Option<FirstTry<'a>> {
        let site = self.has_autopath.then(|| self.site(name))??;
        let autopath = site
            .block
            .autopath
            .as_ref()
            .filter(|each| each.zones.cover(name))?;
        let stem = name
            .depth_in(self.options.cluster_domain.as_ref())?
            .checked_sub(2)?;
        let mut rest = name.labels().skip(stem);
        let (namespace, svc) = rest.next().zip(rest.next())?;
        // A wildcard is costly, and is not known to be until it stands alone.
        let is_plain = stem > 0 && svc == b"svc" && name.labels().all(|label| label != b"*");
        is_plain.then_some(FirstTry {
            namespace,
            stem,
            autopath,
        })
    }
}

impl<'a> Lookup<'a, '_> {
    /// `plain` is the answer for the name as it was asked. Returns the name that the list leads to
    /// and the answer through it, or why there is none.
    pub(super) fn search(
        &self,
        question: Question<'_>,
        plain: &Answer<'_>,
    ) -> Result<(Name, Answer<'a>), &'static str> {
        let is_absent = plain.rcode == ResponseCode::NXDomain && plain.records.is_empty();
        let first = self
            .resolver
            .first_try(question.name)
            .filter(|_| is_absent)
            .ok_or("the name exists as it is")?;
        // A whole name looks the same as a first try, and must not lead elsewhere while its service is down.
        let (cluster, namespace, name) = (
            &Cluster::Local,
            first.namespace,
            question
                .name
                .labels()
                .nth(first.stem - 1)
                .unwrap_or_default(),
        );
        if Platform::ALL.into_iter().any(|platform| {
            self.store
                .service(ServiceKeyRef {
                    cluster,
                    platform,
                    namespace,
                    name,
                })
                .is_some()
        }) {
            return Err("the name is that of a service that exists, or is below it");
        }
        let own = question.name.ancestors().skip(first.stem + 1).take(2);
        let domains = own
            .chain(first.autopath.searches.iter().map(Name::as_ref))
            .chain([NameRef::ROOT]);
        let mut in_doubt = false;
        for domain in domains {
            let Ok(target) = Name::from_labels(
                question
                    .name
                    .labels()
                    .take(first.stem)
                    .chain(domain.labels()),
            ) else {
                continue;
            };
            let name = target.as_ref();
            let found = self.answer(Question { name, ..question });
            match found.rcode {
                ResponseCode::NXDomain => {}
                ResponseCode::NoError if in_doubt => break,
                ResponseCode::NoError
                    if domain != NameRef::ROOT
                        && !self.ends_search(&found, Question { name, ..question }) =>
                {
                    return Err("a name on the way exists without an address");
                }
                ResponseCode::NoError => {
                    let ttl = plain
                        .denial
                        .map_or(self.resolver.options.kubernetes_ttl, |each| {
                            each.record().ttl
                        });
                    let alias = Record::from_rdata(
                        proto_name(question.name),
                        ttl,
                        RData::CNAME(CNAME(proto_name(name))),
                    );
                    let start = Answer {
                        authoritative: true,
                        records: vec![alias],
                        rotates: found.rotates,
                        ..Answer::failure(Responder::Kubernetes, ResponseCode::NoError)
                    };
                    let answer = start.continued_by(found);
                    return Ok((target, answer));
                }
                // It may only be uncached. Going on has the later names fetched together with it.
                _ => in_doubt = true,
            }
        }
        Err(if in_doubt {
            "a name on the way cannot be looked up"
        } else {
            "no domain of the list has the name"
        })
    }

    /// glibc goes past a name that has no address of either family.
    fn ends_search(&self, found: &Answer<'_>, question: Question<'_>) -> bool {
        let has = |answer: &Answer<'_>, qtype| {
            answer
                .records
                .iter()
                .any(|each| each.record_type() == qtype)
        };
        let qtype = match question.qtype {
            RecordType::A => RecordType::AAAA,
            RecordType::AAAA => RecordType::A,
            same => return has(found, same),
        };
        has(found, question.qtype) || has(&self.answer(Question { qtype, ..question }), qtype)
    }
}
