//! The snapshot file, which is read in place.
//!
//! After its first line come blocks of [packed](Packed) objects, each with the number of its source,
//! and last the [`Directory`], in MessagePack. The database has the directory's checksum, and the
//! directory has each block's, so any part can be read and checked without the rest.

#[cfg(any(test, fuzzing))]
#[allow(clippy::unwrap_used)]
pub mod fuzz;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::atomic_file::{self, Readers};
use crate::model::{Cursor, Packed, Records, SourceHead, encode, put_number};
use crate::replication::data_dir::{DataDir, SNAPSHOT_PREFIX};
use crate::replication::format::decode;

const FIRST_LINE: &[u8] = b"bcsdns records 3\n";
/// A block ends once it is this large. Looking up one name reads one block.
const BLOCK_BYTES: usize = 16 << 10;
/// The parts of services are sorted a quarter at a time, in a quarter of the memory.
const PASS_BITS: u32 = 2;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    offset: u64,
    length: u64,
    checksum: u64,
}

/// What the database knows of a file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FileId {
    /// Random, and part of its name.
    number: u64,
    directory: Extent,
}

impl FileId {
    pub fn name(self) -> String {
        name_of(self.number)
    }
}

fn name_of(number: u64) -> String {
    format!("{SNAPSHOT_PREFIX}{number:016x}")
}

#[derive(Default, Serialize, Deserialize)]
struct Directory {
    sources: Vec<SourceHead>,
    /// The parts of services, sorted by [`name_hash`]. Each block is noted with its first hash, and
    /// no hash is in two.
    parts: Vec<(u32, Extent)>,
    pods: Vec<Extent>,
    others: Vec<Extent>,
}

/// An object, with the place of its source in [`SnapshotFile::sources`].
pub type Item = (usize, Packed);

pub struct SnapshotFile {
    file: File,
    path: PathBuf,
    pub id: FileId,
    directory: Directory,
}

fn name_hash(namespace: &[u8], name: &[u8]) -> u32 {
    xxh3_64_with_seed(name, xxh3_64(namespace)) as u32
}

fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

struct Blocks<W> {
    out: W,
    written: u64,
}

impl<W: Write> Blocks<W> {
    fn add(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        self.out.write_all(bytes)?;
        let (offset, length) = (self.written, bytes.len() as u64);
        self.written += length;
        Ok(Extent {
            offset,
            length,
            checksum: xxh3_64(bytes),
        })
    }

    /// Objects of one group stay in one block. Returns each block with its first group.
    fn add_all<'a>(
        &mut self,
        items: impl Iterator<Item = (u32, u32, &'a Packed)>,
    ) -> io::Result<Vec<(u32, Extent)>> {
        let (mut items, mut blocks, mut block) = (items.peekable(), Vec::new(), Vec::new());
        while let Some(&(first, ..)) = items.peek() {
            let mut last = None::<(u32, &Packed)>;
            while let Some((group, source, object)) = items
                .next_if(|next| block.len() < BLOCK_BYTES || last.is_some_and(|it| it.0 == next.0))
            {
                put_number(&mut block, source.into());
                object.write(&mut block, last.map(|(_, previous)| previous));
                last = Some((group, object));
            }
            blocks.push((first, self.add(&block)?));
            block.clear();
        }
        Ok(blocks)
    }
}

/// Returns where the directory is.
pub(super) fn write_records(out: impl Write, records: &Records) -> io::Result<Extent> {
    let (out, sources) = (BufWriter::new(out), Vec::from_iter(records.heads()));
    let mut blocks = Blocks { out, written: 0 };
    blocks.add(FIRST_LINE)?;
    let all = || {
        let numbered = (0..).zip(&sources);
        numbered.flat_map(|(at, head)| records.objects(&head.source).map(move |it| (at, it)))
    };
    let share = |pass: u32| {
        let mut parts = Vec::from_iter(all().filter_map(|(source, object)| {
            let hash = object.claim().map(|it| name_hash(it.namespace, it.name))?;
            (hash >> (u32::BITS - PASS_BITS) == pass).then_some((hash, source, object))
        }));
        parts.sort_unstable_by_key(|(hash, ..)| *hash);
        parts
    };
    let parts = blocks.add_all((0..1 << PASS_BITS).flat_map(share))?;
    let mut add_rest = |are_pods| -> io::Result<_> {
        let rest = all().filter(|(_, it)| !it.is_part() && it.is_pod() == are_pods);
        let rest = (0..).zip(rest).map(|(at, (source, it))| (at, source, it));
        Ok(blocks.add_all(rest)?.into_iter().map(|it| it.1).collect())
    };
    let (pods, others) = (add_rest(true)?, add_rest(false)?);
    let directory = blocks.add(&encode(&Directory {
        sources: sources.clone(),
        parts,
        pods,
        others,
    }))?;
    blocks.out.flush().map(|()| directory)
}

