//! Walks a pod's search list for it, so that its first question is its last.
//!
//! Whenever the outcome is in doubt the client gets the plain denial, and walks on by itself.

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::{Answer, Lookup, Question, Resolver, Responder, proto_name};
use crate::model::{Name, NameRef, Zones};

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
    /// `plain` is the answer for the name as it was asked.
    pub(super) fn search(&self, question: Question<'_>, plain: Answer<'a>) -> Answer<'a> {
        let is_absent = plain.rcode == ResponseCode::NXDomain && plain.records.is_empty();
        let Some(first) = self.resolver.first_try(question.name).filter(|_| is_absent) else {
            return plain;
        };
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
                    break;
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
                    return start.continued_by(found);
                }
                // It may only be uncached. Going on has the later names fetched together with it.
                _ => in_doubt = true,
            }
        }
        plain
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
