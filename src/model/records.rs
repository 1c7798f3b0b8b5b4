//! Every object of every source: the state that the log builds. Cloning it is cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ordered::{Ordered, entries_from, last_before};
use super::{
    Batch, Change, Command, Label, MemberCluster, Object, ObjectId, ObjectKey, SourceId,
    SourceVersion, Timestamp,
};

#[derive(Clone, Default)]
pub struct Records {
    sources: BTreeMap<Arc<SourceId>, SourceRecords>,
}

#[derive(Clone, Default)]
struct SourceRecords {
    synced_at: Option<Timestamp>,
    /// Every change up to this one is held.
    version: Option<SourceVersion>,
    objects: Ordered<ObjectId, Arc<Object>>,
    digest: Digest,
}

impl SourceRecords {
    fn set(
        &mut self,
        source: &Arc<SourceId>,
        id: ObjectId,
        new: Option<Arc<Object>>,
    ) -> Option<Delta> {
        if self.objects.get(&id) == new.as_ref() {
            return None;
        }
        let neighbours = [true, false]
            .into_iter()
            .filter_map(|is_before| match is_before {
                true => last_before(&self.objects, &id),
                false => Some(entries_from(&self.objects, &id).next()?.1),
            });
        let new = new.map(|object| object.beside(neighbours));
        let id = Object::shared_id(new.as_deref(), id);
        let old = match &new {
            Some(object) => self.objects.insert_cow(id.clone(), Arc::clone(object)),
            None => self.objects.remove_cow(&id),
        };
        let source = Arc::clone(source);
        let key = ObjectKey { source, id };
        let delta = Delta { key, old, new };
        self.digest.update(&delta);
        Some(delta)
    }

    fn puts(&self) -> impl Iterator<Item = Change> {
        let objects = self.objects.into_iter();
        objects.map(|(id, object)| Change::Put(id.clone(), Arc::clone(object)))
    }

    fn batch(&self, source: &SourceId, changes: Vec<Change>) -> Batch {
        Batch {
            source: source.clone(),
            changes,
            synced_at: self.synced_at,
            version: self.version,
        }
    }

    fn under(&self, prefix: ObjectId) -> impl Iterator<Item = (&ObjectId, &Arc<Object>)> {
        let all = entries_from(&self.objects, &prefix);
        all.take_while(move |(id, _)| id.as_str().starts_with(prefix.as_str()))
    }
}

/// How one object differs between two states.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delta {
    pub key: ObjectKey,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

/// The sum of a hash of each object, so it depends on no order and costs nothing to keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(u128);

