//! Decides which record has which of a fixed number of places.
//!
//! While there is room, any interface may take all of it. When there is none, the interface that
//! brought the most records loses one, so a pod's flood of names pushes out only its own.

use std::collections::VecDeque;

use foldhash::HashMap;

/// How many records that are in use an eviction passes over.
const MAX_SPARED: usize = 16;

pub struct Row<T> {
    pub hash: u64,
    /// It was used since an eviction last passed over it.
    pub is_in_use: bool,
    pub value: T,
}

pub struct SlotTable<T> {
    capacity: usize,
    rows: Vec<Option<Row<T>>>,
    free: Vec<u32>,
    by_hash: HashMap<u64, u32>,
    /// Each interface's places, the oldest first.
    by_owner: HashMap<u32, VecDeque<u32>>,
}

impl<T> SlotTable<T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            rows: Vec::new(),
            free: Vec::new(),
            by_hash: HashMap::default(),
            by_owner: HashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.by_hash.len()
    }

    pub fn at(&self, place: u32) -> Option<&Row<T>> {
        self.rows.get(place as usize)?.as_ref()
    }

    pub fn find(&self, hash: u64) -> Option<(u32, &T)> {
        let place = *self.by_hash.get(&hash)?;
        Some((place, &self.at(place)?.value))
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = (u32, &mut Row<T>)> {
        let all = (0..).zip(&mut self.rows);
        all.filter_map(|(place, row)| Some((place, row.as_mut()?)))
    }

    /// Returns the place of `value`, and the row that had it before. A row that is replaced under
    /// its own hash keeps its owner.
    pub fn put(&mut self, hash: u64, owner: u32, value: T) -> Option<(u32, Option<Row<T>>)> {
        let known = self.by_hash.get(&hash).copied();
        let place = known.or_else(|| self.make_room())?;
        let row = Row {
            is_in_use: known.is_some(),
            hash,
            value,
        };
        let earlier = self.rows[place as usize].replace(row);
        if known.is_none() {
            earlier
                .iter()
                .for_each(|it| _ = self.by_hash.remove(&it.hash));
            self.by_hash.insert(hash, place);
            self.by_owner.entry(owner).or_default().push_back(place);
        }
        Some((place, earlier))
    }

    fn make_room(&mut self) -> Option<u32> {
        if self.free.is_empty() && self.rows.len() < self.capacity {
            self.free.push(self.rows.len() as u32);
            self.rows.push(None);
        }
        self.free.pop().or_else(|| {
            let heaviest = self.by_owner.values_mut().max_by_key(|it| it.len())?;
            for _ in 0..MAX_SPARED {
                let oldest = self.rows[*heaviest.front()? as usize].as_mut()?;
                if !std::mem::take(&mut oldest.is_in_use) {
                    break;
                }
                heaviest.rotate_left(1);
            }
            heaviest.pop_front()
        })
    }

    /// Removes the rows that `is_done` with, and returns their hashes.
    pub fn remove(&mut self, is_done: impl Fn(&T) -> bool) -> Vec<u64> {
        let mut removed = Vec::new();
        self.by_owner.retain(|_, places| {
            places.retain(|&place| {
                let gone = self.rows[place as usize].take_if(|row| is_done(&row.value));
                if let Some(row) = &gone {
                    self.by_hash.remove(&row.hash);
                    self.free.push(place);
                    removed.push(row.hash);
                }
                gone.is_none()
            });
            !places.is_empty()
        });
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(shelf: &SlotTable<u64>, hashes: std::ops::Range<u64>) -> usize {
        hashes
            .filter(|hash| shelf.find(*hash).is_some_and(|it| it.1 == hash))
            .count()
    }

    #[test]
    fn a_flood_pushes_out_only_its_own_interfaces_unused_records() {
        let mut shelf = SlotTable::new(100);
        (0..30).for_each(|hash| _ = shelf.put(hash, 1, hash));
        for hash in 1000..9000 {
            shelf.put(hash, 2, hash);
            let favourite = shelf.rows_mut().find(|(_, row)| row.hash == 1000);
            favourite.unwrap().1.is_in_use = true;
        }
        assert_eq!([0..30, 1000..9000].map(|it| held(&shelf, it)), [30, 70]);
        (100..120).for_each(|hash| _ = shelf.put(hash, 3, hash));
        assert_eq!((held(&shelf, 0..120), shelf.len()), (50, 100));
    }

    #[test]
    fn the_places_of_removed_records_are_used_before_any_record_is_pushed_out() {
        let mut shelf = SlotTable::new(10);
        (0..10).for_each(|hash| _ = shelf.put(hash, 1, hash));
        assert_eq!(shelf.remove(|value| *value >= 7), [7, 8, 9]);
        (10..13).for_each(|hash| _ = shelf.put(hash, 2, hash));
        assert_eq!([0..7, 7..10, 10..13].map(|it| held(&shelf, it)), [7, 0, 3]);
    }
}
