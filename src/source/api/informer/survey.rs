//! Decides whether a list from the API server's cache will do, or etcd must be read.
//!
//! The cache answers in one reply, spares etcd, and works while etcd is down. But it may be behind,
//! and its version alone does not say so: a quiet kind's cache stays at the kind's last change.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::objects::{Held, Listing, Objects};
use crate::source::api::ApiError;
use crate::source::api::alarm::Alarm;
use crate::source::api::call::Retries;
use crate::source::api::list::{ReadFrom, Tally};

/// How long a first list waits for etcd's tally, and then for a list from etcd if the cache is in
/// doubt. After that the cache's list is served, and checked in the background.
const TALLY_TIMEOUT: Duration = Duration::from_secs(1);
const DOUBT_TIMEOUT: Duration = Duration::from_secs(5);

/// How sure it is that a list is current.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// It is from etcd, or has reached etcd's version.
    Proven,
    /// It has as many objects as etcd.
    Likely,
    /// etcd did not say.
    Unchecked,
}

pub type Survey = (Listing, Trust);

enum Verdict {
    Take(Trust),
    /// It may lack changes, but would undo none.
    Doubt,
    /// Either the cache is behind the records, or the records are from another etcd, such as the
    /// one before a restore. Only etcd can tell which.
    Refuse,
}

fn judge(cached: &Listing, tally: Option<Tally>, held: &Held, needs_proof: bool) -> Verdict {
    let is_before_held = |version| Some(version) < held.version;
    match tally {
        Some(tally) if is_before_held(tally.version) => Verdict::Refuse,
        _ if is_before_held(cached.version) && held.would_change_by(cached) => Verdict::Refuse,
        None => Verdict::Take(Trust::Unchecked),
        Some(tally) if cached.version >= tally.version => Verdict::Take(Trust::Proven),
        Some(tally) if tally.count == Some(cached.count) && !needs_proof => {
            Verdict::Take(Trust::Likely)
        }
        Some(_) => Verdict::Doubt,
    }
}

impl Objects {
    async fn read_etcd(&self, held: &Held, alarm: &Alarm) -> Result<Survey, ApiError> {
        let listing = self.list(ReadFrom::Etcd, held, alarm).await?;
        Ok((listing, Trust::Proven))
    }

    /// It is `None` if the reply broke off. It may be too long to ever get through, which pages are not.
    async fn read_cache(&self, held: &Held, alarm: &Alarm) -> Result<Option<Listing>, ApiError> {
        match self.list(ReadFrom::Cache, held, alarm).await {
            Err(ApiError::Broken(_)) => Ok(None),
            listing => listing.map(Some),
        }
    }

    /// The list before a watch, which names may be waiting for. `held` gives the present records.
    pub async fn first_list(
        self: &Arc<Self>,
        held: impl Fn() -> Held,
        needs_proof: bool,
        alarm: &Alarm,
    ) -> Result<Survey, ApiError> {
        let (objects, until) = (Arc::clone(self), Instant::now() + TALLY_TIMEOUT);
        let tally = tokio::spawn(async move { objects.tally(&Alarm::default()).await });
        let tally = AbortOnDropHandle::new(tally);
        let Some(cached) = self.read_cache(&held(), alarm).await? else {
            return self.read_etcd(&held(), alarm).await;
        };
        let tally = timeout_at(until, tally).await;
        let tally = tally.ok().and_then(|joined| joined.ok()?.ok());
        // Another writer, such as the log, may have moved the records on during any of these waits.
        let verdict = match judge(&cached, tally, &held(), needs_proof) {
            Verdict::Doubt => match timeout(DOUBT_TIMEOUT, self.read_etcd(&held(), alarm)).await {
                Ok(Ok(survey)) => return Ok(survey),
                _ => judge(&cached, None, &held(), needs_proof),
            },
            verdict => verdict,
        };
        if let Verdict::Take(trust) = verdict {
            return Ok((cached, trust));
        }
        drop(cached);
        self.read_etcd(&held(), alarm).await
    }

    /// A list beside the watch. It waits up to `patience` for etcd, and then does without.
    pub async fn resync(
        &self,
        held: &Held,
        needs_proof: bool,
        patience: Duration,
        alarm: &Alarm,
    ) -> Result<Survey, ApiError> {
        // The tally comes first, so that a busy kind's cache has passed it by the time of the list.
        let (until, mut retries) = (Instant::now() + patience, Retries::default());
        let tally = loop {
            match self.tally(alarm).await {
                Ok(tally) => break Some(tally),
                Err(error) => sleep(retries.pause_after(error, alarm)).await,
            }
            if Instant::now() >= until {
                break None;
            }
        };
        if let Some(cached) = self.read_cache(held, alarm).await?
            && let Verdict::Take(trust) = judge(&cached, tally, held, needs_proof)
        {
            return Ok((cached, trust));
        }
        self.read_etcd(held, alarm).await
    }

    /// Whether etcd is now behind the records. A watch from their version would be accepted, and
    /// stay silent. If etcd does not say, the next resync will.
    pub async fn is_restored(&self, held: &Held) -> bool {
        let tally = self.tally(&Alarm::default()).await;
        tally.is_ok_and(|tally| Some(tally.version) < held.version)
    }
}
