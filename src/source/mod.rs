//! Turns informer events and files into changes.

mod api;
mod bcs;
mod details;
mod field;
mod files;
mod history;
mod kubernetes;
mod members;
mod namespace;
mod parts;
mod pod;
mod publisher;
mod report;

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

pub use api::{
    Api, ApiAccess, ApiError, ApiLimits, ApiTls, Backoff, Informer, Kind, Reflected, Reflector,
    crds,
};
#[cfg(test)]
pub use details::kind_of as kind_of_details;
pub use field::{Field, FieldError};
#[cfg(any(test, fuzzing))]
pub use files::parse as parse_file;
pub use files::{ConfigMaps, Folder};
pub use files::{
    Fingerprint, ReadError, decode_text, fingerprint, parse_record, read_text, read_zone,
};
pub use history::{History, WithHistory};
pub use kubernetes::{ENDPOINT_SLICE, Intake, NAMESPACE};
pub use members::{MemberOptions, MemberSink, Members, Roster};
pub use pod::{POD, PodIndex};
pub use publisher::{Changes, Publisher, Sink, SinkError, Wanted};
pub use report::{Problem, Report};

use crate::model::{Object, Packed, SourceId, Timestamp, quoted};

/// Every kind that is watched in an API server and read from manifests.
pub const KINDS: [&Kind; 5] = [
    &bcs::SERVICE,
    &bcs::ENDPOINT,
    &kubernetes::SERVICE,
    &kubernetes::ENDPOINT_SLICE,
    &kubernetes::NAMESPACE,
];

/// Something that keeps a set of objects current.
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    fn id(&self) -> SourceId;

    /// Whether it can hold BCS objects.
    fn has_bcs_objects(&self) -> bool;

    /// Whether its batches carry versions that are the same for every node, as an API server's do.
    fn is_versioned(&self) -> bool;

    /// Whether any node may run it at any time, also beside the leader's run of it.
    fn can_be_followed_alone(&self) -> bool {
        true
    }

    /// Whether it can be read now. This is cheap, and bounded in time.
    async fn probe(&self) -> bool;

    /// Publishes the difference between the source and the records, and then each change. It
    /// outlasts its own failures, and ends only when the records can no longer be written.
    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError>;
}

/// What became of one object or file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conversion {
    /// The object is `None` if no part of it is usable. The last good version then stays.
    pub object: Option<Arc<Object>>,
    pub problem: Option<String>,
    /// When the event that led to this version happened, if the object says so.
    pub triggered_at: Option<Timestamp>,
}

impl Conversion {
    /// An object that is served without the parts that `flaws` describe.
    fn usable(object: Object, flaws: &[impl Display]) -> Self {
        let problem = flaws.first().map(|first| match flaws.len() {
            1 => format!("{first}; the rest is served"),
            count => format!("{first} (and {} more); the rest is served", count - 1),
        });
        Self {
            object: Some(Arc::new(object)),
            problem,
            triggered_at: None,
        }
    }

    /// What stays of an object that is deleted: of a pod, its last state.
    fn remains(self) -> Option<Self> {
        let pod = self.object?.pod()?.gone();
        Some(Self {
            object: Some(Arc::new(Object::Pod(pod))),
            problem: None,
            triggered_at: None,
        })
    }

    fn packed(&self, id: &str) -> Option<Packed> {
        Some(Packed::new(id, self.object.as_deref()?))
    }

    fn rejected(cause: impl Display) -> Self {
        Self {
            object: None,
            problem: Some(cause.to_string()),
            triggered_at: None,
        }
    }
}
