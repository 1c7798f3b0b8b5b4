//! Which other clients a cached reply may go to.
//!
//! Only a reply from which nothing was withheld is kept, and it is kept once for all the clients that
//! may have it. A client that may not goes through the plugins.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::Name;
use crate::query::{ClientInfo, Context, Pipeline, Query};
use crate::store::{Annotated, Rules, Seen, Snapshot, Viewer};

/// A name for an upstream. A `rewrite` is the operator's, so the name from before it counts too.
#[derive(Clone)]
pub(super) struct OutsideName {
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

/// Each cached reply has one, so the usual ones take no memory of their own.
pub enum Conditions {
    None,
    /// The client must see this namespace.
    Sees(Arc<Annotated>),
    Several(Box<Several>),
}

pub struct Several {
    shown: SmallVec<[Arc<Annotated>; 1]>,
    outside: Vec<OutsideName>,
    needs_known_client: bool,
}

impl Conditions {
    pub(in crate::query) fn of(context: &Context<'_>) -> Self {
        let of = |seen: &Seen| {
            if seen.is_personal {
                context.expire_at(context.now);
            }
            match (&seen.shown[..], context.isolation.borrow().as_deref()) {
                ([], None) => Self::None,
                ([only], None) => Self::Sees(Arc::clone(only)),
                (_, notes) => Self::Several(Box::new(Several {
                    shown: seen.shown.clone(),
                    outside: notes.map_or(Vec::new(), |it| it.outside.clone()),
                    needs_known_client: notes.is_some_and(|it| it.needs_known_client),
                })),
            }
        };
        context.store.with_seen(of).unwrap_or(Self::None)
    }

    #[inline]
    pub fn are_met_by(
        &self,
        client: &ClientInfo<'_>,
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
    ) -> bool {
        match self {
            Self::None => true,
            Self::Sees(hidden) => hidden.is_visible_to(client.viewer(pipeline, snapshot)),
            Self::Several(all) => {
                all.are_met_by(client.viewer(pipeline, snapshot), snapshot.rules())
            }
        }
    }
}

impl Several {
    fn are_met_by(&self, viewer: Viewer<'_>, rules: &Rules) -> bool {
        !(self.needs_known_client && viewer == Viewer::Unknown)
            && self.shown.iter().all(|each| each.is_visible_to(viewer))
            && (self.outside.iter()).all(|name| name.forbidden_by(rules, viewer).is_none())
    }
}
