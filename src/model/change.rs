//! What sources write and the log carries.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Object, ObjectId, Packed, SourceId};

/// One log entry, applied as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    Write(Batch),
    /// Removes a source and all its objects.
    Drop(SourceId),
}

impl Command {
    pub fn source(&self) -> &SourceId {
        match self {
            Self::Write(Batch { source, .. }) | Self::Drop(source) => source,
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(batch) => write!(f, "{} changes to {}", batch.changes.len(), batch.source),
            Self::Drop(source) => write!(f, "drop {source}"),
        }
    }
}

/// Changes to the objects of one source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub source: SourceId,
    pub changes: Vec<Change>,
    /// With these changes the source is complete, as it was at this time.
    pub synced_at: Option<Timestamp>,
    /// No change in it is newer than this, if the source has versions.
    pub version: Option<SourceVersion>,
}

/// A point in the history of one source. Later ones are larger, until the source is restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceVersion(pub u64);

impl Batch {
    /// A batch stops growing at this many encoded bytes. One object is never split.
    const TARGET_BYTES: usize = 256 * 1024;

    pub fn emptying(source: SourceId) -> Self {
        Self {
            source,
            changes: vec![Change::DeleteAll(ObjectId::new(""))],
            synced_at: None,
            version: None,
        }
    }

    /// Spreads `changes` over batches of bounded size, in order. The last carries `synced_at`.
    pub fn pack(
        source: &SourceId,
        changes: impl IntoIterator<Item = Change>,
        synced_at: Option<Timestamp>,
        version: Option<SourceVersion>,
    ) -> impl Iterator<Item = Self> {
        let mut changes = changes.into_iter().peekable();
        let mut finished = false;
        std::iter::from_fn(move || {
            if finished {
                return None;
            }
            let (mut packed, mut bytes) = (Vec::new(), 0);
            while let Some(change) = changes.next_if(|_| bytes < Self::TARGET_BYTES) {
                bytes += super::encoded_len(&change);
                packed.push(change);
            }
            finished = changes.peek().is_none();
            Some(Self {
                source: source.clone(),
                changes: packed,
                synced_at: synced_at.filter(|_| finished),
                version,
            })
        })
    }
}

/// A put is an add or an update, whichever the state makes it, so replaying one is harmless.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub enum Change {
    Put(Packed),
    Delete(ObjectId),
    /// Deletes the objects whose ids begin with this, whichever they are when it is applied.
    DeleteAll(ObjectId),
}

impl Change {
    pub fn put(id: &ObjectId, object: &Object) -> Self {
        Self::Put(Packed::new(id.as_str(), object))
    }
}

#[derive(Serialize, Deserialize)]
enum Encoded {
    Put(ObjectId, Object),
    Delete(ObjectId),
    DeleteAll(ObjectId),
}

impl From<Change> for Encoded {
    fn from(change: Change) -> Self {
        match change {
            Change::Put(object) => Self::Put(ObjectId::new(object.id()), object.to_object()),
            Change::Delete(id) => Self::Delete(id),
            Change::DeleteAll(prefix) => Self::DeleteAll(prefix),
        }
    }
}

impl From<Encoded> for Change {
    fn from(change: Encoded) -> Self {
        match change {
            Encoded::Put(id, object) => Self::put(&id, &object),
            Encoded::Delete(id) => Self::Delete(id),
            Encoded::DeleteAll(prefix) => Self::DeleteAll(prefix),
        }
    }
}

/// What a change turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Add,
    Update,
    Delete,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Add, Self::Update, Self::Delete];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// Wall-clock time, in milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The time since `earlier`; zero if a clock has put that in the future.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Timestamp {
    /// RFC 3339, which ends with the year 9999.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UNIX_EPOCH + Duration::from_millis(self.0.min(253_402_300_799_999));
        humantime::format_rfc3339_millis(time).fmt(f)
    }
}

impl std::str::FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.parse::<k8s_openapi::jiff::Timestamp>();
        let time = time.map_err(|_| "expected a time such as 2026-01-31T12:00:00Z")?;
        Ok(SystemTime::from(time).into())
    }
}
