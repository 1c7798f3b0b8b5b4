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
mod packed;
pub mod pages;
mod pod;
mod records;
mod rules;
mod scope;
mod selector;
mod zone;

pub use change::{Batch, Change, Command, Operation, SourceVersion, Timestamp};
pub use detail::{Aspect, Detail, External, Fact, Import, ImportedEndpoints};
pub use domain::{DomainEntry, Host};
pub use key::{Cluster, ObjectId, ObjectKey, Platform, ServiceKey, ServiceKeyRef, SourceId};
pub use labels::{Labels, LabelsRef};
pub use member::{Health, MemberCluster, MemberOrigin};
pub use name::{Label, MAX_NAME_LEN, Name, NameError, NameRef};
pub use object::{
    Claim, Endpoint, EndpointSet, LeftOut, Object, Omission, PodMark, Port, ServiceSpec, Standing,
};
pub(crate) use ordered::ordered_by;
pub use ordered::{Ordered, entries_from, keys_past};
pub use packed::{
    ClaimRef, Cursor, EndpointRef, LeftOutRef, Packed, PodView, PortRef, SetRef, SpecRef,
    put_number,
};
pub use pages::{Assembled, ZonePart};
pub use pod::{Interval, Phase, Pod, Tenancy};
pub use records::{ById, Delta, Digest, Records, SourceHead};
pub use rules::NamespaceRules;
pub use scope::{BlockId, CacheRules, Retention, RouteId, Zones};
pub use selector::Selector;
pub use zone::{RecordList, RecordRef, RecordSlice, Zone, ZoneRecord};

/// A value's bytes in the format on disk, which are also what the digest covers.
pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    // Writing to a vector cannot fail, and no model type has a map or a list of unknown length.
    rmp_serde::to_vec(value).unwrap_or_default()
}

/// The length of what [`encode`] would return.
pub fn encoded_len(value: &impl serde::Serialize) -> usize {
    struct Counter(usize);

    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    rmp_serde::encode::write(&mut counter, value).map_or(0, |()| counter.0)
}

/// Someone's text, quoted and of bounded length, for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
