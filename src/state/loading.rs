//! What queries see while a restart loads the stored log.
//!
//! The log's entries then build only the records, and the store gets them all at the end. Until then
//! it may serve a [`Preview`].

use super::State;
use crate::model::{Delta, Packed, Records};
use crate::store::{Moment, ReadParts, Step};

/// What the stored log leads to, as far as that is known before it has been loaded.
pub struct Preview {
    /// Every source, with its objects other than pods and the parts of services.
    pub records: Records,
    pub read_parts: ReadParts,
    /// The log has a change of custom domains that may have been acknowledged, and is not applied.
    pub doubts_domains: bool,
}

pub(super) struct Loading {
    /// The records that the store has.
    shown: Records,
    /// Those of the snapshot, or of any later jump.
    start: (Records, Moment),
    /// What has happened to services and pods since.
    later: Vec<Step>,
}

/// Whether watches report it. A preview has all other objects.
fn is_watched(object: &Packed) -> bool {
    object.is_part() || object.is_pod()
}

/// Leaves out the objects that are watched, or those that are not. An id may have had one of each.
fn keep_only(deltas: &mut Vec<Delta>, watched: bool) {
    deltas.retain_mut(|Delta { old, new, .. }| {
        old.take_if(|object| is_watched(object) != watched);
        new.take_if(|object| is_watched(object) != watched);
        old.is_some() || new.is_some()
    });
}

impl Loading {
    /// `deltas` have made the records `served`.
    pub fn note(&mut self, deltas: &[Delta], moment: Moment, served: &Records) {
        let last = self.later.last().map_or(self.start.1, |(_, last)| *last);
        if moment.is_a_step_from(last, deltas) {
            let mut deltas = deltas.to_vec();
            keep_only(&mut deltas, true);
            self.later.push((deltas, moment));
        } else {
            (self.start, self.later) = ((served.clone(), moment), Vec::new());
        }
    }
}

impl State {
    /// Keeps changes from the store until [`Self::finish_loading`]. Call it before any entry is applied.
    pub fn begin_loading(&self, preview: Option<Preview>) {
        let state = &mut *self.lock();
        let (mut shown, moment) = (state.served.clone(), state.moment());
        if let Some(preview) = preview {
            let synced = state.synced_with(&preview.records, true, preview.doubts_domains);
            state.writer.load_on_demand(preview.read_parts);
            (state.writer).apply(&shown.diff(&preview.records), synced, moment);
            shown = preview.records;
        }
        state.loading = Some(Loading {
            start: (state.served.clone(), moment),
            later: Vec::new(),
            shown,
        });
    }

    /// It takes as long as indexing all the records does.
    pub fn finish_loading(&self) {
        let state = &mut *self.lock();
        let Some(Loading {
            shown,
            start: (start, moment),
            later,
        }) = state.loading.take()
        else {
            return;
        };
        let mut others = shown.diff(&state.served);
        keep_only(&mut others, false);
        others.shrink_to_fit();
        let mut first = shown.diff(&start);
        keep_only(&mut first, true);
        first.append(&mut others);
        drop((shown, start));
        let synced = state.synced();
        state.writer.load((first, moment), &later, synced);
    }
}
