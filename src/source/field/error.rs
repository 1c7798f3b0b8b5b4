//! Why a field of an object cannot be used.

use std::borrow::Cow;

use crate::BoxError;
use crate::model::quoted;

/// Each `path` names the field, as in `spec.eps[2].containerIP`.
#[derive(Debug, thiserror::Error)]
pub enum FieldError {
    #[error("{path} is missing")]
    Missing { path: String },
    /// A Service in a manifest has no cluster IP.
    #[error("{path} is missing, and only an API server allocates one; write an address, or None")]
    Unallocated { path: String },
    /// The value has the wrong type, or is out of range.
    #[error("{path}: expected {expected}, found {found}")]
    Unexpected {
        path: String,
        expected: Cow<'static, str>,
        found: String,
    },
    /// The value has the right type, but its text does not parse.
    #[error("{path}: {}: {source}", quoted(.text))]
    Invalid {
        path: String,
        text: String,
        source: BoxError,
    },
    #[error("{path}: it holds at most {max_bytes} bytes")]
    TooLong { path: String, max_bytes: usize },
    /// The field is written beside the mapping that should hold it.
    #[error("{path} belongs in {parent}")]
    TooShallow { path: String, parent: String },
    /// The field is written inside a mapping that it should be beside.
    #[error("{path} belongs at {proper}")]
    TooDeep { path: String, proper: String },
    #[error("{} in {path} has no effect; the rules are {known} in metadata.annotations", quoted(.key))]
    StrayRule {
        path: String,
        key: String,
        known: String,
    },
}
