//! Series that threads count by themselves, and that a scrape adds up. Counting then writes to no
//! memory that another thread writes to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::dns::LocalSeries;

/// One thread's counts. Only a scrape contends for the lock, and holds it for microseconds. The
/// alignment keeps it out of its neighbours' cache lines.
#[repr(align(128))]
pub struct Shard(Mutex<LocalSeries>);

impl Shard {
    pub fn lock(&self) -> MutexGuard<'_, LocalSeries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.lock().flush();
    }
}

#[derive(Clone, Default)]
pub(super) struct Shards(Arc<Mutex<Vec<Weak<Shard>>>>);

impl Shards {
    fn all(&self) -> MutexGuard<'_, Vec<Weak<Shard>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, series: LocalSeries) -> Arc<Shard> {
        let shard = Arc::new(Shard(Mutex::new(series)));
        self.all().push(Arc::downgrade(&shard));
        shard
    }
}

/// One collector for all such series, as a registry asks its collectors in no fixed order.
pub(super) struct Scraped {
    pub shards: Shards,
    pub series: Vec<Box<dyn Collector>>,
}

impl Collector for Scraped {
    fn desc(&self) -> Vec<&Desc> {
        self.series.iter().flat_map(|each| each.desc()).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let flush = |shard: &Weak<Shard>| shard.upgrade().map(|shard| shard.lock().flush());
        self.shards.all().retain(|shard| flush(shard).is_some());
        self.series.iter().flat_map(|each| each.collect()).collect()
    }
}
