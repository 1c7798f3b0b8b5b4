//! Lists objects, from the API server's cache or from etcd.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList, ListMeta};
use kube::client::Body;
use kube::core::{ApiResource, DynamicObject, Resource};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use super::alarm::Alarm;
use super::call::{Caller, REQUEST_TIMEOUT, Retries};
use super::json::Reader;
use super::{Api, ApiError};
use crate::model::SourceVersion as Version;
use crate::source::quoted;

/// Half of client-go's, which halves what a broken page costs.
const PAGE_SIZE: &str = "250";
/// For one reply, however steadily it trickles. An API server itself gives up after a minute.
const LONGEST_PAGE: Duration = Duration::from_secs(300);

pub fn parse_version(text: Option<&str>) -> Result<Version, ApiError> {
    let text = text.unwrap_or_default();
    let invalid = |_| ApiError::Garbled(format!("resourceVersion {}", quoted(text)));
    text.parse().map(Version).map_err(invalid)
}

/// The objects that are listed and watched.
pub struct Collection {
    pub resource: ApiResource,
    /// Without one, those of all namespaces.
    pub namespace: Option<String>,
    /// Such as `labelSelector` and its value.
    pub selectors: Vec<(&'static str, String)>,
}

impl Collection {
    pub fn all(resource: ApiResource) -> Self {
        Self {
            resource,
            namespace: None,
            selectors: Vec::new(),
        }
    }

    pub fn url(&self, parameters: &[(&str, &str)]) -> String {
        let path = DynamicObject::url_path(&self.resource, self.namespace.as_deref());
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.selectors).extend_pairs(parameters);
        format!("{path}?{}", query.finish())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadFrom {
    /// Whatever the API server has in memory, which may be old. It comes in one reply.
    Cache,
    /// The present state, page by page. A recent API server may still spare etcd most of the work.
    Etcd,
}

pub struct List<T> {
    pub version: Version,
    pub items: Vec<T>,
    /// With the objects that were left out of `items`.
    pub count: usize,
}

/// What etcd has now, learned at the price of one object.
#[derive(Clone, Copy)]
pub struct Tally {
    /// Of all kinds together, so a quiet kind's cache is current at an earlier one.
    pub version: Version,
    pub count: Option<usize>,
}

/// Adds what is to be kept of one object.
pub trait Keep<T>: Fn(&RawValue, &mut Vec<T>) -> Result<(), ApiError> + Sync {}
impl<T, F: Fn(&RawValue, &mut Vec<T>) -> Result<(), ApiError> + Sync> Keep<T> for F {}

/// Returns the page's metadata, and how many objects it had.
async fn read_page<T>(
    body: Body,
    items: &mut Vec<T>,
    keep: &impl Keep<T>,
) -> Result<(ListMeta, usize), ApiError> {
    let (mut json, mut metadata, mut count) =
        (Reader::new(body, REQUEST_TIMEOUT), ListMeta::default(), 0);
    json.expect(b'{').await?;
    loop {
        let key: String = json.parse().await?;
        json.expect(b':').await?;
        if key == "metadata" {
            metadata = json.parse().await?;
        } else if key == "items" && json.skip(b'[').await? {
            while !json.skip(b']').await? {
                if count > 0 {
                    json.expect(b',').await?;
                }
                json.value(|item| keep(item, items)).await?;
                count += 1;
            }
        } else {
            json.value(|_| Ok(())).await?;
        }
        if !json.skip(b',').await? {
            json.expect(b'}').await?;
            // A connection is used again only if its reply was read to the end.
            let _ = json.peek().await;
            return Ok((metadata, count));
        }
    }
}

impl Caller<'_> {
    async fn page<T>(
        self,
        url: &str,
        items: &mut Vec<T>,
        keep: &impl Keep<T>,
    ) -> Result<(ListMeta, usize), ApiError> {
        let body = self.get_patiently(url).await?;
        tokio::select! {
            biased;
            page = timeout(LONGEST_PAGE, read_page(body, items, keep)) => {
                page.map_err(|_| ApiError::Broken(format!("it took over {LONGEST_PAGE:?}")))?
            }
            error = self.api.outage_ended(self.alarm) => Err(error),
        }
    }

