//! Plain data: names, keys, objects and the changes between them. No I/O.
//!
//! Every type here that implements `Serialize` is part of the format on disk. See
//! `replica::format` for the changes that keep old data readable.

mod change;
mod domain;
mod key;
mod name;
mod object;
mod records;
mod scope;

pub use change::{Batch, Change, Command, Operation, SourceVersion, Timestamp};
pub use domain::{DomainEntry, Host};
pub use key::{Cluster, ObjectId, ObjectKey, Platform, ServiceKey, ServiceKeyRef, SourceId};
pub use name::{Label, MAX_NAME_LEN, Name, NameError, NameRef};
pub use object::{
    Claim, Endpoint, EndpointSet, Object, Pod, Port, ServiceSpec, Standing, Zone, ZoneRecord,
};
pub use records::{Delta, Records};
pub use scope::{CacheRules, Retention, RouteId, Zones};

/// A value's bytes in the format on disk, which are also what the digest covers.
pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    // Writing to a vector cannot fail, and no model type has a map or a list of unknown length.
    rmp_serde::to_vec(value).unwrap_or_default()
}
