//! Makes a source's records equal to its files, wherever those are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::rivals::{RIVAL_SUFFIX, rivals};
use super::scan::Contents;
use crate::model::{ById, Object, ObjectId, Packed, Records, SourceId, Zone, ZonePart, pages};
use crate::source::{Changes, Problem, Publisher, SinkError};

/// The file that an object came from: its id is the file's name, or that, a slash and more.
fn file_of(id: &str) -> &str {
    id.split('/').next().unwrap_or_default()
}

/// The files as they are now.
pub struct Files {
    /// Those that have changed.
    pub read: BTreeMap<String, Contents>,
    /// Knows the rest.
    pub exists: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Files {
    /// An object stays if its file is unchanged, still has it, or could not be read whole.
    fn keep(&self, id: &str) -> bool {
        match self.read.get(file_of(id)) {
            Some(file) => file.has(id) || !file.complete,
            None => (self.exists)(file_of(id)),
        }
    }

    fn give(&self, id: &str) -> bool {
        (self.read.get(file_of(id))).is_some_and(|file| file.objects.contains(id.as_bytes()))
    }
}

/// Works out what to write. That reads every object, so it is not done on the runtime's threads.
struct Plan {
    source: SourceId,
    held: Records,
    takes_zone_pages: Option<bool>,
    changes: Changes,
    /// The ids of the pages that will be in use.
    pages: BTreeSet<String>,
    /// Objects other than pages.
    count: usize,
    /// It is `None` if no object has come or gone, and so they are as they were.
    rivals: Option<Vec<Problem>>,
}

impl Plan {
    fn wants_pages(&self, id: &str) -> bool {
        let held = self.held.get(&self.source, id).and_then(Packed::zone_part);
        (self.takes_zone_pages).unwrap_or(held == Some(ZonePart::Head))
    }

    fn put_zone(&mut self, id: &str, zone: Zone) {
        let objects = match zone.is_worth_pages() && self.wants_pages(id) {
            true => pages::split(id, &zone, |page| self.held.shared(&self.source, page)),
            false => vec![Packed::new(id, &Object::Zone(zone))],
        };
        self.pages
            .extend(objects.iter().map(|it| it.id().to_owned()));
        self.changes.puts.extend(objects);
    }

    /// The file is unchanged, but the members that must serve it may have changed.
    fn keep_zone(&mut self, id: &str, zone: &Zone) {
        let has_pages = zone.part() == ZonePart::Head;
        let other_form = (has_pages || zone.is_worth_pages()) && has_pages != self.wants_pages(id);
        match other_form
            .then(|| self.held.zone(&self.source, id))
            .flatten()
        {
            Some(zone) => self.put_zone(id, zone.to_whole()),
            None => self.pages.extend(zone.page_ids(id)),
        }
    }

    fn take_file(&mut self, file: &mut Contents) {
        for ById(object) in std::mem::take(&mut file.objects) {
            let (id, Some(zone)) = (object.id(), object.zone()) else {
                self.changes.puts.push(object);
                continue;
            };
            let last = self.held.zone(&self.source, id);
            let problem = file.problems.get_mut(id);
            let restored = last.and_then(|last| file.unread.restore(zone, &last, problem));
            self.put_zone(id, restored.unwrap_or_else(|| zone.clone()));
        }
    }

    fn make(&mut self, files: &mut Files) {
        let (held, mut kept, mut pages) = (self.held.clone(), Vec::new(), Vec::new());
        for object in held.objects(&self.source.clone()) {
            let id = object.id();
            if object.zone_part() == Some(ZonePart::Page) {
                pages.push(id);
            } else if !files.keep(id) {
                self.changes.deletes.push(ObjectId::new(id));
            } else if !files.give(id) {
                kept.push(object);
                object
                    .zone()
                    .into_iter()
                    .for_each(|zone| self.keep_zone(id, zone));
            }
        }
        let given = files.read.values().flat_map(|file| &file.objects);
        let mut all = kept;
        all.extend(given.map(|given| &given.0));
        self.count = all.len();
        if !files.read.is_empty() || !self.changes.deletes.is_empty() {
            self.rivals = Some(rivals(all));
        }
        files
            .read
            .values_mut()
            .for_each(|file| self.take_file(file));
        let unused = pages.into_iter().filter(|id| !self.pages.contains(*id));
        self.changes.deletes.extend(unused.map(ObjectId::new));
    }
}

pub async fn load(
    publisher: &Publisher<'_>,
    mut files: Files,
    is_first: bool,
) -> Result<(), SinkError> {
    let report = publisher.report;
    let mut plan = Plan {
        source: report.source.clone(),
        held: publisher.records(),
        takes_zone_pages: publisher.takes_zone_pages(),
        changes: Changes::default(),
        pages: BTreeSet::new(),
        count: 0,
        rivals: None,
    };
    let planning = tokio::task::spawn_blocking(move || {
        plan.make(&mut files);
        (plan.changes, plan.count, plan.rivals, files)
    });
    let (changes, objects, rivals, files) =
        planning.await.map_err(|panic| SinkError(panic.into()))?;

    report.retain_problems(|id| match files.read.get(file_of(id)) {
        _ if id.ends_with(RIVAL_SUFFIX) => {
            (rivals.as_ref()).is_none_or(|all| all.iter().any(|it| it.object.as_str() == id))
        }
        Some(file) => file.problems.contains_key(id),
        None => (files.exists)(file_of(id)),
    });
    let problems = files.read.values().flat_map(|file| &file.problems);
    for (id, cause) in problems.chain(rivals.iter().flatten().map(|it| (&it.object, &it.cause))) {
        report.set_problem(id.as_str(), Some(cause));
    }

    let now = SystemTime::now().into();
    let changes = publisher.publish(changes, now, None).await?.len();
    if changes > 0 || is_first {
        tracing::info!(source = %report.source, objects, changes, "loaded");
    }
    Ok(())
}
