//! Plain data: names, keys, objects and the changes between them. No I/O.
//!
//! Every type here that implements `Serialize` is part of the format on disk. See
//! `replication::format` for the changes that keep old data readable.

mod change;
mod detail;
mod domain;
mod key;
mod labels;
mod member;
mod name;
mod object;
mod ordered;
mod pod;
mod records;
mod rules;
mod scope;
mod selector;

pub use change::{Batch, Change, Command, Operation, SourceVersion, Timestamp};
pub use detail::{Aspect, Detail, External, Fact, Import, ImportedEndpoints};
pub use domain::{DomainEntry, Host};
pub use key::{Cluster, ObjectId, ObjectKey, Platform, ServiceKey, ServiceKeyRef, SourceId};
pub use labels::Labels;
pub use member::{Health, MemberCluster, MemberOrigin};
pub use name::{Label, MAX_NAME_LEN, Name, NameError, NameRef};
pub use object::{
    Claim, Endpoint, EndpointSet, LeftOut, Object, Omission, PodMark, Port, ServiceSpec, Standing,
    Zone, ZoneRecord,
};
pub use ordered::{Ordered, entries_from};
pub use pod::{Interval, Phase, Pod, Tenancy};
pub use records::{Delta, Digest, Records};
pub use rules::NamespaceRules;
pub use scope::{BlockId, CacheRules, Retention, RouteId, Zones};
pub use selector::Selector;

/// A value's bytes in the format on disk, which are also what the digest covers.
pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    // Writing to a vector cannot fail, and no model type has a map or a list of unknown length.
    rmp_serde::to_vec(value).unwrap_or_default()
}

/// Someone's text, quoted and of bounded length, for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
