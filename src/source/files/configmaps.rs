//! The same files as in the zones folder, from the keys of labelled ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use tokio::time::timeout;

use super::RETRY;
use super::load::{Files, load};
use super::scan::{Contents, FileReader, guarded};
use super::text::{Input, ReadError};
use crate::model::SourceId;
use crate::source::{Api, Intake, Publisher, Reflector, SinkError, Source};

const LABEL: &str = "bcsdns/zone";
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Between a ConfigMap's name and a key, neither of which can have it.
const SEPARATOR: char = ':';

pub struct ConfigMaps {
    pub api: Arc<Api>,
    pub namespace: String,
    pub intake: Arc<Intake>,
}

/// kubectl puts a file that is not UTF-8 under `binaryData`.
fn read(name: &str, map: &DynamicObject, reader: &FileReader) -> Vec<(String, Contents)> {
    let entries = |section| {
        map.data[section]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    let plain = entries("data").map(|(key, text)| (key, Ok(text.into())));
    let binary = entries("binaryData").map(|(key, text)| {
        (
            key,
            BASE64_STANDARD
                .decode(text)
                .map_err(|_| ReadError::Encoding),
        )
    });
    let parse = |(key, bytes): (&String, Result<Vec<u8>, _>)| {
        let file = format!("{name}{SEPARATOR}{key}");
        let contents = guarded(&file, || {
            reader.parse(None, &file, key, Input::Bytes(&bytes?))
        });
        (file, contents)
    };
    plain.chain(binary).map(parse).collect()
}

impl ConfigMaps {
    fn reflector(&self) -> Reflector {
        Reflector::new(
            ApiResource::erase::<ConfigMap>(&()),
            Some(&self.namespace),
            watcher::Config::default().labels(LABEL),
        )
    }

    async fn follow(
        &self,
        reflector: &Reflector,
        publisher: &Publisher<'_>,
    ) -> Result<Infallible, SinkError> {
        let (mut reflected, mut loaded) = (
            reflector.subscribe(),
            None::<BTreeMap<_, Arc<DynamicObject>>>,
        );
        loop {
            let _ = timeout(RETRY, reflected.changed()).await;
            let now = reflected.borrow_and_update().clone();
            match &now.error {
                Some(error) => publisher.failed(&std::io::Error::other(&**error)),
                None => publisher.recovered(),
            }
            // These records have no version to compare with, so the cache may only fill a void.
            let is_void = publisher.records().synced_at(&self.id()).is_none();
            let is_news =
                now.is_whole && (now.error.is_none() || loaded.as_ref() != Some(&now.objects));
            if !(is_news || now.is_from_cache && is_void) {
                continue;
            }
            let mut changed = now.objects.clone();
            let reader = FileReader {
                intake: Arc::clone(&self.intake),
                source: self.id(),
                held: publisher.records(),
            };
            changed.retain(|name, map| {
                loaded
                    .as_ref()
                    .and_then(|all| all.get(name))
                    .is_none_or(|old| {
                        old.metadata.resource_version != map.metadata.resource_version
                    })
            });
            let unchanged = now.objects.keys().filter(|it| !changed.contains_key(*it));
            let unchanged = BTreeSet::from_iter(unchanged.cloned());
            let read = tokio::task::spawn_blocking(move || {
                changed
                    .iter()
                    .flat_map(|(name, map)| read(name, map, &reader))
                    .collect()
            });
            let read = read.await.map_err(|panic| SinkError(panic.into()))?;
            let exists = Box::new(move |file: &str| {
                (file.split_once(SEPARATOR)).is_some_and(|(name, _)| unchanged.contains(name))
            });
            load(publisher, Files { read, exists }, loaded.is_none()).await?;
            loaded = Some(now.objects);
        }
    }
}

#[async_trait::async_trait]
impl Source for ConfigMaps {
    fn id(&self) -> SourceId {
        SourceId::local(SourceId::CONFIGMAPS)
    }

    fn has_bcs_objects(&self) -> bool {
        true
    }

    fn is_versioned(&self) -> bool {
        false
    }

    async fn probe(&self) -> bool {
        self.reflector()
            .check(&self.api, PROBE_TIMEOUT)
            .await
            .is_ok()
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let reflector = self.reflector();
        tokio::select! {
            never = reflector.run(&self.api) => Ok(never),
            stopped = self.follow(&reflector, publisher) => stopped,
        }
    }
}
