//! An ordered map whose clones share what did not change.
//!
//! Its own `range` visits every chunk below the lower bound, which took milliseconds in a large
//! index. These go straight there, and allocate nothing.

use immutable_chunkmap::map::{Map, NodeRef};
use smallvec::SmallVec;

/// A write copies one chunk, so chunks are kept small.
const CHUNK: usize = 64;

pub type Ordered<K, V> = Map<K, V, CHUNK>;

/// Implements the ordering and the equality of a type by a key that is derived from it.
macro_rules! ordered_by {
    ($type:ty, |$it:ident| $key:expr) => {
        impl Ord for $type {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                let (own, other) = (
                    {
                        let $it = self;
                        $key
                    },
                    {
                        let $it = other;
                        $key
                    },
                );
                own.cmp(&other)
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $type {}
    };
}
pub(crate) use ordered_by;

/// The entries at and after `start`, in order.
pub fn entries_from<'a, K: Ord + Clone, V: Clone>(
    map: &'a Ordered<K, V>,
    start: &K,
) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
    entries_past(map, &|key| key < start)
}

/// The keys of a set that come after those for which `is_below` holds.
pub fn keys_past<'a, K: Ord + Clone>(
    set: &'a Ordered<K, ()>,
    is_below: &dyn Fn(&K) -> bool,
) -> impl Iterator<Item = &'a K> + use<'a, K> {
    entries_past(set, is_below).map(|(key, ())| key)
}

/// The same for the entries of a map.
fn entries_past<'a, K: Ord + Clone, V: Clone>(
    map: &'a Ordered<K, V>,
    is_below: &dyn Fn(&K) -> bool,
) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
    // The chunks on the way down that have such entries, each with how many it has before those.
    let (mut pending, mut next) = (
        SmallVec::<[(NodeRef<'a, K, V, CHUNK>, usize); 24]>::new(),
        map.root(),
    );
    while let Some(node) = next {
        let skipped = count_below(&node, is_below);
        next = if skipped == node.len() {
            node.right()
        } else {
            node.left().filter(|_| skipped == 0)
        };
        pending.extend((skipped < node.len()).then_some((node, skipped)));
    }
    let chunks = std::iter::from_fn(move || {
        let (node, skipped) = pending.pop()?;
        pending.extend(std::iter::successors(node.right(), NodeRef::left).map(|each| (each, 0)));
        Some(node.pairs().skip(skipped))
    });
    chunks.flatten()
}

/// The greatest key below `end`.
pub fn last_before<'a, K: Ord + Clone, V: Clone>(map: &'a Ordered<K, V>, end: &K) -> Option<&'a K> {
    let (mut found, mut next) = (None, map.root());
    while let Some(node) = next {
        let below = count_below(&node, &|key| key < end);
        found = below
            .checked_sub(1)
            .and_then(|at| node.pairs().nth(at))
            .or(found);
        next = if below == 0 {
            node.left()
        } else {
            node.right().filter(|_| below == node.len())
        };
    }
    found.map(|(key, _)| key)
}

/// Most chunks are wholly on one side, so the ends are tried first.
fn count_below<K: Ord + Clone, V: Clone>(
    node: &NodeRef<'_, K, V, CHUNK>,
    is_below: &dyn Fn(&K) -> bool,
) -> usize {
    let is_below = |at| node.pairs().nth(at).is_some_and(|(key, _)| is_below(key));
    let (mut low, mut high) = (1, node.len().saturating_sub(1));
    if !is_below(0) {
        return 0;
    }
    if is_below(high) {
        return node.len();
    }
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_below(middle) {
            (middle + 1, high)
        } else {
            (low, middle)
        };
    }
    low
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::cmp::Ordering;
    use std::collections::BTreeSet;

    use super::*;

    thread_local!(static COMPARISONS: Cell<usize> = const { Cell::new(0) });

    #[derive(Clone, PartialEq, Eq)]
    struct Counted(u32);

    impl Ord for Counted {
        fn cmp(&self, other: &Self) -> Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    #[test]
    fn a_place_is_found_as_in_a_btree_and_with_few_comparisons() {
        let (mut random, mut map, mut model) =
            (fastrand::Rng::with_seed(1), Ordered::new(), BTreeSet::new());
        for step in 0..60_000 {
            let key = random.u32(..40_000);
            if step < 100 || step % 50 == 0 {
                COMPARISONS.set(0);
                let later = entries_from(&map, &Counted(key)).map(|(_, value)| value);
                assert!(later.take(200).eq(model.range(key..).take(200)), "{step}");
                assert_eq!(
                    last_before(&map, &Counted(key)).map(|key| &key.0),
                    model.range(..key).next_back()
                );
                assert!(COMPARISONS.get() < 80, "{}", COMPARISONS.get());
            }
            match random.u8(..3) {
                0 => drop((map.remove_cow(&Counted(key)), model.remove(&key))),
                _ => drop((map.insert_cow(Counted(key), key), model.insert(key))),
            }
        }
    }
}
