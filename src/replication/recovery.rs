//! Doing without a data directory that cannot be used, and going back to it once it can.
//!
//! Nothing is written to such a directory, unless it is damaged scratch space. The log is in memory meanwhile: a lone node leads it, and
//! a member follows its group as a learner.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::disk::{Disk, LogChange, Opening};
use super::first_opening::{FirstOpening, OPEN_TIMEOUT};
use super::format::Entry;
use super::types::{GroupId, Member};
use super::{OpenError, Options, Replica, data_dir, lock};
use crate::model::{Command, DomainEntry, Records, encode};
use crate::source::{Fingerprint, fingerprint};
use crate::state::State;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How many of a directory's files are looked at for a change.
const MAX_FILES: usize = 64;

/// What a voter is called while it has no directory. Its own place is kept for it.
pub(super) fn stand_in_name(name: &str) -> String {
    format!("{name}-diskless")
}

type Listing = Vec<(PathBuf, Fingerprint)>;

/// The way back to the data directory.
pub struct Recovery {
    options: Options,
    state: Arc<State>,
    /// The attempt that has not ended yet.
    opening: Option<Opening>,
    /// The files that were found damaged. Checking reads them whole, so it waits for a change.
    damaged: Option<Listing>,
}

/// The directory, opened.
pub struct Mended(Disk);

async fn list(directory: &Path) -> Listing {
    let directory = directory.to_owned();
    let list = move || {
        let files = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let paths = files.take(MAX_FILES).map(|file| file.path()).sorted();
        paths.map(|it| (it.clone(), fingerprint(&it))).collect()
    };
    spawn_blocking(list).await.unwrap_or_default()
}

/// Nobody can be asked to mend scratch space, and all that it held can be listed again.
async fn set_aside(directory: &Path) -> bool {
    let directory = directory.to_owned();
    let moved = spawn_blocking(move || data_dir::set_aside(&directory)).await;
    let folder = moved.ok().and_then(Result::ok);
    let report =
        |to: &_| tracing::warn!(?to, "moved the damaged log aside, and begins an empty one");
    folder.inspect(report).is_some()
}

/// What can be read of a directory that is read-only, or has lost only its last writes or its snapshot.
#[derive(Default)]
struct Remains {
    records: Records,
    other_voters: Vec<SocketAddr>,
}

fn salvage(directory: &Path) -> Option<Remains> {
    let (disk, mut remains) = (Disk::remains_in(directory)?, Remains::default());
    let head = disk.snapshot_head().ok()?;
    let last = (head.as_ref()).and_then(|head| Some(head.last?.index));
    remains.other_voters = head.map_or(Vec::new(), |it| it.members.other_voters(disk.node()));
    // Custom domains exist nowhere else, and what is held of them is never taken for all. Of any other
    // source, a part would deny the rest.
    let domains = DomainEntry::source();
    let loaded = disk.load_snapshot(directory, |_, _, small| {
        remains.records.take_source(&domains, small);
        Ok(())
    });
    let is_whole = loaded.is_ok();
    if let Ok(Some(snapshot)) = loaded {
        remains.records = snapshot.records;
    }
    let take = |entry: Entry| {
        if let Some(members) = entry.members() {
            remains.other_voters = members.other_voters(disk.node());
        } else if let Some(command) = entry.into_command()
            && (is_whole || *command.source() == domains)
        {
            remains.records.apply(command);
        }
    };
    disk.for_each_after(last, take).ok()?;
    Some(remains)
}

/// Makes an empty `disk` a group of one that has `records`. They are written in one transaction,
/// so that neither a query nor a restart can find a part of them and take it for all.
pub(super) async fn found_with(
    disk: Disk,
    options: &Options,
    group: GroupId,
    records: Records,
) -> Result<Disk, OpenError> {
    let member = Member {
        name: options.name.clone(),
        address: options.peering.as_ref().map(|peering| peering.address),
        learner: false,
    };
    let write = move || {
        let log = Entry::founding(
            disk.node(),
            member,
            records.to_batches().map(Command::Write),
        );
        let log = LogChange::Append(log.map(|it| (it.position.index, encode(&it))).collect());
        disk.save_group(group)?;
        disk.change_log([&log].into_iter()).map(|()| disk)
    };
    let written = async { spawn_blocking(write).await?.map_err(io::Error::other) };
    (written.await).map_err(|cause| OpenError::io(&options.directory, cause))
}

