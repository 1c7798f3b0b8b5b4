//! Keeps from a [`Reader`] what its client may not see. Every plugin reads through one, so to all of
//! them a hidden namespace does not exist, and none has a rule of its own for that.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Annotated, Reader, ServiceRef, Viewer};
use crate::model::{Cluster, Label, ObjectKey, SourceId};

/// A reply that shows more hidden namespaces than this is not reused.
const MAX_SHOWN: usize = 8;

pub(super) struct Visibility<'a> {
    viewer: Viewer<'a>,
    /// Otherwise it only notes what it would withhold.
    withholds: bool,
    seen: RefCell<Seen>,
}

/// What isolation had to do with one lookup.
#[derive(Default)]
pub struct Seen {
    /// The hidden namespaces that the client may see, and of which something was read.
    pub shown: SmallVec<[Arc<Annotated>; 1]>,
    /// The first that it may not see.
    pub withheld: Option<Withheld>,
    /// Another client may get another reply, even if it may see all of `shown`.
    pub is_personal: bool,
}

#[derive(Clone)]
pub struct Withheld {
    pub namespace: Label,
    /// It is `None` if the Namespace has not arrived yet, so that its rules are not known.
    pub by: Option<Arc<Annotated>>,
}

impl Visibility<'_> {
    fn withhold(&self, namespace: &[u8], by: Option<&Arc<Annotated>>) -> bool {
        let mut seen = self.seen.borrow_mut();
        seen.is_personal = true;
        if seen.withheld.is_none() {
            let by = by.cloned();
            seen.withheld =
                Label::from_bytes(namespace).map(|namespace| Withheld { namespace, by });
        }
        !self.withholds
    }

    fn show(&self, hidden: &Arc<Annotated>) {
        let mut seen = self.seen.borrow_mut();
        if seen.shown.len() == MAX_SHOWN {
            seen.is_personal = true;
        } else if !seen.shown.iter().any(|each| Arc::ptr_eq(each, hidden)) {
            seen.shown.push(Arc::clone(hidden));
        }
    }
}

impl<'a> Reader<'a> {
    /// The same reader for one client. Unless it `withholds`, it only notes what it would.
    pub fn seen_by(mut self, viewer: Viewer<'a>, withholds: bool) -> Self {
        self.sight = Some(Visibility {
            viewer,
            withholds,
            seen: RefCell::default(),
        });
        self
    }

    /// It is `None` without isolation.
    pub fn viewer(&self) -> Option<Viewer<'a>> {
        self.sight.as_ref().map(|sight| sight.viewer)
    }

    pub fn with_seen<T>(&self, read: impl FnOnce(&Seen) -> T) -> Option<T> {
        Some(read(&self.sight.as_ref()?.seen.borrow()))
    }

    /// Runs `read`, and forgets what it was shown or refused. For the hints of `explain`.
    pub(super) fn aside<T>(&self, read: impl FnOnce() -> T) -> T {
        let before = self.sight.as_ref().map(|sight| (sight, sight.seen.take()));
        let result = read();
        if let Some((sight, seen)) = before {
            sight.seen.replace(seen);
        }
        result
    }

    /// Whether the client gets something that exists in this namespace. `awaits_namespace` says
    /// whether that is from an API server. Each kind has its own watch there, so an object can
    /// arrive before its Namespace does, and is hidden until then.
    #[inline]
    pub(super) fn shows(
        &self,
        (cluster, namespace): (&Cluster, &[u8]),
        awaits_namespace: impl FnOnce() -> bool,
    ) -> bool {
        let Some(sight) = &self.sight else {
            return true;
        };
        for hidden in self.rules().hiding(cluster, namespace) {
            match hidden.is_visible_to(sight.viewer) {
                true => sight.show(hidden),
                false => return sight.withhold(namespace, Some(hidden)),
            }
        }
        if !awaits_namespace() || self.holds_namespace(cluster, namespace) {
            return true;
        }
        sight.seen.borrow_mut().is_personal = true;
        match sight.viewer {
            Viewer::Trusted => true,
            Viewer::Pod(own) if own.as_bytes() == namespace => true,
            _ => sight.withhold(namespace, None),
        }
    }

    pub(super) fn shows_object(&self, key: &ObjectKey, namespace: &[u8]) -> bool {
        let source = &key.source;
        self.shows((&source.cluster, namespace), || {
            source.has_namespaced_objects()
        })
    }

    /// With isolation, nobody gets a service that only other namespaces' objects claim.
    #[inline]
    pub fn shows_service(&self, service: &ServiceRef<'_>) -> bool {
        let Some(sight) = &self.sight else {
            return true;
        };
        if service.is_foreign() {
            return !sight.withholds;
        }
        let key = service.key_ref();
        self.shows((key.cluster, key.namespace), || {
            service.sources().any(SourceId::has_namespaced_objects)
        })
    }
}
