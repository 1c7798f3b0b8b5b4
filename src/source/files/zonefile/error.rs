//! What can be wrong in a master file.

use domain::base::iana::Rtype;

use super::MAX_MISTAKES;
use super::delegations::DelegationError;
use super::generate::GenerateError;
use super::lexer::LexError;
use super::record::RecordError;
use super::words::{NameError, TimeError};
use crate::model::{Name, Object};
use crate::source::{ReadError, quoted};

/// A cause, and the place in the zone's file or an included one where it was found.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Located<C> {
    pub file: String,
    pub line: usize,
    pub cause: Box<C>,
}

pub type ZoneError = Located<Cause>;

/// Why a zone is rejected.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Lex(#[from] LexError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Time(#[from] TimeError),
    /// It is the SOA record.
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("the origin {} needs a final dot", quoted(.0))]
    RelativeOrigin(String),
    #[error("{0} has the wrong number of arguments")]
    DirectiveArguments(String),
    #[error("{} is none of $ORIGIN, $TTL, $INCLUDE and $GENERATE", quoted(.0))]
    UnknownDirective(String),
    #[error("cannot include {}: {source}", quoted(.path))]
    Include { path: String, source: IncludeError },
    #[error("the zone has no SOA record")]
    NoSoa,
    #[error("a second SOA record; a file holds one zone")]
    SecondSoa,
    #[error("{0}; and the zone has no SOA record")]
    NoSoaAfter(Flaw),
    #[error("over {MAX_MISTAKES} records cannot be read")]
    TooManyMistakes,
    #[error("the zone takes over {} MiB; split it", Object::MAX_BYTES >> 20)]
    TooLarge,
}

impl Cause {
    /// Whether the reading was disturbed, so that it may succeed the next time. An include that cannot
    /// be opened is not: it is watched, and read again once it changes.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Include { source, .. } => {
                matches!(source, IncludeError::Read(ReadError::Changing))
            }
            other => matches!(other, Self::Lex(LexError::Io(_))),
        }
    }
}

/// What is wrong in a zone that is served all the same, mostly without the record at fault.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Generate(#[from] GenerateError),
    /// The data of a generated record has a lone quote or parenthesis.
    #[error(transparent)]
    Lex(#[from] LexError),
    #[error("{owner} is outside {origin}")]
    OutOfZone { owner: Name, origin: Name },
    #[error("the SOA record is for {found}, and is taken for that of {wanted}")]
    OtherApex { found: Name, wanted: Name },
    #[error("{owner} has a CNAME and other records, so this {rtype} record is left out")]
    BesideCname { owner: Name, rtype: Rtype },
    #[error("{owner} can have only one {rtype} record, so this one is left out")]
    Second { owner: Name, rtype: Rtype },
    #[error(transparent)]
    Delegation(#[from] DelegationError),
}

#[derive(Debug, thiserror::Error)]
pub enum IncludeError {
    #[error("$INCLUDE is refused in a ConfigMap")]
    InConfigMap,
    #[error("the path must be inside the folder")]
    OutsideFolder,
    #[error("too many includes; does a file include itself?")]
    TooMany,
    #[error(transparent)]
    Read(ReadError),
    #[error("the included files are too large together")]
    TooLarge,
}
