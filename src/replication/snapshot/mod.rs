//! Snapshots: the records as of one entry of the log.

mod file;
mod preview;

use std::io;
use std::sync::Arc;

#[cfg(any(test, fuzzing))]
pub use file::fuzz;
pub use file::{FileId, SnapshotFile};
pub use preview::Overlay;

use crate::model::{Batch, Change, Packed, Records};

/// Of packed objects, which take about twice as much in a batch.
const BATCH_BYTES: usize = 128 << 10;

/// Where a snapshot's records are. Cloning one is cheap.
#[derive(Clone)]
pub enum Contents {
    File(Arc<SnapshotFile>),
    /// It has just arrived, or was stored in an earlier format, or the node has no data directory.
    Memory(Records),
}

impl Contents {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.size(),
            Self::Memory(records) => {
                let objects = records.sources().flat_map(|source| records.objects(source));
                objects.map(Packed::size).sum::<usize>() as u64
            }
        }
    }

    /// Gives `take` batches that build the records from nothing, one at a time. It may block.
    pub fn for_each_batch(&self, mut take: impl FnMut(Batch) -> io::Result<()>) -> io::Result<()> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory(records) => return records.to_batches().try_for_each(take),
        };
        let (sources, mut bytes) = (file.sources(), 0);
        let mut pending = vec![Vec::new(); sources.len()];
        for extent in file.small_blocks().chain(file.large_blocks()) {
            for (source, object) in file.block(extent)? {
                bytes += object.size();
                pending[source].push(Change::Put(object));
            }
            if bytes >= BATCH_BYTES {
                for (head, changes) in sources
                    .iter()
                    .zip(&mut pending)
                    .filter(|it| !it.1.is_empty())
                {
                    take(Batch {
                        synced_at: None,
                        ..head.last_batch(std::mem::take(changes))
                    })?;
                }
                bytes = 0;
            }
        }
        (sources.iter().zip(pending)).try_for_each(|(head, changes)| take(head.last_batch(changes)))
    }
}

#[cfg(test)]
mod tests;
