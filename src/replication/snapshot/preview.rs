//! The snapshot file and the log after it, read together one name at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::SnapshotFile;
use crate::model::{Batch, Change, Command, Label, ObjectId, Packed, Records, SourceId};
use crate::state::Preview;
use crate::store::Part;

/// What the log has done to the services of one source.
#[derive(Default)]
struct Changed {
    /// Each is `None` if the object is gone, or is no part of a service now.
    objects: BTreeMap<ObjectId, Option<Packed>>,
    /// The file's objects whose ids begin with one of these are gone.
    prefixes: Vec<ObjectId>,
}

impl Changed {
    fn replaces(&self, id: &str) -> bool {
        self.objects.contains_key(id) || self.prefixes.iter().any(|it| id.starts_with(it.as_str()))
    }
}

/// The committed entries after a snapshot.
pub struct Overlay {
    /// Without pods and the parts of services.
    small: Records,
    changed: BTreeMap<Arc<SourceId>, Changed>,
}

impl Overlay {
    /// `small` has the objects of the file's [small blocks](SnapshotFile::small_blocks).
    pub fn new(small: Records) -> Self {
        let changed = BTreeMap::new();
        Self { small, changed }
    }

    pub fn apply(&mut self, command: Command) {
        let (mut batch, is_drop) = match command {
            Command::Write(batch) => (batch, false),
            Command::Drop(source) => (Batch::emptying(source), true),
        };
        let changed = self.changed.entry(batch.source.clone().into()).or_default();
        for change in &mut batch.changes {
            match change {
                Change::Put(object) => {
                    let id = ObjectId::new(object.id());
                    let part = object.is_part().then(|| object.clone());
                    changed.objects.insert(id.clone(), part);
                    if object.is_part() || object.is_pod() {
                        *change = Change::Delete(id);
                    }
                }
                Change::Delete(id) => drop(changed.objects.insert(id.clone(), None)),
                Change::DeleteAll(prefix) => {
                    (changed.objects).retain(|id, _| !id.as_str().starts_with(prefix.as_str()));
                    changed.prefixes.push(prefix.clone());
                }
            }
        }
        self.small.apply(match is_drop {
            true => Command::Drop(batch.source),
            false => Command::Write(batch),
        });
    }

    pub fn over(self, file: Arc<SnapshotFile>, doubts_domains: bool) -> Preview {
        fn name_of(part: &Part) -> Option<(&[u8], &[u8])> {
            part.object.claim().map(|it| (it.namespace, it.name))
        }
        let Self { small, changed } = self;
        let mut later = Vec::new();
        for (source, changed) in &changed {
            later.extend(changed.objects.values().flatten().map(|object| Part {
                source: Arc::clone(source),
                object: object.clone(),
            }));
        }
        later.sort_unstable_by(|a, b| name_of(a).cmp(&name_of(b)));
        let read_parts = move |namespace: &Label, name: &Label| {
            let wanted = (namespace.as_bytes(), name.as_bytes());
            let stored = file.parts_of(wanted.0, wanted.1)?.into_iter();
            let stored = stored.map(|(source, object)| Part {
                source: Arc::clone(&file.sources()[source].source),
                object,
            });
            let is_replaced = |part: &Part| {
                (changed.get(&part.source)).is_some_and(|it| it.replaces(part.object.id()))
            };
            let later = &later[later.partition_point(|it| name_of(it) < Some(wanted))..];
            let later = later.iter().take_while(|it| name_of(it) == Some(wanted));
            Ok(stored
                .filter(|it| !is_replaced(it))
                .chain(later.cloned())
                .collect())
        };
        Preview {
            records: small,
            read_parts: Box::new(read_parts),
            doubts_domains,
        }
    }
}
