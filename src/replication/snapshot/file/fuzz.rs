//! The reader of the snapshot file, behind checksums that are right.

use super::{Blocks, Directory, Extent, FIRST_LINE, FileId, SnapshotFile};
use crate::model::{Command, Records, encode, put_number};
use crate::testing::write;

/// The objects of these commands, as a block of the first source.
pub fn block_of(commands: &[Command]) -> Vec<u8> {
    let (mut records, mut block, mut previous) = (Records::default(), Vec::new(), None);
    (commands.iter()).for_each(|command| drop(records.apply(command.clone())));
    for object in records.sources().flat_map(|source| records.objects(source)) {
        put_number(&mut block, 0);
        object.write(&mut block, previous.replace(object));
    }
    block
}

fn load(block: &[u8], directory: impl FnOnce(Extent) -> Vec<u8>) -> Option<Records> {
    let (out, folder) = (Vec::new(), tempfile::tempdir().unwrap());
    let mut blocks = Blocks { out, written: 0 };
    blocks.add(FIRST_LINE).unwrap();
    let block = blocks.add(block).unwrap();
    let id = FileId {
        number: 1,
        directory: blocks.add(&directory(block)).unwrap(),
    };
    std::fs::write(folder.path().join(id.name()), blocks.out).unwrap();
    let file = SnapshotFile::open(folder.path(), id).ok()?;
    drop(file.parts_of(b"x", b"web"));
    let all = file.small_blocks().chain(file.large_blocks());
    file.load(all, &Records::default()).ok()
}

/// What builds the records of a file with this block. The bytes are also read as a directory.
pub fn read_records(bytes: &[u8]) -> Option<Vec<Command>> {
    drop(load(&[], |_| bytes.into()));
    let mut sources = Records::default();
    sources.apply(write("api", []));
    sources.apply(write("pods", []));
    let records = load(bytes, |block| {
        encode(&Directory {
            sources: sources.heads().collect(),
            parts: vec![(0, block)],
            ..Directory::default()
        })
    })?;
    Some(records.to_batches().map(Command::Write).collect())
}
