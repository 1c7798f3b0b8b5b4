//! Ends the stay of deleted pods. The leader decides, so every replica forgets them at one log index.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use super::{Informer, Publisher, SinkError, Source};
use crate::model::{ObjectId, Pod, Records, SourceId, Timestamp};

const INTERVAL: Duration = Duration::from_secs(5);

/// How long deleted pods stay, and how many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct History {
    pub retention: Duration,
    pub count: usize,
}

impl Default for History {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(7 * 86_400),
            count: 50_000,
        }
    }
}

impl History {
    pub(super) fn expired(self, records: &Records, now: Timestamp) -> Vec<ObjectId> {
        let pods = records.objects(&Pod::source());
        let mut deleted: Vec<_> = pods
            .filter_map(|object| Some((object.pod()?.deleted?, object.id())))
            .collect();
        deleted.sort_unstable_by_key(|(at, _)| *at);
        let too_old = deleted.partition_point(|(at, _)| now.since(*at) >= self.retention);
        let expired = &deleted[..too_old.max(deleted.len().saturating_sub(self.count))];
        expired.iter().map(|(_, id)| ObjectId::new(id)).collect()
    }
}

/// The informer of pods.
pub struct WithHistory(pub Informer, pub History);

#[async_trait::async_trait]
impl Source for WithHistory {
    fn id(&self) -> SourceId {
        self.0.id()
    }

    fn has_bcs_objects(&self) -> bool {
        false
    }

    fn is_versioned(&self) -> bool {
        true
    }

    async fn probe(&self) -> bool {
        self.0.probe().await
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let expire = async {
            loop {
                tokio::time::sleep(INTERVAL).await;
                publisher
                    .forget(|records| self.1.expired(records, SystemTime::now().into()))
                    .await?;
            }
        };
        tokio::select! {
            stopped = self.0.run(publisher) => stopped,
            stopped = expire => stopped,
        }
    }
}
