//! Keeps a mistyped record from taking away what was served before the mistake.

use std::collections::{HashMap, HashSet};

use domain::base::iana::Rtype;
use itertools::Itertools;

use crate::model::{Assembled, Name, Object, RecordRef, RecordSlice, Zone, encoded_len};

/// What the lines that could not be read may have been.
#[derive(Debug, Default)]
pub struct Unread {
    /// A type is `None` if that is what could not be read.
    by_owner: HashMap<Name, HashSet<Option<u16>>>,
    /// Not even the owner is known, or the rest of the file may be missing.
    may_be_anything: bool,
}

impl Unread {
    pub(super) fn add(&mut self, owner: Option<Name>, rtype: Option<Rtype>) {
        match owner {
            Some(owner) => {
                let types = self.by_owner.entry(owner).or_default();
                types.insert(rtype.map(Rtype::to_int));
            }
            None => self.may_be_anything = true,
        }
    }

    /// Whether a record of the last version stays. `node` is what its owner has now.
    fn keeps(&self, old: RecordRef<'_>, node: RecordSlice<'_>) -> bool {
        let may_be_it = |types: &HashSet<_>| {
            node.is_empty() || types.contains(&None) || types.contains(&Some(old.rtype))
        };
        let cname = Rtype::CNAME.to_int();
        let displaces =
            |new: RecordRef<'_>| [old.rtype, cname].contains(&new.rtype) || old.rtype == cname;
        (self.may_be_anything || self.by_owner.get(old.owner.wire()).is_some_and(may_be_it))
            && !node.iter().any(displaces)
    }

    /// `zone`, with those sets of records from `last` that it lacks and that an unread line may have
    /// been. It says so in `problem`. Returns `None` if there are none.
    pub fn restore(
        &self,
        zone: &Zone,
        last: &Assembled,
        problem: Option<&mut String>,
    ) -> Option<Zone> {
        let is_all_read = !self.may_be_anything && self.by_owner.is_empty();
        if zone.origin.as_ref() != last.origin() || is_all_read {
            return None;
        }
        let kept = || (last.records()).filter(|old| self.keeps(*old, zone.records().of(old.owner)));
        let count = Some(kept().count()).filter(|count| *count > 0)?;
        let restored = Zone::new(
            zone.origin.clone(),
            kept().merge(zone.records().iter()).collect(),
        );
        (encoded_len(&restored) <= Object::MAX_BYTES).then(|| {
            if let Some(problem) = problem {
                *problem += &format!("; records kept from the last version: {count}");
            }
            restored
        })
    }
}
