//! Which other clients a cached reply may go to.
//!
//! Only a reply from which nothing was withheld is kept, and it is kept once for all the clients that
//! may have it. A client that may not goes through the plugins.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::Name;
use crate::query::{ClientInfo, Context, Pipeline, Query};
use crate::store::{Annotated, Rules, Snapshot, Viewer};

/// A name for an upstream. A `rewrite` is the operator's, so the name from before it counts too.
#[derive(Clone)]
pub(in crate::query) struct OutsideName {
    name: Name,
    asked: Option<Name>,
}

impl OutsideName {
    pub(super) fn of(query: &Query<'_>) -> Self {
        Self {
            name: query.name.to_name(),
            asked: (query.asked != query.name).then(|| query.asked.to_name()),
        }
    }

    pub(super) fn forbidden_by<'r>(
        &self,
        rules: &'r Rules,
        viewer: Viewer<'_>,
    ) -> Option<&'r Arc<Annotated>> {
        match &self.asked {
            None => rules.forbidding(viewer, &[self.name.as_ref()]),
            Some(asked) => rules.forbidding(viewer, &[self.name.as_ref(), asked.as_ref()]),
        }
    }
}

#[derive(Default)]
pub struct Conditions {
    /// The client must see each of these.
    shown: SmallVec<[Arc<Annotated>; 1]>,
    /// It is `None` for the usual reply, which is of the cluster's names alone.
    further: Option<Box<Further>>,
}

struct Further {
    outside: Vec<OutsideName>,
    needs_known_client: bool,
}

impl Conditions {
    pub(in crate::query) fn of(context: &Context<'_>) -> Self {
        let shown = context.store.with_seen(|seen| {
            if seen.is_personal {
                context.expire_at(context.now);
            }
            seen.shown.clone()
        });
        let further = context.isolation.borrow().as_ref().map(|notes| Further {
            outside: notes.outside.clone(),
            needs_known_client: notes.needs_known_client,
        });
        Self {
            shown: shown.unwrap_or_default(),
            further: further.map(Box::new),
        }
    }

    #[inline]
    pub fn are_met_by(
        &self,
        client: &ClientInfo<'_>,
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
    ) -> bool {
        if self.shown.is_empty() && self.further.is_none() {
            return true;
        }
        let viewer = client.viewer(pipeline, snapshot);
        let is_allowed = |name: &OutsideName| name.forbidden_by(snapshot.rules(), viewer).is_none();
        self.shown.iter().all(|each| each.is_visible_to(viewer))
            && self.further.as_ref().is_none_or(|further| {
                !(further.needs_known_client && viewer == Viewer::Unknown)
                    && further.outside.iter().all(is_allowed)
            })
    }
}
