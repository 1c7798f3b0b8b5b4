//! The reader of the history's file, behind checksums that are right.

use std::sync::Arc;

use super::file::{HEAD, read_frames, write_sealed};
use super::{Frame, Limits, Past};
use crate::model::{Command, Records, Timestamp, encode};
use crate::store::{Store, Synced};

/// The frame that each command leaves.
pub fn frames(commands: Vec<Command>) -> Vec<Vec<u8>> {
    let mut records = Records::default();
    let frame = |command| {
        let (before, deltas) = (records.clone(), records.apply(command));
        let after = (records.digest(), Synced::default());
        encode(&Frame::new(&deltas, &before, after, Timestamp(1000)))
    };
    commands.into_iter().map(frame).collect()
}

/// Undoes the frame in `records`, and returns whether it could be read.
pub fn undo(body: &[u8], records: &Records) -> bool {
    drop(read_frames(&[HEAD, body].concat()[..], Limits::default()));
    let mut file = HEAD.to_vec();
    write_sealed(&mut file, body).unwrap();
    let Some(frame) = read_frames(&file[..], Limits::default()).pop() else {
        return false;
    };
    let (is_whole, frame) = (frame.undo().is_some(), Arc::new(frame));
    let ((_, mut writer), deltas) = (Store::new(), Records::default().diff(records));
    writer.apply(&deltas, Synced::default(), Default::default());
    // The first frame is never undone.
    let frames = vec![frame.clone(), frame];
    Past::new(writer.fork(), records.clone(), frames, Timestamp(0)).rewind_to(Timestamp(0));
    is_whole
}
