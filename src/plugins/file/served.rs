//! The zones that one block serves from files, and which of them a name is in.

use std::sync::Arc;

use foldhash::HashMap;
use hickory_server::proto::op::ResponseCode;

use super::{Options, master};
use crate::metrics::Responder;
use crate::model::{Name, NameRef, Zones};
use crate::query::{Answer, Catalog, Cause, Contents, Origin, Outcome, Plugin, Query, Step};
use crate::store::ZoneIndex;

const NOT_READ: Cause = Cause {
    text: "the file of this zone has not been read",
    ..Cause::NOT_SYNCED
};

#[derive(Clone)]
pub struct ZoneFile {
    origin: Name,
    /// It is `None` until the file can be read.
    index: Option<Arc<ZoneIndex>>,
    /// Only names in these zones are answered.
    within: Zones,
    /// Where a name that it lacks is passed on.
    fallthrough: Zones,
}

impl ZoneFile {
    pub(in crate::plugins) fn new(index: Arc<ZoneIndex>, within: Zones, options: &Options) -> Self {
        Self {
            origin: index.origin().to_name(),
            index: Some(index),
            within,
            fallthrough: options.fallthrough.clone(),
        }
    }

    /// A zone whose file cannot be opened yet.
    pub fn awaited(origin: Name) -> Self {
        Self {
            origin,
            index: None,
            within: Zones::all(),
            fallthrough: Zones::default(),
        }
    }
}

pub struct ZoneFiles {
    directive: &'static str,
    by_origin: HashMap<Name, ZoneFile>,
}

impl ZoneFiles {
    /// Of two files for one zone, the later is served, as in CoreDNS.
    pub fn new(directive: &'static str, files: &[ZoneFile]) -> Self {
        let by_origin = files.iter().map(|file| (file.origin.clone(), file.clone()));
        Self {
            directive,
            by_origin: by_origin.collect(),
        }
    }

    fn closest(&self, name: NameRef<'_>) -> Option<&ZoneFile> {
        let mut files = (name.ancestors()).filter_map(|each| self.by_origin.get(each.wire()));
        files.find(|file| file.within.cover(name))
    }
}

impl Plugin for ZoneFiles {
    fn name(&self) -> &str {
        self.directive
    }

    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let Some(file) = self.closest(query.name) else {
            return Outcome::Pass;
        };
        let Some(zone) = &file.index else {
            let reason = || format!("The master file of {} cannot be opened.", file.origin);
            query.trace(|| Step::new("file", reason()));
            let failure = Answer::server_failure(Responder::ZoneFile);
            return failure.because(NOT_READ).into();
        };
        let mut answer = master::answer(zone, query.name, query.qtype);
        // As in CoreDNS, a name that only has names below it falls through too.
        let is_bare =
            || answer.denial.is_some() && zone.node(query.name).is_some_and(|node| node.is_empty());
        if file.fallthrough.cover(query.name)
            && (answer.rcode == ResponseCode::NXDomain || is_bare())
        {
            return Outcome::Pass;
        }
        query.trace(|| master::step(zone, query.name, &answer));
        // A merge follows CNAME records itself.
        if query.origin != Origin::Merge {
            let is_own = |name: NameRef<'_>| {
                self.closest(name)
                    .is_some_and(|it| it.origin == file.origin)
            };
            master::follow_within(query, zone, &mut answer, is_own);
        }
        answer.into()
    }

    fn contents<'a>(&'a self, query: &Query<'a>) -> Option<Contents<'a>> {
        let file = (self.closest(query.name)).filter(|it| it.origin.as_ref() == query.name)?;
        Some((file.index.as_deref()).map_or(Contents::Unsynced, Contents::File))
    }

    fn master_files(&self) -> Vec<&ZoneIndex> {
        let files = self.by_origin.values();
        let whole = files.filter(|file| file.within.cover(file.origin.as_ref()));
        whole.filter_map(|file| file.index.as_deref()).collect()
    }

    fn list<'a>(&'a self, _: &Query<'a>, catalog: &mut Catalog<'_>) {
        let zones = self.by_origin.values().filter_map(|it| it.index.as_deref());
        zones.for_each(|zone| catalog.add_zone(zone));
    }

    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        master::end_circle(query, answer, || self.closest(query.name)?.index.as_deref());
    }
}
