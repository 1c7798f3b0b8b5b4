//! The indexes of pods: one ordered set of a hash of each term with each pod that has it.
//!
//! That takes 16 bytes an entry, and gives a term's pods in the order of their ids, so a page costs
//! the same however many match. Every candidate is checked, so hashes may collide.

use std::hash::BuildHasher;
use std::net::IpAddr;

use itertools::Itertools;

use crate::model::{Ordered, Packed, PodView, Selector, Tenancy, Timestamp, keys_past, ordered_by};

/// How many entries of each index are counted to find the shortest.
const MAX_COUNTED: usize = 4096;
/// Every pod is entered under this. Ids begin with the namespace, so that needs no entry of its own.
const EVERY_POD: Term<&str> = Term::Deleted(false);

/// A pod in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRef(Packed);

impl PodRef {
    pub(super) fn new(object: &Packed) -> Option<Self> {
        object.is_pod().then(|| Self(object.clone()))
    }

    pub fn id(&self) -> &str {
        self.0.id()
    }

    pub fn view(&self) -> PodView<'_> {
        // `new` takes nothing but pods.
        self.0.pod().unwrap_or_default()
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

/// Those that it is entered under.
fn terms_of(pod: PodView<'_>) -> impl Iterator<Item = Term<&str>> {
    let address = |each: Tenancy| {
        if each.until.is_none() {
            Term::Holds(each.address)
        } else {
            Term::Held(each.address)
        }
    };
    let values = (pod.values().iter()).map(|(index, value)| Term::Value(index, value));
    [EVERY_POD, Term::Node(pod.node())]
        .into_iter()
        .chain(pod.deleted.map(|_| Term::Deleted(true)))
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
    pub fn matches(&self, pod: PodView<'_>) -> bool {
        let has = |term: &Term<String>| match term.borrowed() {
            Term::Name(name) => pod.name() == name,
            Term::Namespace(name) => pod.namespace() == name,
            Term::Deleted(is) => pod.deleted.is_some() == is,
            term => terms_of(pod).contains(&term),
        };
        self.groups.iter().all(|group| group.iter().any(has)) && self.selector.matches(pod.labels())
    }
}

/// Its pod is read only between entries with the same hash.
#[derive(Clone)]
struct Posting(u64, ById);
ordered_by!(Posting, |it| (it.0, &it.1));

#[derive(Clone)]
struct ById(PodRef);
ordered_by!(ById, |it| it.0.0.id_bytes());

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
            let Some(pod) = pod else { continue };
            for term in terms_of(pod.view()) {
                let posting = Posting(self.hasher.hash_one(term), ById(pod.clone()));
                match is_new {
                    true => self.postings.insert_cow(posting, ()),
                    false => self.postings.remove_cow(&posting),
                };
            }
        }
    }

    /// Those that may have `term`, and whose ids come after `last`.
    fn candidates<'a>(
        &'a self,
        term: Term<&str>,
        last: &str,
    ) -> impl Iterator<Item = &'a PodRef> + use<'a> {
        let (hash, prefix) = match term {
            Term::Namespace(name) => (self.hasher.hash_one(EVERY_POD), format!("{name}/")),
            term => (self.hasher.hash_one(term), String::new()),
        };
        let last = last.max(&prefix).as_bytes();
        let is_below = |Posting(each, ById(pod)): &Posting| {
            *each < hash || (*each == hash && pod.0.id_bytes() <= last)
        };
        keys_past(&self.postings, &is_below).map_while(move |Posting(each, ById(pod))| {
            (*each == hash && pod.0.id_bytes().starts_with(prefix.as_bytes())).then_some(pod)
        })
    }

    pub fn holders(&self, address: IpAddr) -> impl Iterator<Item = &PodRef> {
        (self.candidates(Term::Holds(address), "")).filter(move |pod| pod.view().holds(address))
    }

    pub fn starting(&self) -> impl Iterator<Item = &PodRef> {
        (self.candidates(Term::Starting, "")).filter(|pod| pod.view().is_starting())
    }

    /// Every tenancy of an address, with its pod.
    pub fn tenancies(&self, address: IpAddr) -> impl Iterator<Item = (&PodRef, Tenancy)> {
        let terms = [Term::Holds(address), Term::Held(address)].into_iter();
        let pods = terms.flat_map(|term| self.candidates(term, ""));
        let all = pods.flat_map(|pod| pod.view().tenancies.iter().map(move |each| (pod, each)));
        all.filter(move |(_, each)| each.address == address)
    }

    /// The end of a tenancy can be noticed late, but it is no later than the next one's start.
    fn had(&self, pod: PodView<'_>, address: IpAddr, time: Timestamp) -> bool {
        let was_followed = |own: Tenancy| {
            let follows = |(other, next): (&PodRef, Tenancy)| {
                other.id() != pod.id()
                    && !other.view().host_network
                    && own.gave_way_to(&next)
                    && next.since <= time
            };
            own.unseen > 0 && !pod.host_network && self.tenancies(address).any(follows)
        };
        pod.tenancies
            .iter()
            .any(|own| own.address == address && own.covers(time) && !was_followed(own))
    }

    fn matches_at(&self, filter: &PodFilter, pod: PodView<'_>, time: Timestamp) -> bool {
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
        let lists = |group: &[Term<String>]| {
            Vec::from_iter((group.iter()).map(|term| self.candidates(term.borrowed(), last)))
        };
        let indexed = filter
            .groups
            .iter()
            .filter(|group| !group.iter().any(|term| matches!(term, Term::Name(_))));
        let shortest = indexed
            .min_by_key(|group| lists(group).into_iter().flatten().take(MAX_COUNTED).count());
        let lists = shortest.map_or_else(|| vec![self.candidates(EVERY_POD, last)], |it| lists(it));
        let merged = (lists.into_iter()).kmerge_by(|a, b| a.0.id_bytes() < b.0.id_bytes());
        let distinct = merged.dedup_by(|a, b| a.0.address() == b.0.address());
        distinct.filter(|pod| {
            let pod = pod.view();
            filter.matches(pod) && (filter.at).is_none_or(|time| self.matches_at(filter, pod, time))
        })
    }
}