impl Digest {
    fn update(&mut self, delta: &Delta) {
        let hash = |object: &Option<Arc<Object>>| {
            object.as_ref().map_or(0, |object| {
                let (source, id) = (&delta.key.source, &delta.key.id);
                let bytes = match object.member() {
                    Some(member) => super::encode(&(source, id, member.bearing())),
                    None => super::encode(&(source, id, object)),
                };
                xxhash_rust::xxh3::xxh3_128(&bytes)
            })
        };
        self.0 = self
            .0
            .wrapping_sub(hash(&delta.old))
            .wrapping_add(hash(&delta.new));
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl Records {
    /// Applies one command and returns what it changed, in order.
    pub fn apply(&mut self, command: Command) -> Vec<Delta> {
        match command {
            Command::Write(batch) => self.write(batch),
            Command::Drop(source) => {
                let deltas = self.write(Batch::emptying(source.clone()));
                self.sources.remove(&source);
                deltas
            }
        }
    }

    fn write(&mut self, batch: Batch) -> Vec<Delta> {
        let entry = self.sources.entry(Arc::new(batch.source));
        let source = Arc::clone(entry.key());
        let held = entry.or_default();
        if batch.synced_at.is_some() {
            (held.synced_at, held.version) = (batch.synced_at, batch.version);
        }

        let mut deltas = Vec::with_capacity(batch.changes.len());
        for change in batch.changes {
            match change {
                Change::Put(id, object) => deltas.extend(held.set(&source, id, Some(object))),
                Change::Delete(id) => deltas.extend(held.set(&source, id, None)),
                Change::DeleteAll(prefix) => {
                    let ids: Vec<_> = held.under(prefix).map(|(id, _)| id.clone()).collect();
                    deltas.extend(ids.into_iter().filter_map(|id| held.set(&source, id, None)));
                }
            }
        }
        deltas
    }

    /// What would have to change for these records to become `target`.
    pub fn diff(&self, target: &Self) -> Vec<Delta> {
        let sources: BTreeSet<_> = self.sources.keys().chain(target.sources.keys()).collect();
        let mut deltas = Vec::new();
        for source in sources {
            let added = target.objects(source);
            let added = added.filter(|(id, _)| self.get(source, id).is_none());
            for (id, _) in self.objects(source).chain(added) {
                let (old, new) = (self.get(source, id), target.get(source, id));
                if old != new {
                    let (source, id) = (Arc::clone(source), id.clone());
                    deltas.push(Delta {
                        key: ObjectKey { source, id },
                        old: old.cloned(),
                        new: new.cloned(),
                    });
                }
            }
        }
        deltas
    }

    /// Batches that build these records from nothing.
    pub fn to_batches(&self) -> impl Iterator<Item = Batch> {
        self.sources.iter().flat_map(|(source, held)| {
            Batch::pack(source, held.puts(), held.synced_at, held.version)
        })
    }

    /// The commands that make these records `next`, from which they differ by `deltas` in the
    /// sources that both have.
    pub fn commands_for(&self, next: &Self, deltas: &[Delta]) -> Vec<Command> {
        let mut changes = BTreeMap::<&SourceId, Vec<Change>>::new();
        for Delta { key, new, .. } in deltas {
            let change = match new {
                Some(object) => Change::Put(key.id.clone(), Arc::clone(object)),
                None => Change::Delete(key.id.clone()),
            };
            changes.entry(&key.source).or_default().push(change);
        }
        let writes = next.sources.iter().filter_map(|(source, held)| {
            let changes = match self.sources.get(source) {
                None => held.puts().collect(),
                Some(was) if (was.synced_at, was.version) == (held.synced_at, held.version) => {
                    changes.remove(&**source)?
                }
                Some(_) => changes.remove(&**source).unwrap_or_default(),
            };
            Some(Command::Write(held.batch(source, changes)))
        });
        let gone = self.sources().filter(|it| !next.sources.contains_key(*it));
        writes.chain(gone.cloned().map(Command::Drop)).collect()
    }

    /// For each source, a batch without changes that has its time and version.
    pub fn heads(&self) -> impl Iterator<Item = Batch> {
        (self.sources.iter()).map(|(source, held)| held.batch(source, Vec::new()))
    }

    /// Whether these records of `source` are known to lack nothing that `other` has seen.
    pub fn are_as_new_as(&self, other: &Self, source: &SourceId) -> bool {
        match (self.sources.get(source), other.sources.get(source)) {
            (Some(own), Some(other)) if own.synced_at.is_some() || other.synced_at.is_none() => {
                own.digest == other.digest
                    || (other.version.is_some() && own.version >= other.version)
            }
            (_, other) => other.is_none(),
        }
    }

    pub fn get(&self, source: &SourceId, id: &ObjectId) -> Option<&Arc<Object>> {
        self.sources.get(source)?.objects.get(id)
    }

    pub fn objects<'a>(
        &'a self,
        source: &SourceId,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a Arc<Object>)> + use<'a> {
        let held = self.sources.get(source);
        held.into_iter().flat_map(|held| &held.objects)
    }

