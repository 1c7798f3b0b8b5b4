//! The index of [details](Detail).

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use super::stamps::Topic;
use crate::model::{Aspect, Detail, Fact, Label, ObjectKey, Ordered, entries_from};

/// A namespace and a name.
pub type Subject = (Label, Label);

/// The maps' keys end with the object, which is `None` only at the start of a search.
#[derive(Clone, Default)]
pub(super) struct Details {
    by_subject: Ordered<(Aspect, Subject, Option<ObjectKey>), Arc<Fact>>,
    /// For the PTR records of external addresses.
    by_address: Ordered<(IpAddr, Option<ObjectKey>), Subject>,
    listed: BTreeSet<Aspect>,
}

impl Details {
    /// Adds or removes one detail, and gives `stamp` each topic that this changes.
    pub fn set(&mut self, key: &ObjectKey, detail: Detail, adds: bool, stamp: impl Fn(Topic<'_>)) {
        let (subject, fact) = ((detail.namespace, detail.name), detail.fact);
        let Some(aspect) = fact.aspect() else { return };
        if let Fact::Listed(_) = fact {
            stamp(Topic::Layout);
            match adds {
                true => self.listed.insert(aspect),
                false => self.listed.remove(&aspect),
            };
            return;
        }
        if let Fact::External(external) = &fact {
            for &address in &external.addresses {
                stamp(Topic::Address(address));
                let place = (address, Some(key.clone()));
                match adds {
                    true => self.by_address.insert_cow(place, subject.clone()),
                    false => self.by_address.remove_cow(&place),
                };
            }
        }
        let (namespace, name) = (subject.0.as_bytes(), subject.1.as_bytes());
        stamp(Topic::Details(aspect, namespace, name));
        let place = (aspect, subject, Some(key.clone()));
        match adds {
            true => self.by_subject.insert_cow(place, Arc::new(fact)),
            false => self.by_subject.remove_cow(&place),
        };
    }

    pub fn has_listed(&self, aspect: Aspect) -> bool {
        self.listed.contains(&aspect)
    }

    pub fn about(
        &self,
        aspect: Aspect,
        subject: Subject,
    ) -> impl Iterator<Item = (&ObjectKey, &Fact)> {
        let all = entries_from(&self.by_subject, &(aspect, subject.clone(), None));
        all.map_while(move |((held, about, key), fact)| {
            let is_it = *held == aspect && *about == subject;
            Some((key.as_ref().filter(|_| is_it)?, &**fact))
        })
    }

    pub fn subjects(&self, aspect: Aspect) -> impl Iterator<Item = &Subject> {
        let start = (aspect, (Label::LOWEST, Label::LOWEST), None);
        let all = entries_from(&self.by_subject, &start);
        all.map_while(move |((held, subject, _), _)| (*held == aspect).then_some(subject))
    }

    pub fn exposed_at(&self, address: IpAddr) -> impl Iterator<Item = (&ObjectKey, &Subject)> {
        let all = entries_from(&self.by_address, &(address, None));
        all.map_while(move |((held, key), subject)| {
            Some((key.as_ref().filter(|_| *held == address)?, subject))
        })
    }
}
