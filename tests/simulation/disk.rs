//! A pod's volume, and what a power cut or decay does to it. preload/disk.c describes the notes that
//! this reads.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

const DATA: &str = "data";
const UNSYNCED: &str = "unsynced";
/// A disk writes this much whole or not at all.
const SECTOR: usize = 512;

/// It holds the pod's working directory.
pub struct Volume(pub PathBuf);

fn take_number(bytes: &mut &[u8]) -> usize {
    let number = bytes.split_off(..size_of::<u64>()).unwrap();
    u64::from_ne_bytes(number.try_into().unwrap()) as usize
}

/// What a file had at its last sync, given what it has now and the notes of its writes since.
fn as_last_synced(now: &[u8], mut notes: &[u8]) -> Vec<u8> {
    let (length, mut writes) = (take_number(&mut notes), Vec::new());
    while !notes.is_empty() {
        let (offset, length) = (take_number(&mut notes), take_number(&mut notes));
        writes.push((offset, notes.split_off(..length).unwrap()));
    }
    let mut bytes = now.to_vec();
    for (offset, old) in writes.into_iter().rev() {
        bytes.resize(bytes.len().max(offset + old.len()), 0);
        bytes[offset..][..old.len()].copy_from_slice(old);
    }
    bytes.truncate(length);
    bytes
}

/// Has either length, and each sector of either. A sector is the new one with the chance `share`.
fn tear(old: &[u8], new: &[u8], share: f64) -> Vec<u8> {
    let is_new = || fastrand::f64() < share;
    let mut torn = old.to_vec();
    torn.resize(if is_new() { new.len() } else { old.len() }, 0);
    for (sector, written) in torn.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        let length = sector.len().min(written.len());
        if sector[..length] != written[..length] && is_new() {
            sector[..length].copy_from_slice(&written[..length]);
        }
    }
    torn
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    paths.filter(|path| path.is_file()).sorted().collect()
}

impl Volume {
    fn empty(&self, folder: &str) {
        let _ = fs::remove_dir_all(self.0.join(folder));
        fs::create_dir_all(self.0.join(folder)).unwrap();
    }

    pub fn wipe(&self) {
        self.empty(DATA);
        self.write_back();
    }

    /// Makes every write so far durable, as the kernel does after a while.
    pub fn write_back(&self) {
        self.empty(UNSYNCED);
    }

    /// Loses none, some or all of what has not been synced. The process must be dead.
    pub fn lose_power(&self) {
        let names = fs::read_to_string(self.0.join(UNSYNCED).join("names")).unwrap_or_default();
        // A file system's journal keeps such changes in their order.
        let lost = fastrand::usize(..=names.lines().count());
        for line in names.lines().rev().take(lost) {
            let path = |field: &str| (!field.is_empty()).then(|| self.0.join(field));
            let [from, to, kept] = line.split('\t').map(path).collect_array().unwrap();
            match (&from, &to) {
                (Some(from), Some(to)) => fs::rename(to, from).unwrap(),
                (None, Some(created)) => fs::remove_file(created).unwrap(),
                _ => {}
            }
            if let Some(kept) = kept {
                fs::rename(kept, to.or(from).unwrap()).unwrap();
            }
        }
        let share = fastrand::choice([0.0, 0.0, 0.5, 0.9, 1.0]).unwrap();
        for file in files_in(&self.0.join(DATA)) {
            let inode = format!("{:016x}", file.metadata().unwrap().ino());
            if let Ok(notes) = fs::read(self.0.join(UNSYNCED).join(inode)) {
                let new = fs::read(&file).unwrap();
                fs::write(file, tear(&as_last_synced(&new, &notes), &new, share)).unwrap();
            }
        }
        self.write_back();
    }

    /// Flips bits in one file, cuts it short or removes it, and says which. The process must be dead.
    pub fn damage(&self) -> String {
        self.write_back();
        let Some(file) = fastrand::choice(files_in(&self.0.join(DATA))) else {
            return "has no file".into();
        };
        let mut bytes = fs::read(&file).unwrap();
        let how = match fastrand::u8(..5) {
            0 => {
                fs::remove_file(&file).unwrap();
                return format!("loses {}", file.display());
            }
            1 => {
                bytes.truncate(fastrand::usize(..=bytes.len()));
                "is cut short"
            }
            _ => {
                // Most of a database's zeros are unused room.
                let used = Vec::from_iter(bytes.iter().positions(|byte| *byte != 0));
                for at in (0..1 << fastrand::u8(..8)).flat_map(|_| fastrand::choice(&used)) {
                    bytes[*at] ^= 1 << fastrand::u8(..8);
                }
                "has flipped bits"
            }
        };
        fs::write(&file, bytes).unwrap();
        format!("finds that {} {how}", file.display())
    }
}

#[test]
fn overlapping_writes_a_longer_file_and_a_shorter_one_are_all_undone() {
    let note =
        |offset: u64, old: &[u8]| [&offset.to_ne_bytes(), &old.len().to_ne_bytes(), old].concat();
    // "abcdef" became "aXYdef", then "aXZZef", then "aXZZ", and then "aXZZ123".
    let writes = [note(1, b"bc"), note(2, b"Yd"), note(4, b"ef")].concat();
    let notes = [&6_u64.to_ne_bytes(), &writes[..]].concat();
    assert_eq!(as_last_synced(b"aXZZ123", &notes), b"abcdef");

    let (old, new) = ([1; 64 * SECTOR], [2; 64 * SECTOR]);
    assert_eq!([0.0, 1.0].map(|share| tear(&old, &new, share)), [old, new]);
    let torn = tear(&old, &new, 0.5);
    assert!(torn.contains(&1) && torn.contains(&2));
    assert!(torn.chunks(SECTOR).all(|it| it.iter().all_equal()));
}
