//! Lists and watches one kind, and shrinks each object as it arrives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::model::{
    Aspect, ObjectId, Packed, Records, SourceId, SourceVersion as Version, Timestamp,
};
use crate::source::api::alarm::Alarm;
use crate::source::api::call::Caller;
use crate::source::api::list::{Collection, ReadFrom, Tally, parse_version};
use crate::source::api::watch::{Events, watch};
use crate::source::api::{Api, ApiError, Kind};
use crate::source::{Conversion, Intake};

/// Every object of a kind at one version.
pub struct Listing {
    pub from: ReadFrom,
    pub version: Version,
    /// Sorted by id.
    pub objects: Vec<Packed>,
    /// Of those objects, and of the rejected ones.
    pub problems: BTreeMap<ObjectId, String>,
    /// With the objects that are not served.
    pub count: usize,
    pub started_at: Timestamp,
    pub took: Duration,
}

impl Listing {
    pub fn has(&self, id: &str) -> bool {
        let found = (self.objects).binary_search_by(|each| each.id_bytes().cmp(id.as_bytes()));
        found.is_ok() || self.problems.contains_key(id)
    }
}

/// One source's records at one moment.
pub struct Held {
    pub records: Records,
    pub source: SourceId,
    /// They have every change up to this one.
    pub version: Option<Version>,
}

impl Held {
    /// The record that `new` would leave as it is, if there is one.
    fn same_as(&self, new: &Packed) -> Option<&Packed> {
        let held = self.records.get(&self.source, new.id());
        held.filter(|held| new.adds_nothing_to(held))
    }

    pub fn would_change_by(&self, listing: &Listing) -> bool {
        // A deleted pod is held, and is in no list.
        let is_gone = |object: &Packed| {
            !listing.has(object.id()) && object.pod().is_none_or(|pod| pod.deleted.is_none())
        };
        listing
            .objects
            .iter()
            .any(|new| self.same_as(new).is_none())
            || self.records.objects(&self.source).any(is_gone)
    }
}

/// The conversion is `None` if the object is not to be served.
pub type Converted = (ObjectId, Option<Conversion>);

/// What a list keeps of an object: one of these, or both.
enum Listed {
    Object(Packed),
    Problem(Box<(ObjectId, String)>),
}

impl Listed {
    fn object(&self) -> Option<&Packed> {
        match self {
            Self::Object(object) => Some(object),
            Self::Problem(_) => None,
        }
    }
}

/// The part of an object that the API server vouches for.
#[derive(Deserialize)]
struct Head {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    namespace: String,
    name: String,
    #[serde(default)]
    uid: String,
    resource_version: Option<String>,
}

pub struct Objects {
    pub api: Arc<Api>,
    pub kind: &'static Kind,
    /// It is `None` unless the objects are read for their details.
    pub aspect: Option<Aspect>,
    pub collection: Collection,
    pub intake: Arc<Intake>,
}

impl Objects {
    /// Each object is converted apart, so that none can fail a list.
    fn read(&self, object: &RawValue) -> Result<(Version, Converted), ApiError> {
        let Head { metadata } = serde_json::from_str(object.get())?;
        let conversion = match serde_json::from_str::<Value>(object.get()) {
            Ok(value) => (self.kind.convert)(&value, &self.intake),
            Err(error) => Some(Conversion::rejected(error)),
        };
        let (namespace, name) = (metadata.namespace, metadata.name);
        let id = ObjectId::new(match namespace.is_empty() {
            true => name,
            false if self.kind.is_named_by_uid => format!("{namespace}/{name}/{}", metadata.uid),
            false => format!("{namespace}/{name}"),
        });
        let version = parse_version(metadata.resource_version.as_deref())?;
        Ok((version, (id, conversion)))
    }

    /// Objects equal to one in `held` share its memory.
    pub async fn list(
        &self,
        from: ReadFrom,
        held: &Held,
        alarm: &Alarm,
    ) -> Result<Listing, ApiError> {
        let (started, started_at) = (Instant::now(), SystemTime::now().into());
        let keep = |item: &RawValue, listed: &mut Vec<Listed>| {
            let (_, (id, Some(conversion))) = self.read(item)? else {
                return Ok(());
            };
            let previous = listed.iter().rev().take(2).find_map(Listed::object);
            let object = (conversion.packed(id.as_str())).map(|new| match held.same_as(&new) {
                Some(same) => same.clone(),
                None => new.beside(previous),
            });
            listed.extend(object.map(Listed::Object));
            listed.extend((conversion.problem).map(|cause| Listed::Problem(Box::new((id, cause)))));
            Ok(())
        };
        let caller = Caller::new(&self.api, alarm);
        let list = caller.list(&self.collection, from, keep).await?;
        let mut problems = BTreeMap::new();
        // It takes the list's own memory.
        let mut objects =
            Vec::from_iter(list.items.into_iter().filter_map(|listed| match listed {
                Listed::Object(object) => Some(object),
                Listed::Problem(problem) => problems.insert(problem.0, problem.1).and(None),
            }));
        let end = self.aspect.map(Aspect::end_of_list);
        objects.extend(end.map(|(id, object)| Packed::new(id.as_str(), &object)));
        objects.shrink_to_fit();
        objects.sort_unstable_by(|a, b| a.id_bytes().cmp(b.id_bytes()));
        Ok(Listing {
            from,
            version: list.version,
            objects,
            problems,
            count: list.count,
            started_at,
            took: started.elapsed(),
        })
    }

    pub async fn tally(&self, alarm: &Alarm) -> Result<Tally, ApiError> {
        Caller::new(&self.api, alarm).tally(&self.collection).await
    }

    pub fn watch<'a>(&'a self, from: Version, alarm: &'a Alarm) -> Events<'a, Converted> {
        let caller = Caller::new(&self.api, alarm);
        watch(caller, &self.collection, from, |object| self.read(object))
    }

    pub async fn is_absent(&self, alarm: &Alarm) -> Result<bool, ApiError> {
        let caller = Caller::new(&self.api, alarm);
        caller.lacks(&self.collection.resource).await
    }
}
