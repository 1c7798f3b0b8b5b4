//! A copy of the records in one file, and a new group made from it.
//!
//! The file is a line with the format version, a checksum, and the batches that build the records.
//! It has nothing of the group that it came from, and each zone is one object in it, so that the
//! releases of format 2 can restore it too.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{Options, Replica, format};
use crate::config::{NeedsPersistence, is_scratch_in_environment};
use crate::model::{Batch, Command, DomainEntry, Records, encode};
use crate::state::State;

const MAGIC: &str = "bcsdns snapshot ";
const VERSION: u32 = 2;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a bcsdns snapshot")]
    NotOne,
    #[error("it has format version {0} and this bcsdns reads up to {VERSION}; use a newer release")]
    Newer(u32),
    #[error("it is damaged or cut short; use another copy")]
    Damaged,
}

pub struct Backup(pub(super) Vec<Batch>);

impl Backup {
    /// The checksum comes first, so the records are encoded twice, one batch at a time.
    pub fn write(records: &Records, mut out: impl Write) -> io::Result<()> {
        let records = records.with_whole_zones();
        let count = u32::try_from(records.to_batches().count()).map_err(io::Error::other)?;
        let body = || {
            // MessagePack's header of a list.
            let list = [&[0xdd][..], &count.to_be_bytes()].concat();
            [list]
                .into_iter()
                .chain(records.to_batches().map(|batch| encode(&batch)))
        };
        let mut checksum = Xxh3::new();
        body().for_each(|bytes| checksum.update(&bytes));
        out.write_all(&Self::head(checksum.digest128()))?;
        body().try_for_each(|bytes| out.write_all(&bytes))
    }

    pub(super) fn head(checksum: u128) -> Vec<u8> {
        [
            format!("{MAGIC}{VERSION}\n").as_bytes(),
            &checksum.to_be_bytes(),
        ]
        .concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BackupError> {
        let rest = bytes.strip_prefix(MAGIC.as_bytes());
        let mut parts = rest.ok_or(BackupError::NotOne)?.splitn(2, |&b| b == b'\n');
        let version = parts.next().and_then(|text| str::from_utf8(text).ok());
        let version = version.and_then(|text| text.parse().ok());
        match (version, parts.next().and_then(<[u8]>::split_first_chunk)) {
            (Some(version), _) if version > VERSION => Err(BackupError::Newer(version)),
            (Some(version), Some((sum, body)))
                if version > 0 && u128::from_be_bytes(*sum) == xxh3_128(body) =>
            {
                let batches = format::decode(body);
                batches.map(Self).map_err(|_| BackupError::Damaged)
            }
            _ => Err(BackupError::Damaged),
        }
    }

    pub fn object_count(&self) -> usize {
        self.0.iter().map(|batch| batch.changes.len()).sum()
    }

    /// Makes `directory` the only member of a new group that holds these records. In a pod that
    /// runs with `--scratch`, it refuses custom domains.
    pub async fn restore(self, directory: &Path) -> Result<(), Box<dyn Error + Send + Sync>> {
        let has_domains = |it: &Batch| it.source == DomainEntry::source() && !it.changes.is_empty();
        if is_scratch_in_environment() && self.0.iter().any(has_domains) {
            return Err(NeedsPersistence.into());
        }
        if super::data_dir::is_in_use(directory) {
            let advice = "move it aside, or name an empty one with --data-dir";
            return Err(format!("the data directory {directory:?} has data; {advice}").into());
        }
        // The node lists itself under its real name when it is first served.
        let options = Options::alone(directory, "restored");
        let replica = Replica::open(options, State::new(Default::default())).await?;
        let leader = replica.next_leadership().await?;
        for batch in self.0 {
            leader.commit(Command::Write(batch)).await?;
        }
        replica.shutdown().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{endpoints, put, write};

    #[test]
    fn a_file_with_any_byte_changed_or_missing_is_refused() {
        let mut records = Records::default();
        records.apply(write("api", [put("a", endpoints("a/b", &["192.0.2.1"]))]));
        let mut whole = Vec::new();
        Backup::write(&records, &mut whole).unwrap();
        assert_eq!(Backup::decode(&whole).unwrap().object_count(), 1);
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(Backup::decode(&changed).is_err() && Backup::decode(&whole[..at]).is_err());
        }
        let newer = Backup::decode(b"bcsdns snapshot 3\n").err();
        assert_eq!(newer, Some(BackupError::Newer(3)));
    }
}
