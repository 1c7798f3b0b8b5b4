//! Objects of files that define the same zone or service.

use std::fmt;

use crate::model::{Label, Name, ObjectId, Packed, Platform};
use crate::source::Problem;

/// Ends the id under which a rival is reported, so that the object can have another problem too.
pub const RIVAL_SUFFIX: &str = "/$ORIGIN";

/// What only one object can define.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject<'a> {
    Zone(&'a Name),
    Spec(Platform, &'a [u8], &'a [u8]),
    BcsEndpoints(&'a [u8], &'a [u8]),
}

fn subject(object: &Packed) -> Option<Subject<'_>> {
    let Some(claim) = object.claim() else {
        return Some(Subject::Zone(&object.zone()?.origin));
    };
    match (object.is_set(), claim.platform) {
        (false, platform) => Some(Subject::Spec(platform, claim.namespace, claim.name)),
        (true, Platform::Bcs) => Some(Subject::BcsEndpoints(claim.namespace, claim.name)),
        (true, Platform::Kubernetes) => None,
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |parts: [&[u8]; 2]| parts.map(|it| Label::from_stored(it).to_string()).join("/");
        match *self {
            Self::Zone(origin) => write!(f, "the zone {origin}"),
            Self::Spec(platform, namespace, name) => {
                write!(f, "the {platform:?} service {}", key([namespace, name]))
            }
            Self::BcsEndpoints(namespace, name) => {
                write!(f, "the endpoints of {}", key([namespace, name]))
            }
        }
    }
}

/// A problem for each object whose zone or service an earlier one, in the order of ids, also has.
pub fn rivals(mut objects: Vec<&Packed>) -> Vec<Problem> {
    objects.retain(|object| subject(object).is_some());
    objects.sort_unstable_by_key(|object| (subject(object), object.id_bytes()));
    let mut problems = Vec::new();
    for alike in objects.chunk_by(|a, b| subject(a) == subject(b)) {
        let [first, later @ ..] = alike else { continue };
        problems.extend(later.iter().filter_map(|rival| {
            let (id, first, what) = (rival.id(), first.id(), subject(rival)?);
            Some(Problem {
                object: ObjectId::new(format!("{id}{RIVAL_SUFFIX}")),
                cause: format!("{id}: {first} also has {what}, and only one is served"),
            })
        }));
    }
    problems.sort_unstable_by(|a, b| a.object.cmp(&b.object));
    problems
}
