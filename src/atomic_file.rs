//! Replaces a file so that, whenever the machine stops, it is either the old one or the whole new one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Who may read the new file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner = 0o600,
    AsTheUmaskSays = 0o666,
}

/// `write` fills the empty file at the path that it gets. The change is on the disk when this returns.
pub fn replace<T>(
    path: &Path,
    readers: Readers,
    write: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let new = path.with_added_extension("new");
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    let file = options.mode(readers as u32).open(&new)?;
    let written = write(&new).and_then(|it| file.sync_all().map(|()| it));
    // On a full disk, others need the room.
    let written = written.inspect_err(|_| drop(fs::remove_file(&new)))?;
    fs::rename(&new, path)?;
    File::open(path.with_file_name("."))?.sync_all()?;
    Ok(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        replace(&path, Readers::Owner, |new| fs::write(new, "old")).unwrap();
        let half = |new: &Path| fs::write(new, "ne").and(Err::<(), _>(io::Error::other("full")));
        assert!(replace(&path, Readers::Owner, half).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
