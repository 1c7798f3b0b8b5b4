//! The Secret with the mirrors' certificates. The leader fills it, and all voters and mirrors read it.
//! Each voter also names a few of its followers there, for the others to follow if the group is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::{INTERVAL, Operator, OwnObjects};
use crate::BoxError;
use crate::replication::{Certificates, MAX_VOTERS, Replica, Tls};

const SUFFIX: &str = "mirrors";
/// A voter's key is this and its name. It has the lowest addresses, as those seldom change.
const SIBLINGS: &str = "siblings.";
const SIBLINGS_EACH: usize = 5;
/// Every kubelet with a mirror gets each write, so a voter makes at most one in this time.
const SIBLINGS_PAUSE: Duration = Duration::from_secs(5);
/// How often the Secret is read once it is filled, or if it cannot be read.
const RECHECK: Duration = Duration::from_secs(60);

/// The files in it that are not empty, by name.
fn files(secret: &Secret) -> BTreeMap<&str, Vec<u8>> {
    let all = secret.data.iter().flatten();
    let filled = all.filter(|(_, ByteString(bytes))| !bytes.is_empty());
    BTreeMap::from_iter(filled.map(|(name, bytes)| (name.as_str(), bytes.0.clone())))
}

impl OwnObjects {
    /// The kubelet takes a minute to show a Secret that was empty when the pod started.
    pub async fn take_mirrors_certificates(&self, tls: &Tls) -> Result<(), BoxError> {
        let (secret, set) = (self.get(SUFFIX).await?, &self.set);
        let files = files(&secret);
        if files.is_empty() {
            return Err(format!("the leader has not filled the Secret {set}-{SUFFIX} yet").into());
        }
        let unusable = |cause| format!("cannot use the Secret {set}-{SUFFIX}: {cause}").into();
        tls.stand_in(files).map_err(unusable)
    }

    /// The mirrors that the voters have named, in the same order for everyone.
    pub async fn siblings(&self) -> Result<Vec<SocketAddr>, BoxError> {
        let secret = self.get(SUFFIX).await?;
        let mut all = BTreeSet::new();
        for (_, bytes) in files(&secret)
            .into_iter()
            .filter(|it| it.0.starts_with(SIBLINGS))
        {
            all.extend(
                String::from_utf8_lossy(&bytes)
                    .lines()
                    .flat_map(str::parse::<SocketAddr>),
            );
        }
        Ok(all.into_iter().take(SIBLINGS_EACH * MAX_VOTERS).collect())
    }

    /// Returns whether they are in the Secret now.
    async fn name_siblings(&self, voter: &str, addresses: &str) -> Result<bool, BoxError> {
        let mut secret: Secret = self.get(SUFFIX).await?;
        let (key, value) = (format!("{SIBLINGS}{voter}"), ByteString(addresses.into()));
        let Some(data) = secret.data.as_mut().filter(|data| !data.is_empty()) else {
            return Ok(false);
        };
        Ok(data.insert(key, value.clone()) == Some(value) || self.replace(&secret).await?)
    }

    /// Returns whether the Secret is filled. The leader also keeps the group's authority in it current.
    async fn admit_mirrors(&self, tls: &Tls, leads: bool) -> Result<bool, BoxError> {
        let Ok(keys) = tls.current() else {
            return Ok(false);
        };
        let (mut secret, group_file) = (self.get::<Secret>(SUFFIX).await?, Certificates::FILES[0]);
        let mut held = files(&secret);
        let mirrors = held.remove_entry(Certificates::MIRRORS_FILE);
        let missing = match mirrors {
            None if held.is_empty() => Certificates::for_mirrors(keys.authority.clone())?,
            _ if held.get(group_file) == Some(&keys.authority) => Vec::new(),
            _ => vec![(group_file, keys.authority.clone())],
        };
        let is_filled = mirrors.is_some();
        tls.stand_in(mirrors)?;
        if !leads || missing.is_empty() {
            return Ok(is_filled || !held.is_empty());
        }
        let missing = (missing.into_iter()).map(|(name, bytes)| (name.into(), ByteString(bytes)));
        secret.data.get_or_insert_default().extend(missing);
        if self.replace(&secret).await? {
            tracing::info!(set = self.set, "wrote the mirrors' certificates");
        }
        Ok(false)
    }
}

impl Operator {
    /// Runs until it is dropped.
    pub(super) async fn tend_mirrors(&self, replica: &Replica) {
        tokio::join!(self.admit_mirrors(replica), self.name_siblings(replica));
    }

    async fn admit_mirrors(&self, replica: &Replica) {
        let Some(tls) = replica.tls() else {
            return;
        };
        // The data directory has a copy, for a restart without the API server.
        let copy = replica
            .core
            .options
            .directory
            .join(Certificates::MIRRORS_FILE);
        let path = copy.clone();
        let read = spawn_blocking(move || crate::small_file::read(&path).ok());
        let mut kept = timeout(INTERVAL, read)
            .await
            .ok()
            .and_then(Result::ok)
            .flatten();
        // A damaged copy is replaced below.
        let _ = tls.stand_in(kept.clone().map(|it| (Certificates::MIRRORS_FILE, it)));
        loop {
            let outcome = self.objects.admit_mirrors(tls, replica.leads()).await;
            let held = tls.current().map(|keys| keys.mirrors_authority.clone());
            let is_news = |it: &Vec<u8>| !it.is_empty() && kept.as_ref() != Some(it);
            if let Some(new) = held
                .ok()
                .filter(is_news)
                .filter(|_| replica.has_directory())
            {
                let copy = copy.clone();
                kept = Some(new.clone());
                spawn_blocking(move || std::fs::write(copy, new));
            }
            sleep(match outcome {
                Ok(false) => INTERVAL,
                Ok(true) => RECHECK,
                // An installation without mirrors need not have the Secret.
                Err(error) => {
                    tracing::debug!(%error, "cannot admit mirrors");
                    RECHECK / 6
                }
            })
            .await;
        }
    }

    async fn name_siblings(&self, replica: &Replica) {
        let (options, mut named, mut named_at) =
            (&replica.core.options, String::new(), Instant::now());
        while let Some(peering) = &options.peering {
            sleep(SIBLINGS_PAUSE).await;
            let lowest = peering
                .followers
                .siblings()
                .into_iter()
                .take(SIBLINGS_EACH)
                .join("\n");
            // Followers leave a voter that is in trouble, and then need the names most.
            if lowest.is_empty()
                || !replica.is_level()
                || (lowest == named && named_at.elapsed() < RECHECK)
            {
                continue;
            }
            match self.objects.name_siblings(&options.name, &lowest).await {
                Ok(true) => (named, named_at) = (lowest, Instant::now()),
                Ok(false) => {}
                Err(error) => tracing::debug!(%error, "cannot name the mirrors' siblings"),
            }
        }
    }
}
