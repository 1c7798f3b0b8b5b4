//! The indexes of pods: one ordered set of a hash of each term with each pod that has it.
//!
//! That takes 16 bytes an entry, and gives a term's pods in the order of their ids, so a page costs
//! the same however many match. Every candidate is checked, so hashes may collide.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use crate::model::{Object, ObjectId, Ordered, Pod, Selector, Tenancy, Timestamp, entries_from};

/// How many entries of each index are counted to find the shortest.
const MAX_COUNTED: usize = 4096;

/// A pod in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRef(Arc<Object>);

impl PodRef {
    pub(super) fn new(object: &Arc<Object>) -> Option<Self> {
        object.pod().map(|_| Self(Arc::clone(object)))
    }
}

impl Deref for PodRef {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        static NONE: LazyLock<Pod> = LazyLock::new(|| Pod::new(ObjectId::new("")));
        // `new` takes nothing but pods.
        self.0.pod().unwrap_or_else(|| &NONE)
    }
}

/// Something that is true of a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Term<S> {
    Namespace(S),
    /// The only one without an index.
    Name(S),
    Node(S),
    Deleted(bool),
    Holds(IpAddr),
    Held(IpAddr),
    /// See [`Pod::is_starting`].
    Starting,
    /// An index's name, and a value in it.
    Value(S, S),
}

fn terms_of(pod: &Pod) -> impl Iterator<Item = Term<&str>> {
    let address = |each: &Tenancy| {
        if each.until.is_none() {
            Term::Holds(each.address)
        } else {
            Term::Held(each.address)
        }
    };
    let always = [
        Term::Namespace(pod.namespace()),
        Term::Node(&*pod.node),
        Term::Deleted(pod.deleted.is_some()),
    ];
    let values = pod
        .values
        .iter()
        .map(|(index, value)| Term::Value(index, value));
    always
        .into_iter()
        .chain(pod.tenancies.iter().map(address))
        .chain(pod.is_starting().then_some(Term::Starting))
        .chain(values)
}

impl Term<String> {
    fn borrowed(&self) -> Term<&str> {
        match self {
            Self::Namespace(name) => Term::Namespace(name),
            Self::Name(name) => Term::Name(name),
            Self::Node(name) => Term::Node(name),
            Self::Deleted(is) => Term::Deleted(*is),
            Self::Holds(address) => Term::Holds(*address),
            Self::Held(address) => Term::Held(*address),
            Self::Starting => Term::Starting,
            Self::Value(index, value) => Term::Value(index, value),
        }
    }
}

/// A pod must have some term of each group.
#[derive(Debug, Clone, Default)]
pub struct PodFilter {
    pub groups: Vec<Vec<Term<String>>>,
    pub selector: Selector,
    /// It existed then, and had then one of the addresses in the terms, if there are any.
    pub at: Option<Timestamp>,
}

impl PodFilter {
    /// Leaves `at` aside.
    pub fn matches(&self, pod: &Pod) -> bool {
        let has = |term: &Term<String>| match term.borrowed() {
            Term::Name(name) => pod.name() == name,
            term => terms_of(pod).contains(&term),
        };
        self.groups.iter().all(|group| group.iter().any(has)) && self.selector.matches(&pod.labels)
    }
}

/// Without a pod, it comes before all of its term's.
#[derive(Clone)]
struct Posting(u64, Option<PodRef>);

impl Ord for Posting {
    fn cmp(&self, other: &Self) -> Ordering {
        fn id(posting: &Posting) -> Option<&ObjectId> {
            posting.1.as_ref().map(|pod| &pod.id)
        }
        self.0.cmp(&other.0).then_with(|| id(self).cmp(&id(other)))
    }
}

impl PartialOrd for Posting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Posting {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Posting {}

#[derive(Clone, Default)]
pub(super) struct Pods {
    postings: Ordered<Posting, ()>,
    hasher: foldhash::quality::RandomState,
}

impl Pods {
    pub fn is_empty(&self) -> bool {
        self.postings.len() == 0
    }

