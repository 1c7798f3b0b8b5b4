//! What queries see while a restart loads the stored log.
//!
//! The log's entries then build only the records, and the store gets the result in two steps: the
//! services, and then the pods. Until the first, it may serve a [`Preview`].

use super::State;
use crate::model::{Delta, Records};
use crate::store::ReadParts;

/// What the stored log leads to, as far as that is known before it has been loaded.
pub struct Preview {
    /// Every source, with its objects other than pods and the parts of services.
    pub records: Records,
    pub read_parts: ReadParts,
    /// The log has a change of custom domains that may have been acknowledged, and is not applied.
    pub doubts_domains: bool,
}

impl State {
    /// Keeps changes from the store until [`Self::finish_loading`]. Call it before any entry is applied.
    pub fn begin_loading(&self, preview: Option<Preview>) {
        let state = &mut *self.lock();
        let Some(preview) = preview else {
            return state.loading = Some(state.served.clone());
        };
        let synced = state.synced_with(&preview.records, true, preview.doubts_domains);
        let deltas = state.served.diff(&preview.records);
        state.writer.load_on_demand(preview.read_parts);
        state.writer.apply(&deltas, synced, state.moment());
        state.loading = Some(preview.records);
    }

    /// It takes as long as indexing all the records does.
    pub fn finish_loading(&self) {
        let state = &mut *self.lock();
        let Some(shown) = state.loading.take() else {
            return;
        };
        let is_of_pod = |delta: &mut Delta| delta.sides().any(|(object, _)| object.is_pod());
        let mut others = shown.diff(&state.served);
        let pods = Vec::from_iter(others.extract_if(.., is_of_pod));
        let (synced, moment) = (state.synced(), state.moment());
        state.writer.end_loading_services();
        state.writer.apply(&others, synced, moment);
        drop(others);
        state.writer.end_loading_pods();
        state.writer.apply(&pods, synced, moment);
    }
}
