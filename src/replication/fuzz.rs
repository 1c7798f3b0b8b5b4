//! The readers of peers' messages and of snapshots, behind checksums that are right.

use openraft::EntryPayload;

pub use super::mirror::fuzz::{frames, read_frame};
use super::peer::message::{self, Call, Envelope, Reply};
pub use super::snapshot::fuzz::{block_of, read_records};
use super::{Backup, format, types};
use crate::model::{Command, encode};

/// What the message would have this node apply.
pub fn read_message(body: &[u8]) -> Option<Vec<Command>> {
    let bytes = message::with_checksum(body);
    drop(message::open::<Reply>(&bytes));
    Some(match message::open::<Envelope>(&bytes).ok()?.call {
        Call::Commit(batch) => Vec::from_iter(batch.map(Command::Write)),
        Call::SnapshotChunk { bytes, .. } => vec![Command::Write(format::decode(&bytes).ok()?)],
        Call::SnapshotEnd { head, .. } => types::SnapshotMeta::try_from(head)
            .map(|_| Vec::new())
            .ok()?,
        Call::Append { entries, .. } => {
            let command = |entry: format::Entry| match types::Entry::try_from(entry).ok()?.payload {
                EntryPayload::Normal(command) => Some(command),
                _ => None,
            };
            entries.into_iter().filter_map(command).collect()
        }
        _ => Vec::new(),
    })
}

/// Messages that carry `command`, and one without any.
pub fn messages(command: Command) -> Vec<Vec<u8>> {
    let node: types::NodeId = format::decode(&encode(&7)).unwrap();
    let (vote, log_id) = (
        types::Vote::new_committed(1, node),
        types::LogId::new(
            types::LeaderId {
                term: 1,
                node_id: node,
            },
            1,
        ),
    );
    let members = openraft::Membership::new_with_defaults(vec![[node].into()], []);
    let entries = [
        EntryPayload::Normal(command.clone()),
        EntryPayload::Membership(members),
    ]
    .map(|payload| types::Entry { log_id, payload }.into());
    let mut calls = vec![
        Call::Append {
            vote: (&vote).into(),
            previous: None,
            entries: entries.into(),
            committed: Some(log_id.into()),
        },
        Call::SnapshotEnd {
            upload: 1,
            chunks: 1,
            vote: (&vote).into(),
            head: (&types::SnapshotMeta::default()).into(),
        },
    ];
    if let Command::Write(batch) = command {
        calls.extend([
            Call::SnapshotChunk {
                upload: 1,
                index: 0,
                bytes: encode(&batch),
            },
            Call::Commit(Some(batch)),
        ]);
    }
    let envelope = |call| {
        encode(&Envelope {
            group: None,
            from: node,
            from_address: Some(([127, 0, 0, 1], 1).into()),
            to: Some(node),
            call,
        })
    };
    calls.into_iter().map(envelope).collect()
}

pub fn read_snapshot(body: &[u8]) -> Option<Vec<Command>> {
    drop(Backup::decode(body));
    Some(
        Backup::decode(&[&Backup::head(xxhash_rust::xxh3::xxh3_128(body)), body].concat())
            .ok()?
            .0
            .into_iter()
            .map(Command::Write)
            .collect(),
    )
}
