//! Counts for the heaviest of any number of keys.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::AddAssign;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Ending, MAX_ROWS, Weight};
use crate::model::Timestamp;

/// At this many keys, the lighter half goes. A key that comes back starts again from nothing, so
/// its count can be too low and is never too high.
const MAX_KEYS: usize = 7 * MAX_ROWS;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub queries: u64,
    /// The search misses are among these.
    pub denials: u64,
    pub search_misses: u64,
    pub failures: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.queries += other.queries;
        self.denials += other.denials;
        self.search_misses += other.search_misses;
        self.failures += other.failures;
    }
}

/// The queries of one client, or for one name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub counts: Counts,
    /// That of the latest, which tells whose the client's address was.
    pub last_at: Timestamp,
    /// The winner so far of a majority vote among the clients (Boyer and Moore), and its lead.
    leader: (IpAddr, u64),
}

impl Row {
    pub(super) fn new(client: IpAddr, ending: Ending, weight: Weight, at: Timestamp) -> Self {
        let queries = weight.queries();
        let those = |is_one: bool| if is_one { queries } else { 0 };
        Self {
            counts: Counts {
                queries,
                denials: those(matches!(ending, Ending::Denied | Ending::SearchMiss)),
                search_misses: those(ending == Ending::SearchMiss),
                failures: those(ending == Ending::Failed),
            },
            last_at: at,
            leader: (client, queries),
        }
    }

    /// A client that is known to have sent half the queries or more.
    pub fn main_client(&self) -> Option<IpAddr> {
        let (client, lead) = self.leader;
        (2 * lead >= self.counts.queries).then_some(client)
    }

    fn add(&mut self, other: &Self) {
        self.counts += other.counts;
        self.last_at = self.last_at.max(other.last_at);
        let ((own, lead), (rival, votes)) = (self.leader, other.leader);
        self.leader = match own == rival {
            true => (own, lead + votes),
            false if lead >= votes => (own, lead - votes),
            false => (rival, votes - lead),
        };
    }
}

pub(super) struct Tally<K>(HashMap<K, Row>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Ord + Clone> Tally<K> {
    /// `owned` gives the same key, and is called only if that is new.
    pub fn add<Q: Hash + Eq + ?Sized>(&mut self, key: &Q, owned: impl FnOnce() -> K, row: &Row)
    where
        K: Borrow<Q>,
    {
        if let Some(held) = self.0.get_mut(key) {
            return held.add(row);
        }
        if self.0.len() >= MAX_KEYS {
            let mut counts = Vec::from_iter(self.0.values().map(|each| each.counts.queries));
            let (_, &mut median, _) = counts.select_nth_unstable(MAX_KEYS / 2);
            self.0.retain(|_, each| each.counts.queries > median);
        }
        self.0.insert(owned(), *row);
    }

    /// It drops no key, so it is for rows whose number is bounded.
    pub fn merge(&mut self, rows: &[(K, Row)]) {
        for (key, row) in rows {
            (self.0.entry(key.clone()).and_modify(|held| held.add(row))).or_insert(*row);
        }
    }

    pub fn heaviest(&self) -> Vec<(K, Row)> {
        let all = self.0.iter();
        let first =
            all.k_smallest_by_key(MAX_ROWS, |(key, row)| (Reverse(row.counts.queries), *key));
        first.map(|(key, row)| (key.clone(), *row)).collect()
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