    pub fn replace(&mut self, old: Option<&PodRef>, new: Option<&PodRef>) {
        for (pod, is_new) in [(old, false), (new, true)] {
            for term in pod.into_iter().flat_map(|pod| terms_of(pod)) {
                let posting = Posting(self.hasher.hash_one(term), pod.cloned());
                match is_new {
                    true => self.postings.insert_cow(posting, ()),
                    false => self.postings.remove_cow(&posting),
                };
            }
        }
    }

    /// Those that may have `term`, from `start` on.
    fn candidates<'a>(
        &'a self,
        term: Term<&str>,
        start: Option<PodRef>,
    ) -> impl Iterator<Item = &'a PodRef> + use<'a> {
        let hash = self.hasher.hash_one(term);
        let all = entries_from(&self.postings, &Posting(hash, start));
        all.map_while(move |(posting, ())| posting.1.as_ref().filter(|_| posting.0 == hash))
    }

    pub fn holders(&self, address: IpAddr) -> impl Iterator<Item = &PodRef> {
        self.candidates(Term::Holds(address), None)
            .filter(move |pod| pod.holds(address))
    }

    pub fn starting(&self) -> impl Iterator<Item = &PodRef> {
        (self.candidates(Term::Starting, None)).filter(|pod| pod.is_starting())
    }

    /// Every tenancy of an address, with its pod.
    pub fn tenancies(&self, address: IpAddr) -> impl Iterator<Item = (&PodRef, &Tenancy)> {
        let pods = [Term::Holds(address), Term::Held(address)]
            .into_iter()
            .flat_map(|term| self.candidates(term, None));
        let all = pods.flat_map(|pod| pod.tenancies.iter().map(move |each| (pod, each)));
        all.filter(move |(_, each)| each.address == address)
    }

    /// The end of a tenancy can be noticed late, but it is no later than the next one's start.
    fn had(&self, pod: &Pod, address: IpAddr, time: Timestamp) -> bool {
        let was_followed = |own: &Tenancy| {
            let follows = |(other, next): (&PodRef, &Tenancy)| {
                other.id != pod.id
                    && !other.host_network
                    && own.gave_way_to(next)
                    && next.since <= time
            };
            own.unseen > 0 && !pod.host_network && self.tenancies(address).any(follows)
        };
        pod.tenancies
            .iter()
            .any(|own| own.address == address && own.covers(time) && !was_followed(own))
    }

    fn matches_at(&self, filter: &PodFilter, pod: &Pod, time: Timestamp) -> bool {
        let mut addresses = filter
            .groups
            .iter()
            .flatten()
            .filter_map(|term| match term {
                Term::Holds(address) => Some(*address),
                _ => None,
            });
        match addresses.clone().next() {
            Some(_) => addresses.any(|address| self.had(pod, address, time)),
            None => pod.created <= time && pod.deleted.is_none_or(|deleted| time < deleted),
        }
    }

    /// In the order of their ids, from the one after `last`.
    pub fn select<'a>(
        &'a self,
        filter: &'a PodFilter,
        last: &str,
    ) -> impl Iterator<Item = &'a PodRef> + use<'a> {
        let start = PodRef(Arc::new(Object::Pod(Pod::new(ObjectId::new(format!(
            "{last}\0"
        ))))));
        let lists = |group: &[Term<String>]| {
            Vec::from_iter(
                group
                    .iter()
                    .map(|term| self.candidates(term.borrowed(), Some(start.clone()))),
            )
        };
        let everything = vec![Term::Deleted(false), Term::Deleted(true)];
        let indexed = filter
            .groups
            .iter()
            .filter(|group| !group.iter().any(|term| matches!(term, Term::Name(_))));
        let shortest = indexed
            .min_by_key(|group| lists(group).into_iter().flatten().take(MAX_COUNTED).count());
        let merged = lists(shortest.unwrap_or(&everything))
            .into_iter()
            .kmerge_by(|a, b| a.id < b.id);
        let distinct = merged.dedup_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
        distinct.filter(|pod| {
            filter.matches(pod)
                && filter
                    .at
                    .is_none_or(|time| self.matches_at(filter, pod, time))
        })
    }
}