    /// The objects whose ids begin with `prefix`.
    pub fn objects_under<'a>(
        &'a self,
        source: &SourceId,
        prefix: ObjectId,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let held = self.sources.get(source).map(|held| held.under(prefix));
        held.into_iter().flatten().map(|(_, object)| object)
    }

    pub fn count(&self, source: &SourceId) -> usize {
        self.sources.get(source).map_or(0, |s| s.objects.len())
    }

    /// Returns when the source was last known to be complete and current, or `None` if it never
    /// was.
    pub fn synced_at(&self, source: &SourceId) -> Option<Timestamp> {
        self.sources.get(source)?.synced_at
    }

    pub fn version(&self, source: &SourceId) -> Option<SourceVersion> {
        self.sources.get(source)?.version
    }

    /// Makes one source's records those that `other` has.
    pub fn take_source(&mut self, source: &SourceId, other: &Self) {
        match other.sources.get_key_value(source) {
            Some((id, held)) => self.sources.insert(Arc::clone(id), held.clone()),
            None => self.sources.remove(source),
        };
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceId> {
        self.sources.keys().map(Arc::as_ref)
    }

    /// The member clusters, in the order of their ids.
    pub fn members(&self) -> impl Iterator<Item = &MemberCluster> {
        self.objects(&MemberCluster::source())
            .filter_map(|(_, object)| object.member())
    }

    pub fn member(&self, id: &Label) -> Option<&MemberCluster> {
        self.get(&MemberCluster::source(), &MemberCluster::object_id(id))?
            .member()
    }

    /// What removes a member cluster. Its state goes first, and with it all its names at once.
    pub fn removal_of(&self, id: &Label) -> Vec<Command> {
        let state = self.member(id).map(|_| {
            let changes = vec![Change::Delete(MemberCluster::object_id(id))];
            Command::Write(Batch {
                source: MemberCluster::source(),
                changes,
                synced_at: None,
                version: None,
            })
        });
        let sources = self
            .sources()
            .filter(|source| source.cluster.member() == Some(id));
        state
            .into_iter()
            .chain(sources.cloned().map(Command::Drop))
            .collect()
    }

    /// Covers the objects and nothing else.
    pub fn digest(&self) -> Digest {
        let digests = self.sources.values().map(|held| held.digest.0);
        Digest(digests.fold(0, u128::wrapping_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{endpoints, put, write};

    fn built(commands: impl IntoIterator<Item = Command>) -> Records {
        let mut records = Records::default();
        for command in commands {
            records.apply(command);
        }
        records
    }

    #[test]
    fn the_digest_follows_the_objects_and_not_their_history() {
        let a = || put("a", endpoints("shop/a", &["192.0.2.1"]));
        let b = |address| put("b", endpoints("shop/b", &[address]));
        let direct = built([write("s", [a(), b("192.0.2.2")])]);
        let mut winding = built([write("s", [b("192.0.2.9"), a()]), write("t", [a()])]);
        assert_ne!(winding.digest(), direct.digest());
        winding.apply(Command::Drop(SourceId::local("t")));
        assert_ne!(winding.digest(), direct.digest());
        winding.apply(write("s", [b("192.0.2.2")]));
        assert_eq!(winding.digest(), direct.digest());
        assert_eq!(winding.diff(&direct), []);
    }

    #[test]
    fn a_large_state_is_rebuilt_from_bounded_batches_and_is_synced_only_by_the_last() {
        let puts = (0..10_000).map(|n| put(&format!("o{n}"), endpoints("shop/a", &["192.0.2.1"])));
        let records = built([write("s", puts)]);
        let batches: Vec<_> = records.to_batches().collect();
        let (last, earlier) = batches.split_last().unwrap();
        assert!(last.synced_at.is_some() && !earlier.is_empty());
        for batch in earlier {
            assert_eq!(batch.synced_at, None);
            assert!(crate::model::encode(batch).len() < 300 * 1024);
        }
        let rebuilt = built(batches.into_iter().map(Command::Write));
        assert_eq!(rebuilt.digest(), records.digest());
    }
}
