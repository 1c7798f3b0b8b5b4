//! `bcsdns certificates`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use itertools::Itertools;

use super::Failure;
use crate::replication::{Certificates, Holder, Tls};

fn create(folder: &Path, files: &[(&str, Vec<u8>)]) -> Result<(), Failure> {
    let create = || {
        fs::create_dir_all(folder)?;
        for (name, contents) in files {
            let mode = if name.ends_with(".key") { 0o600 } else { 0o644 };
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(folder.join(name))?;
            file.write_all(contents)?;
            file.sync_all()?;
        }
        io::Result::Ok(())
    };
    create().map_err(|cause| format!("cannot write to {folder:?}: {cause}"))?;
    let names = files.iter().map(|(name, _)| name).join(", ");
    Ok(writeln!(io::stdout(), "wrote {names} to {folder:?}")?)
}

/// A group would split if its certificates were replaced, so those that are there stay.
pub fn write(folder: &Path, mirrors: Option<&Path>) -> Result<(), Failure> {
    if mirrors == Some(folder) {
        return Err("--mirrors needs a folder of its own".into());
    }
    match Tls::load(folder, Holder::Member, true)?.is_waiting() {
        true => create(folder, &Vec::from_iter(Certificates::generate()?.files()))?,
        false => writeln!(io::stdout(), "{folder:?} has certificates already")?,
    }
    let Some(mirrors) = mirrors else {
        return Ok(());
    };
    let group = Tls::load(folder, Holder::Member, false)?.current()?;
    if let Ok(held) = Tls::load(mirrors, Holder::Mirror, true)?.current() {
        if held.holder == Holder::Member || held.mirrors_authority != group.mirrors_authority {
            let advice = "remove it, or name another folder";
            return Err(
                format!("{mirrors:?} is not for the mirrors of {folder:?}; {advice}").into(),
            );
        }
        return Ok(writeln!(
            io::stdout(),
            "{mirrors:?} has certificates already"
        )?);
    }
    let earlier = folder.join(Certificates::MIRRORS_FILE);
    if earlier.exists() {
        let advice = "copy their folder, or remove that file to shut them out";
        return Err(format!("{earlier:?} is the authority of other mirrors; {advice}").into());
    }
    let mut files = Certificates::for_mirrors(group.authority.clone())?;
    create(mirrors, &files)?;
    files.retain(|(name, _)| *name == Certificates::MIRRORS_FILE);
    create(folder, &files)
}
