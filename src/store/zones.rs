//! The writer's record of all zones, of which the view gets those that are served.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ZoneIndex;
use crate::model::{Assembled, Delta, Name, ObjectKey, Ordered, Packed};

#[derive(Clone, Default)]
pub(super) struct Zones {
    /// Whole zones, heads and pages.
    objects: Ordered<ObjectKey, Packed>,
    /// Of two with one origin, the first is served.
    by_origin: BTreeMap<Name, BTreeMap<ObjectKey, Arc<ZoneIndex>>>,
}

impl Zones {
    /// Returns the origins whose zones have changed.
    pub fn apply(&mut self, deltas: &[Delta]) -> BTreeSet<Name> {
        let (mut touched, mut pending) = (BTreeSet::new(), BTreeSet::new());
        for delta in deltas {
            for (object, is_new) in delta.sides() {
                let Some((zone, id)) = object.zone().zip(object.zone_id()) else {
                    continue;
                };
                let key = ObjectKey::new(&delta.source, id);
                if is_new {
                    self.objects.insert_cow(delta.key(), object.clone());
                    pending.insert(key);
                    continue;
                }
                self.objects.remove_cow(&delta.key());
                if let Some(rivals) = self.by_origin.get_mut(&zone.origin)
                    && id == object.id()
                {
                    touched.extend(rivals.remove(&key).map(|_| zone.origin.clone()));
                }
            }
        }
        // A page that comes before its head changes nothing yet. One that comes after may complete it.
        touched.extend(pending.into_iter().filter_map(|key| self.add(key)));
        self.by_origin.retain(|_, rivals| !rivals.is_empty());
        touched
    }

    /// Indexes the zone, if it is complete and has no index.
    fn add(&mut self, key: ObjectKey) -> Option<Name> {
        let object = self.objects.get(&key)?;
        let origin = object.zone()?.origin.clone();
        let rivals = self.by_origin.entry(origin.clone()).or_default();
        if rivals.contains_key(&key) {
            return None;
        }
        let find = |id: &str| self.objects.get(&ObjectKey::new(&key.source, id));
        let mut index = ZoneIndex::new(Assembled::new(object, find)?)?;
        index.key = Some(key.clone());
        rivals.insert(key, Arc::new(index));
        Some(origin)
    }

    pub fn served(&self, origin: &Name) -> Option<&Arc<ZoneIndex>> {
        self.by_origin.get(origin)?.values().next()
    }
}