impl SnapshotFile {
    /// Once this returns, the file outlasts a power cut.
    pub fn write(folder: &DataDir, records: &Records) -> io::Result<Self> {
        let (number, mut directory) = (fastrand::u64(..), None);
        let write = |new: &Path| {
            let written = write_records(File::create(new)?, records);
            // On a full disk, the log needs the room more.
            directory = Some(written.inspect_err(|_| drop(fs::remove_file(new)))?);
            Ok(())
        };
        atomic_file::replace(
            &folder.path().join(name_of(number)),
            Readers::AsTheUmaskSays,
            write,
        )?;
        let directory = directory.ok_or(io::ErrorKind::NotFound)?;
        Self::open(folder.path(), FileId { number, directory })
    }

    /// Reads nothing but the directory.
    pub fn open(folder: &Path, id: FileId) -> io::Result<Self> {
        let path = folder.join(id.name());
        let mut this = Self {
            file: File::open(&path)?,
            directory: Directory::default(),
            path,
            id,
        };
        let mut first_line = [0; FIRST_LINE.len()];
        if this.file.metadata()?.len() != this.size() {
            return Err(damaged("it is cut short, or too long"));
        }
        this.file.read_exact_at(&mut first_line, 0)?;
        if first_line != FIRST_LINE {
            return Err(damaged("its first line is wrong"));
        }
        this.directory = decode(&this.read(id.directory)?)?;
        Ok(this)
    }

    pub fn size(&self) -> u64 {
        let Extent { offset, length, .. } = self.id.directory;
        offset.saturating_add(length)
    }

    pub fn is_there(&self) -> bool {
        self.path.exists()
    }

    pub fn sources(&self) -> &[SourceHead] {
        &self.directory.sources
    }

    fn read(&self, extent: Extent) -> io::Result<Vec<u8>> {
        if extent.length > self.size() {
            return Err(damaged("a block is larger than the file"));
        }
        let mut bytes = vec![0; extent.length as usize];
        self.file.read_exact_at(&mut bytes, extent.offset)?;
        match xxh3_64(&bytes) == extent.checksum {
            true => Ok(bytes),
            false => Err(damaged("a checksum is wrong")),
        }
    }

    pub fn block(&self, extent: Extent) -> io::Result<Vec<Item>> {
        let (bytes, mut items) = (self.read(extent)?, Vec::<Item>::new());
        let mut rest = Cursor(&bytes);
        while !rest.0.is_empty() {
            let source = rest.length().filter(|it| *it < self.sources().len());
            let object = Packed::read(&mut rest, items.last().map(|(_, previous)| previous));
            let item = source.zip(object);
            items.push(item.ok_or_else(|| damaged("an object cannot be read"))?);
        }
        Ok(items)
    }

    /// The blocks of the objects that are neither pods nor parts of services.
    pub fn small_blocks(&self) -> impl Iterator<Item = Extent> {
        self.directory.others.iter().copied()
    }

    /// All other blocks.
    pub fn large_blocks(&self) -> impl Iterator<Item = Extent> {
        let parts = self.directory.parts.iter().map(|(_, extent)| *extent);
        parts.chain(self.directory.pods.iter().copied())
    }

    /// The objects that claim a namespace and name.
    pub fn parts_of(&self, namespace: &[u8], name: &[u8]) -> io::Result<Vec<Item>> {
        let (blocks, hash) = (&self.directory.parts, name_hash(namespace, name));
        let block = blocks[..blocks.partition_point(|(first, _)| *first <= hash)].last();
        let mut items = block.map_or(Ok(Vec::new()), |(_, extent)| self.block(*extent))?;
        items.retain(|(_, object)| {
            (object.claim()).is_some_and(|it| (it.namespace, it.name) == (namespace, name))
        });
        Ok(items)
    }

    /// `known` with the objects of `blocks`.
    pub fn load(
        &self,
        blocks: impl Iterator<Item = Extent>,
        known: &Records,
    ) -> io::Result<Records> {
        let of_source = |head: &SourceHead| Vec::from_iter(known.objects(&head.source).cloned());
        let mut objects = Vec::from_iter(self.sources().iter().map(of_source));
        for extent in blocks {
            for (source, object) in self.block(extent)? {
                objects[source].push(object);
            }
        }
        let mut records = Records::default();
        for (head, objects) in self.sources().iter().zip(objects) {
            records.restore(head, objects);
        }
        Ok(records)
    }
}
