//! A copy of the store that can be changed apart, for going back in time. It shares all its records
//! with the store, so making one costs the same however many there are.

use std::sync::Arc;

use super::shards::Shards;
use super::stamps::{Stamps, Topic};
use super::{Store, Synced, Writer};
use crate::model::Delta;

impl Writer {
    pub fn fork(&self) -> Self {
        let mut view = self.view.clone();
        let store = Arc::new(Store {
            services: Shards::new(),
            view: Arc::new(view.clone()).into(),
            stamps: Stamps::new(view.generation),
            written: Default::default(),
            is_fork: true,
        });
        view.generation = view.generation.next();
        Self {
            zones: self.zones.clone(),
            view,
            ..Self::new(store)
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Changes a fork. Replies that rest on the object are outdated at once, but readers get the
    /// change only when it is [shown](Self::show_rewound), which is the costly part.
    pub fn rewind(&mut self, delta: &Delta) {
        self.change(std::slice::from_ref(delta));
    }

    pub fn set_synced(&mut self, synced: Synced) {
        if std::mem::replace(&mut self.view.synced, synced) != synced {
            self.stamp(Topic::Layout);
        }
    }

    pub fn show_rewound(&mut self) {
        self.store.view.store(Arc::new(self.view.clone()));
        self.view.generation = self.view.generation.next();
    }
}