impl Replica {
    /// Like [`Self::open`], but after an error that `is_bearable`, the log is kept in memory.
    pub async fn open_or_stand_in(
        opening: FirstOpening,
        options: Options,
        state: Arc<State>,
        is_bearable: impl Fn(&OpenError) -> bool,
    ) -> Result<(Self, Option<Recovery>), OpenError> {
        let directory = options.directory.clone();
        let mut recovery = Recovery {
            options,
            state,
            opening: None,
            damaged: None,
        };
        let mut is_readable = false;
        let opened = match opening.finish().await {
            Ok(opened) => opened,
            Err(overdue) if is_bearable(&OpenError::Slow(directory.clone())) => {
                (recovery.opening, is_readable) = (Some(overdue.opening), overdue.is_readable);
                Err(OpenError::Slow(directory.clone()))
            }
            Err(overdue) => overdue.opening.await,
        };
        let (options, state) = (recovery.options.clone(), Arc::clone(&recovery.state));
        let error = match async { Self::start(opened?, options, state).await }.await {
            Ok(replica) => return Ok((replica, None)),
            Err(error) if is_bearable(&error) => error,
            Err(error) => return Err(error),
        };
        let may_have_remains =
            is_readable || matches!(error, OpenError::Damaged { .. } | OpenError::Io { .. });
        let salvage = spawn_blocking(move || may_have_remains.then(|| salvage(&directory))?);
        let salvaged = timeout(OPEN_TIMEOUT, salvage).await.ok();
        let salvaged = salvaged.and_then(Result::ok).flatten().unwrap_or_default();
        let replica = recovery.stand_in(salvaged, &error).await?;
        Ok((replica, Some(recovery)))
    }
}

impl Recovery {
    /// Serves the records of `remains` until the log in memory has caught up.
    async fn stand_in(&self, remains: Remains, cause: &OpenError) -> Result<Replica, OpenError> {
        let (options, state) = (self.options.clone(), Arc::clone(&self.state));
        let unusable = |cause| OpenError::io(&options.directory, io::Error::other(cause));
        let mut disk = Disk::in_memory().map_err(unusable)?;
        if options.peering.is_none() {
            disk = found_with(disk, &options, GroupId::random(), remains.records.clone()).await?;
        }
        state.hold(remains.records);
        let replica = Replica::start(disk, options, state).await?;
        replica.set_seeds(remains.other_voters);
        report(&replica, cause);
        Ok(replica)
    }

    /// Waits until the directory can be opened, and keeps the status of `stand_in` true meanwhile.
    pub async fn mended(&mut self, stand_in: &Replica) -> Mended {
        let (directory, mut last) = (&self.options.directory, None);
        loop {
            while self.opening.is_none() {
                sleep(RETRY_PAUSE).await;
                let is_disposable =
                    self.options.is_scratch && !self.state.applied().serves_domains();
                if is_disposable && self.damaged.is_some() && set_aside(directory).await {
                    self.damaged = None;
                }
                let now = Some(list(directory).await);
                // Somebody may be in the middle of moving its files.
                if now == last && now != self.damaged {
                    self.opening = Some(Disk::open_aside(directory, Default::default()));
                }
                last = now;
            }
            let Some(opening) = self.opening.take() else {
                continue;
            };
            match opening.await {
                Ok(disk) => return Mended(disk),
                Err(error) => {
                    let lasts = matches!(error, OpenError::Damaged { .. });
                    self.damaged = last.clone().filter(|_| lasts);
                    report(stand_in, &error);
                }
            }
        }
    }

    /// Ends `stand_in`, and starts the log in the directory, or if that fails, in memory again.
    /// Queries keep their records throughout.
    pub async fn switch(
        &mut self,
        stand_in: &Replica,
        Mended(disk): Mended,
    ) -> Result<Replica, OpenError> {
        let members = stand_in.status().members.into_iter();
        let voters = members.filter_map(|it| it.address.filter(|_| it.voter));
        let other_voters = Vec::from_iter(voters.chain(lock(&stand_in.core.seeds).clone()));
        let (mut options, mut would_found) = (self.options.clone(), true);
        if let Some(peering) = &mut options.peering {
            // With an empty directory and no members to join through, it would found a second group.
            if peering.join.is_empty() && !peering.is_steered {
                peering.join.clone_from(&other_voters);
            }
            would_found = peering.join.is_empty() && !peering.is_steered;
        }
        stand_in.shutdown().await;
        let records = self.state.hold_served();
        let start = async {
            let disk = match would_found && disk.log_ends().is_ok_and(|(_, last)| last.is_none()) {
                true => found_with(disk, &options, GroupId::random(), records.clone()).await?,
                false => disk,
            };
            Replica::start(disk, options, Arc::clone(&self.state)).await
        };
        match start.await {
            Ok(replica) => {
                tracing::info!("the data directory is in use again");
                Ok(replica)
            }
            Err(error) => {
                self.damaged = Some(list(&self.options.directory).await);
                let remains = Remains {
                    records,
                    other_voters,
                };
                self.stand_in(remains, &error).await
            }
        }
    }
}

fn report(replica: &Replica, cause: &OpenError) {
    let error = cause.to_string();
    if lock(&replica.core.directory_error)
        .replace(error.clone())
        .as_ref()
        != Some(&error)
    {
        tracing::error!(
            error,
            "serving without the data directory, which is left as it is"
        );
    }
}
