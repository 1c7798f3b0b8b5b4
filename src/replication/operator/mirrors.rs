//! The Secret with the mirrors' certificates. The leader fills it, and all voters and mirrors read it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::sleep;

use super::{INTERVAL, Operator, OwnObjects};
use crate::BoxError;
use crate::replication::{Certificates, Replica, Tls};

const SUFFIX: &str = "mirrors";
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
    pub(super) async fn admit_mirrors(&self, replica: &Replica) {
        while let Some(tls) = replica.tls() {
            let outcome = self.objects.admit_mirrors(tls, replica.leads()).await;
            // An installation without mirrors need not have the Secret.
            let outcome = outcome.inspect_err(|error| {
                tracing::debug!(error = error.to_string(), "cannot admit mirrors");
            });
            sleep(match outcome {
                Ok(false) => INTERVAL,
                Ok(true) => RECHECK,
                Err(_) => RECHECK / 6,
            })
            .await;
        }
    }
}
