//! Every object of every source: the state that the log builds. Cloning it is cheap.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ordered::{Ordered, keys_past, last_before, ordered_by};
use super::{
    Assembled, Batch, Change, Command, Label, MemberCluster, Object, ObjectId, ObjectKey, Packed,
    SourceId, SourceVersion, Timestamp, ZonePart,
};

#[derive(Clone, Default)]
pub struct Records {
    sources: BTreeMap<Arc<SourceId>, SourceRecords>,
}

/// For a set of the objects of one source.
#[derive(Clone)]
pub struct ById(pub Packed);
ordered_by!(ById, |it| it.0.id_bytes());

impl Borrow<[u8]> for ById {
    fn borrow(&self) -> &[u8] {
        self.0.id_bytes()
    }
}

#[derive(Clone, Default)]
struct SourceRecords {
    synced_at: Option<Timestamp>,
    /// Every change up to this one is held.
    version: Option<SourceVersion>,
    objects: Ordered<ById, ()>,
    digest: Digest,
}

/// All that is held of a source besides its objects.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceHead {
    pub source: Arc<SourceId>,
    synced_at: Option<Timestamp>,
    version: Option<SourceVersion>,
    digest: Digest,
}

impl SourceHead {
    /// With these changes, the source is complete.
    pub fn last_batch(&self, changes: Vec<Change>) -> Batch {
        Batch {
            source: SourceId::clone(&self.source),
            changes,
            synced_at: self.synced_at,
            version: self.version,
        }
    }
}

impl SourceRecords {
    fn get(&self, id: &[u8]) -> Option<&Packed> {
        self.objects.get_key(id).map(|held| &held.0)
    }

    fn from(&self, id: &[u8]) -> impl Iterator<Item = &Packed> + use<'_> {
        keys_past(&self.objects, &|held| held.0.id_bytes() < id).map(|held| &held.0)
    }

    fn put(&mut self, source: &Arc<SourceId>, new: Packed) -> Option<Delta> {
        let old = self.get(new.id_bytes()).cloned();
        if old.as_ref() == Some(&new) {
            return None;
        }
        let neighbours = [true, false]
            .into_iter()
            .filter_map(|is_before| match is_before {
                true => Some(&last_before(&self.objects, &ById(new.clone()))?.0),
                false => self.from(new.id_bytes()).next(),
            });
        let new = new.clone().beside(neighbours);
        self.objects.insert_cow(ById(new.clone()), ());
        Some(self.note(source, old, Some(new)))
    }

    fn delete(&mut self, source: &Arc<SourceId>, id: &[u8]) -> Option<Delta> {
        let old = ById(self.get(id)?.clone());
        self.objects.remove_cow(&old);
        Some(self.note(source, Some(old.0), None))
    }

    fn note(&mut self, source: &Arc<SourceId>, old: Option<Packed>, new: Option<Packed>) -> Delta {
        let source = Arc::clone(source);
        let delta = Delta { source, old, new };
        self.digest.update(&delta);
        delta
    }

    fn puts(&self) -> impl Iterator<Item = Change> {
        self.from(&[]).cloned().map(Change::Put)
    }

    fn head(&self, source: &Arc<SourceId>) -> SourceHead {
        SourceHead {
            source: Arc::clone(source),
            synced_at: self.synced_at,
            version: self.version,
            digest: self.digest,
        }
    }

    fn under(&self, prefix: ObjectId) -> impl Iterator<Item = &Packed> {
        let all = self.from(prefix.as_str().as_bytes());
        all.take_while(move |held| held.id().starts_with(prefix.as_str()))
    }
}

/// How one object differs between two states. At least one of them has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delta {
    pub source: Arc<SourceId>,
    pub old: Option<Packed>,
    pub new: Option<Packed>,
}

impl Delta {
    pub fn id(&self) -> &str {
        (self.new.as_ref().or(self.old.as_ref())).map_or("", Packed::id)
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.source, self.id())
    }

    /// The old and then the new object, where there is one, each with whether it is the new.
    pub fn sides(&self) -> impl Iterator<Item = (&Packed, bool)> {
        let old = self.old.iter().map(|old| (old, false));
        old.chain(self.new.iter().map(|new| (new, true)))
    }
}

/// The sum of a hash of each object, so it depends on no order and costs nothing to keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(u128);