    /// Every object at one version. A page that is throttled or breaks is asked for again.
    pub async fn list<T>(
        mut self,
        collection: &Collection,
        from: ReadFrom,
        keep: impl Keep<T>,
    ) -> Result<List<T>, ApiError> {
        // The cache ignores the limit, but while it is being filled it refuses a list without one.
        let mut url = match from {
            ReadFrom::Cache => collection.url(&[("limit", PAGE_SIZE), ("resourceVersion", "0")]),
            ReadFrom::Etcd => collection.url(&[("limit", PAGE_SIZE)]),
        };
        self.closes_connection = from == ReadFrom::Cache;
        let (mut items, mut count, mut retries) = (Vec::new(), 0, Retries::default());
        let mut is_first_page = true;
        loop {
            let kept = items.len();
            match self.page(&url, &mut items, &keep).await {
                Ok((metadata, length)) => {
                    let version = parse_version(metadata.resource_version.as_deref())?;
                    count += length;
                    let Some(token) = metadata.continue_.filter(|token| !token.is_empty()) else {
                        return Ok(List {
                            version,
                            items,
                            count,
                        });
                    };
                    url = collection.url(&[("limit", PAGE_SIZE), ("continue", &token)]);
                    (is_first_page, retries) = (false, Retries::default());
                    self.closes_connection = false;
                }
                Err(error) if is_first_page => return Err(error),
                // etcd was compacted between two pages, and would be again. One reply cannot expire.
                Err(ApiError::Expired) => {
                    items.clear();
                    (url, count, is_first_page) = (collection.url(&[]), 0, true);
                    self.closes_connection = true;
                }
                Err(error) if error.is_of_the_connection() => {
                    items.truncate(kept);
                    retries.wait(self, error).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn tally(self, collection: &Collection) -> Result<Tally, ApiError> {
        let (url, ignore) = (
            collection.url(&[("limit", "1")]),
            |_: &RawValue, _: &mut Vec<()>| Ok(()),
        );
        let (metadata, length) = self.page(&url, &mut Vec::new(), &ignore).await?;
        let remaining = match metadata.continue_.is_some_and(|token| !token.is_empty()) {
            true => metadata.remaining_item_count,
            false => Some(0),
        };
        Ok(Tally {
            version: parse_version(metadata.resource_version.as_deref())?,
            count: remaining.and_then(|more| usize::try_from(more).ok()?.checked_add(length)),
        })
    }

    async fn discover<T: DeserializeOwned>(self, path: &str) -> Result<T, ApiError> {
        let mut json = Reader::new(self.get_patiently(path).await?, REQUEST_TIMEOUT);
        let found = json.parse().await?;
        let _ = json.peek().await;
        Ok(found)
    }

    /// Whether a working API server says that it lacks a kind. A 404 alone could be anyone's,
    /// and a 403 comes before it.
    pub async fn lacks(self, resource: &ApiResource) -> Result<bool, ApiError> {
        // The core group is not among the listed ones, and no API server lacks it.
        if resource.group.is_empty() {
            return Ok(false);
        }
        let groups = self.discover::<APIGroupList>("/apis").await?.groups;
        let mut versions = groups.iter().flat_map(|group| &group.versions);
        if !versions.any(|each| each.group_version == resource.api_version) {
            return Ok(!groups.is_empty());
        }
        let path = format!("/apis/{}", resource.api_version);
        let served = self.discover::<APIResourceList>(&path).await?.resources;
        Ok(served.iter().all(|each| each.name != resource.plural))
    }
}

impl Api {
    /// Succeeds if a list from etcd would, or the kind is known to be missing.
    pub(super) async fn check(
        &self,
        collection: &Collection,
        patience: Duration,
    ) -> Result<(), ApiError> {
        let unheard = Alarm::default();
        let caller = Caller {
            deadline: Some(Instant::now() + patience),
            ..Caller::new(self, &unheard)
        };
        let check = async {
            match caller.tally(collection).await {
                Err(ApiError::NotFound | ApiError::Forbidden(_))
                    if caller.lacks(&collection.resource).await? =>
                {
                    Ok(())
                }
                tally => tally.map(drop),
            }
        };
        let checked = timeout(patience, check).await;
        checked.map_err(|_| ApiError::Silent(patience))?
    }
}
