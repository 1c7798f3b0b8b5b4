//! Commits what differs between a source and the records.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Report;
use super::report::Reader;
use crate::model::{
    Batch, Change, Interval, ObjectId, Operation, Packed, Records, SourceVersion, Timestamp,
};

/// While nothing changes, the log says at most this often that a source is still current.
const HEARTBEAT: Duration = Duration::from_secs(20);

/// Where changes go.
#[async_trait::async_trait]
pub trait Sink: Send + Sync {
    /// The records with every committed batch applied.
    fn records(&self) -> Records;
    async fn commit(&self, batch: Batch) -> Result<(), SinkError>;

    /// Whether everyone who gets these batches can serve a zone from [pages](crate::model::pages).
    /// With `None`, each zone stays in the form that it has.
    fn takes_zone_pages(&self) -> Option<bool> {
        None
    }
}

/// The sink takes no more batches. A source must start again from its list.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SinkError(pub Box<dyn std::error::Error + Send + Sync>);

/// The desired state of some objects. `None` means that the object should not exist, and objects
/// that are not listed are left alone.
pub type Wanted = BTreeMap<ObjectId, Option<Packed>>;

/// The same in less memory. No id comes twice, and the objects are written in their order.
#[derive(Default)]
pub struct Changes {
    pub puts: Vec<Packed>,
    pub deletes: Vec<ObjectId>,
}

impl From<Wanted> for Changes {
    fn from(wanted: Wanted) -> Self {
        let mut changes = Self::default();
        for (id, object) in wanted {
            match object {
                Some(object) => changes.puts.push(object),
                None => changes.deletes.push(id),
            }
        }
        changes
    }
}

/// One source's access to the sink.
pub struct Publisher<'a> {
    pub report: &'a Report,
    reader: Reader,
    sink: &'a dyn Sink,
    /// The first result is committed even if nothing differs, to say who follows the source now.
    has_published: AtomicBool,
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        self.report.remove_reader(self.reader);
    }
}

impl<'a> Publisher<'a> {
    pub fn new(report: &'a Report, sink: &'a dyn Sink) -> Self {
        let has_published = AtomicBool::new(false);
        Self {
            report,
            reader: report.add_reader(),
            sink,
            has_published,
        }
    }

    pub fn failed(&self, error: &dyn std::error::Error) {
        self.report.tell(Some(self.reader), Some(error));
    }

    pub fn recovered(&self) {
        self.report.tell(Some(self.reader), None);
    }

    pub(super) fn takes_zone_pages(&self) -> Option<bool> {
        self.sink.takes_zone_pages()
    }

    /// The records of every source, as they are now.
    pub(super) fn records(&self) -> Records {
        self.sink.records()
    }

    /// The ids of the held objects that `keep` does not take.
    pub fn all_but(&self, keep: impl Fn(&str) -> bool) -> Vec<ObjectId> {
        let records = self.sink.records();
        let ids = records.objects(&self.report.source).map(Packed::id);
        ids.filter(|id| !keep(id)).map(ObjectId::new).collect()
    }

    /// Returns once every earlier commit, awaited or not, is in the records.
    pub async fn settle(&self) -> Result<(), SinkError> {
        let source = self.report.source.clone();
        self.sink
            .commit(Batch {
                source,
                changes: Vec::new(),
                synced_at: None,
                version: None,
            })
            .await
    }

    /// Deletes for good the objects that `choose` takes of those held, and says nothing of the source.
    pub(super) async fn forget(
        &self,
        choose: impl FnOnce(&Records) -> Vec<ObjectId>,
    ) -> Result<(), SinkError> {
        let (source, records) = (&self.report.source, self.sink.records());
        let (ids, version) = (choose(&records), records.version(source));
        drop(records);
        for batch in Batch::pack(source, ids.into_iter().map(Change::Delete), None, version) {
            if !batch.changes.is_empty() {
                self.sink.commit(batch).await?;
            }
        }
        Ok(())
    }

    /// Commits the objects that differ, records that the source was then complete as of
    /// `synced_at`, and returns what was done.
    pub async fn publish(
        &self,
        wanted: impl Into<Changes>,
        synced_at: Timestamp,
        version: Option<SourceVersion>,
    ) -> Result<Vec<Operation>, SinkError> {
        let after = self.sink.records().synced_at(&self.report.source);
        self.publish_within(
            wanted,
            Interval {
                after,
                by: synced_at,
            },
            version,
        )
        .await
    }

    /// The same for changes that are known to have happened in `seen`.
    pub(super) async fn publish_within(
        &self,
        wanted: impl Into<Changes>,
        seen: Interval,
        version: Option<SourceVersion>,
    ) -> Result<Vec<Operation>, SinkError> {
        let (source, synced_at) = (&self.report.source, seen.by);
        let records = self.sink.records();
        let Changes {
            mut puts,
            mut deletes,
        } = wanted.into();
        let mut operations = Vec::new();
        puts.retain_mut(|new| {
            let old = records.get(source, new.id());
            let next = Packed::successor(Some(new.clone()), old, seen);
            let next = next.filter(|next| old != Some(next));
            let operation = old.map_or(Operation::Add, |_| Operation::Update);
            operations.extend(next.is_some().then_some(operation));
            next.map(|next| *new = next).is_some()
        });
        deletes.retain(|id| {
            let old = records.get(source, id.as_str());
            // A deleted pod stays.
            let remains = Packed::successor(None, old, seen);
            if let Some(remains) = remains.as_ref().filter(|it| old != Some(it)) {
                puts.push(remains.clone());
                operations.push(Operation::Update);
            }
            old.is_some() && remains.is_none()
        });
        operations.extend(deletes.iter().map(|_| Operation::Delete));
        let recent = |last: Timestamp| synced_at.since(last).max(last.since(synced_at)) < HEARTBEAT;
        let again = self.has_published.swap(true, Ordering::Relaxed);
        if again && operations.is_empty() && records.synced_at(source).is_some_and(recent) {
            return Ok(Vec::new());
        }
        drop(records);

        // Deletes go last, so that a service whose object was replaced is never without one.
        let changes =
            (puts.into_iter().map(Change::Put)).chain(deletes.into_iter().map(Change::Delete));
        let mut pending = operations.iter();
        for batch in Batch::pack(source, changes, Some(synced_at), version) {
            let (count, started) = (batch.changes.len(), Instant::now());
            self.sink.commit(batch).await?;
            let latency = started.elapsed();
            for &operation in pending.by_ref().take(count) {
                self.report.metrics.committed(operation, latency);
            }
        }
        Ok(operations)
    }
}