impl Digest {
    fn update(&mut self, delta: &Delta) {
        let hash = |object: &Option<Packed>| {
            object.as_ref().map_or(0, |object| {
                let (source, id) = (&delta.source, object.id());
                let bytes = match object.member() {
                    Some(member) => super::encode(&(source, id, member.bearing())),
                    None => super::encode(&(source, id, object.to_object())),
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
                Change::Put(object) => deltas.extend(held.put(&source, object)),
                Change::Delete(id) => deltas.extend(held.delete(&source, id.as_str().as_bytes())),
                Change::DeleteAll(prefix) => {
                    let all = Vec::from_iter(held.under(prefix).cloned());
                    let delete = |old: Packed| held.delete(&source, old.id_bytes());
                    deltas.extend(all.into_iter().filter_map(delete));
                }
            }
        }
        deltas
    }

    /// Adds a source as it was stored. Its digest is not worked out again.
    pub fn restore(&mut self, head: &SourceHead, mut objects: Vec<Packed>) {
        objects.sort_unstable_by(|a, b| a.id_bytes().cmp(b.id_bytes()));
        let mut held = SourceRecords {
            synced_at: head.synced_at,
            version: head.version,
            objects: Ordered::new(),
            digest: head.digest,
        };
        for object in objects {
            held.objects.insert_cow(ById(object), ());
        }
        self.sources.insert(Arc::clone(&head.source), held);
    }

    /// `object`, or in its place an equal one that these records have, so that there is one copy.
    pub fn shared(&self, source: &SourceId, object: Packed) -> Packed {
        let held = self.get(source, object.id());
        held.filter(|held| **held == object)
            .cloned()
            .unwrap_or(object)
    }

    /// The same for each object of a batch.
    pub fn share_with(&self, batch: &mut Batch) {
        for change in &mut batch.changes {
            if let Change::Put(object) = change {
                *object = self.shared(&batch.source, object.clone());
            }
        }
    }

    /// What would have to change for these records to become `target`.
    pub fn diff(&self, target: &Self) -> Vec<Delta> {
        let sources: BTreeSet<_> = self.sources.keys().chain(target.sources.keys()).collect();
        let by_id = |old: &&Packed, new: &&Packed| match old.address() == new.address() {
            true => std::cmp::Ordering::Equal,
            false => old.id_bytes().cmp(new.id_bytes()),
        };
        let mut deltas = Vec::new();
        for source in sources {
            let pairs = (self.objects(source)).merge_join_by(target.objects(source), by_id);
            let pairs = pairs.map(|pair| pair.left_and_right());
            deltas.extend(
                pairs
                    .filter(|(old, new)| old != new)
                    .map(|(old, new)| Delta {
                        source: Arc::clone(source),
                        old: old.cloned(),
                        new: new.cloned(),
                    }),
            );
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
        for delta in deltas {
            let change = match &delta.new {
                Some(object) => Change::Put(object.clone()),
                None => Change::Delete(ObjectId::new(delta.id())),
            };
            changes.entry(&delta.source).or_default().push(change);
        }
        let writes = next.sources.iter().filter_map(|(source, held)| {
            let changes = match self.sources.get(source) {
                None => held.puts().collect(),
                Some(was) if (was.synced_at, was.version) == (held.synced_at, held.version) => {
                    changes.remove(&**source)?
                }
                Some(_) => changes.remove(&**source).unwrap_or_default(),
            };
            Some(Command::Write(held.head(source).last_batch(changes)))
        });
        let gone = self.sources().filter(|it| !next.sources.contains_key(*it));
        writes.chain(gone.cloned().map(Command::Drop)).collect()
    }

    pub fn heads(&self) -> impl Iterator<Item = SourceHead> {
        (self.sources.iter()).map(|(source, held)| held.head(source))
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

    pub fn get(&self, source: &SourceId, id: &str) -> Option<&Packed> {
        self.sources.get(source)?.get(id.as_bytes())
    }

    /// In the order of their ids.
    pub fn objects<'a>(&'a self, source: &SourceId) -> impl Iterator<Item = &'a Packed> + use<'a> {
        let held = self.sources.get(source).into_iter();
        held.flat_map(|held| &held.objects)
            .map(|(held, ())| &held.0)
    }

    /// The objects whose ids begin with `prefix`.
    pub fn objects_under<'a>(
        &'a self,
        source: &SourceId,
        prefix: ObjectId,
    ) -> impl Iterator<Item = &'a Packed> + use<'a> {
        let held = self.sources.get(source).map(|held| held.under(prefix));
        held.into_iter().flatten()
    }

    /// The zone that is stored under `id`, in either form.
    pub fn zone(&self, source: &SourceId, id: &str) -> Option<Assembled> {
        Assembled::new(self.get(source, id)?, |page| self.get(source, page))
    }

    /// Whether some zone is stored as [pages](super::pages).
    pub fn has_zone_pages(&self) -> bool {
        let sources = self.sources().filter(|source| source.has_files());
        let mut objects = sources.flat_map(|source| self.objects(source));
        objects.any(|object| object.zone_part().is_some_and(|it| it != ZonePart::Whole))
    }

    /// The same records with each zone as one object, which every release can serve.
    pub fn with_whole_zones(&self) -> Self {
        let mut whole = self.clone();
        for head in self.heads().filter(|head| head.source.has_files()) {
            let change = |object: &Packed| {
                let (id, part) = (object.id(), object.zone_part()?);
                let zone = (part != ZonePart::Whole).then(|| self.zone(&head.source, id))?;
                Some(match zone {
                    Some(zone) => Change::Put(Packed::new(id, &Object::Zone(zone.to_whole()))),
                    None => Change::Delete(ObjectId::new(id)),
                })
            };
            let changes = self.objects(&head.source).filter_map(change);
            whole.write(head.last_batch(changes.collect()));
        }
        whole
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
            .filter_map(Packed::member)
    }

    pub fn member(&self, id: &Label) -> Option<&MemberCluster> {
        self.get(
            &MemberCluster::source(),
            MemberCluster::object_id(id).as_str(),
        )?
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
