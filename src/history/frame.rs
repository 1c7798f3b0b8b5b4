//! One change of the served records, with all that is needed to undo it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    Delta, Digest, DomainEntry, MemberCluster, Object, ObjectId, Packed, Records, SourceId,
    Timestamp, encode,
};
use crate::store::Synced;

/// Roughly what a frame takes in memory beyond its changes.
const OVERHEAD: usize = 128;

/// It is part of the format of the file, under the rules of `replication::format`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frame {
    /// When this node began to serve the change, by its own clock.
    pub(super) at: Timestamp,
    /// This and the next are as the change left them.
    pub(super) digest: Digest,
    pub(super) synced: Synced,
    /// The node has just caught up after a restart, and kept no history since this time.
    pub(super) restarted_after: Option<Timestamp>,
    /// A list of [`Undo`]. Encoded, it is smaller, and its size is known.
    #[serde(with = "serde_bytes")]
    undo: Box<[u8]>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Undo {
    /// The object as it was, or `None` if it is new.
    Object(Arc<SourceId>, ObjectId, Option<Object>),
    /// The source had never synced. Its first list may be far larger than the whole history.
    Source(Arc<SourceId>),
}

/// Whether only a member's heartbeat differs, on which no answer depends.
fn is_heartbeat(delta: &Delta) -> bool {
    let [old, new] =
        [&delta.old, &delta.new].map(|it| it.as_ref()?.member().map(MemberCluster::bearing));
    old.is_some() && old == new
}

impl Frame {
    /// `before` are the records that `deltas` have changed.
    pub(super) fn new(
        deltas: &[Delta],
        before: &Records,
        (digest, synced): (Digest, Synced),
        at: Timestamp,
    ) -> Self {
        let unlisted = [DomainEntry::source(), MemberCluster::source()];
        let (mut undo, mut new_sources) = (Vec::new(), BTreeSet::new());
        for delta in deltas.iter().filter(|it| !is_heartbeat(it)) {
            let source = Arc::clone(&delta.source);
            if before.synced_at(&source).is_some() || unlisted.contains(&source) {
                undo.push(Undo::Object(
                    source,
                    ObjectId::new(delta.id()),
                    delta.old.as_ref().map(Packed::to_object),
                ));
            } else if new_sources.insert(&delta.source) {
                undo.push(Undo::Source(source));
            }
        }
        Self {
            at,
            digest,
            synced,
            restarted_after: None,
            undo: encode(&undo).into(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        OVERHEAD + self.undo.len()
    }

    /// For a frame that the history begins with, which is never undone.
    pub(super) fn forget_changes(&mut self) {
        self.undo = Box::default();
    }

    /// In the order in which the changes were made. It is `None` if a later release wrote them.
    pub(super) fn undo(&self) -> Option<Vec<Undo>> {
        rmp_serde::from_slice(&self.undo).ok()
    }
}
