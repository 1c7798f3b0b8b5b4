//! The index of annotated Namespaces, and what their rules allow a client.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::view::count;
use crate::model::{Cluster, Label, NameRef, NamespaceRules, ObjectKey, Ordered};

/// Whom a lookup is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Viewer<'a> {
    /// It sees everything.
    Trusted,
    /// A pod of this namespace.
    Pod(&'a str),
    /// It may be any pod, so it gets only what every pod gets.
    Unknown,
}

/// One Namespace object that has rules.
#[derive(Debug, PartialEq, Eq)]
pub struct Annotated {
    pub namespace: Label,
    pub object: ObjectKey,
    pub rules: NamespaceRules,
}

impl Annotated {
    pub fn is_visible_to(&self, viewer: Viewer<'_>) -> bool {
        match (viewer, &self.rules.visible_to) {
            (Viewer::Trusted, _) | (_, None) => true,
            (Viewer::Pod(own), Some(friends)) => {
                own == self.namespace.as_str() || friends.contains(own)
            }
            (Viewer::Unknown, Some(_)) => false,
        }
    }

    fn is_local(&self) -> bool {
        self.object.source.cluster == Cluster::Local
    }
}

/// Several sources and clusters may have a Namespace of one name.
type Namesakes = SmallVec<[Arc<Annotated>; 1]>;

#[derive(Clone, Default)]
pub struct Rules {
    /// Those with `visible-to`, by the bytes of their names.
    hidden: Arc<HashMap<Box<[u8]>, Namesakes>>,
    /// The local ones with `outside-names`. Those of a member are about its own pods.
    limited: Arc<HashMap<Box<[u8]>, Namesakes>>,
    /// How many hidden namespaces the pods of each namespace see.
    entitled: Ordered<Label, usize>,
}

fn set(all: &mut Arc<HashMap<Box<[u8]>, Namesakes>>, one: &Arc<Annotated>, adds: bool) {
    let (all, name) = (Arc::make_mut(all), one.namespace.as_bytes());
    let namesakes = all.entry(name.into()).or_default();
    namesakes.retain(|each| each.object != one.object);
    namesakes.extend(adds.then(|| Arc::clone(one)));
    if namesakes.is_empty() {
        all.remove(name);
    }
}

impl Rules {
    /// Adds or removes one Namespace.
    pub(super) fn set(&mut self, one: Annotated, adds: bool) {
        let one = Arc::new(one);
        if let Some(friends) = &one.rules.visible_to {
            set(&mut self.hidden, &one, adds);
            for namespace in friends.iter().chain([&one.namespace]) {
                count(
                    &mut self.entitled,
                    namespace.clone(),
                    if adds { 1 } else { -1 },
                );
            }
        }
        if one.rules.outside_names.is_some() && one.is_local() {
            set(&mut self.limited, &one, adds);
        }
    }

    pub fn hide_any(&self) -> bool {
        !self.hidden.is_empty()
    }

    pub fn limit_any(&self) -> bool {
        !self.limited.is_empty()
    }

    /// Whether a pod of this namespace may get more than an unknown client does.
    pub(super) fn favour(&self, namespace: &str) -> bool {
        self.limit_any() || self.entitled.get(namespace).is_some()
    }

    /// The Namespaces whose `visible-to` counts for a cluster's `namespace`. That of the local
    /// cluster counts for every cluster, as namespaces of one name have one owner in all of them.
    pub(super) fn hiding<'s>(
        &'s self,
        cluster: &'s Cluster,
        namespace: &[u8],
    ) -> impl Iterator<Item = &'s Arc<Annotated>> + use<'s> {
        let namesakes = self.hidden.get(namespace).into_iter().flatten();
        namesakes.filter(move |each| each.is_local() || each.object.source.cluster == *cluster)
    }

    /// A Namespace whose `outside-names` has none of `names` for `viewer`, if there is one.
    pub fn forbidding(&self, viewer: Viewer<'_>, names: &[NameRef<'_>]) -> Option<&Arc<Annotated>> {
        let forbids =
            |each: &&Arc<Annotated>| !names.iter().any(|name| each.rules.allow_outside(*name));
        match viewer {
            Viewer::Trusted => None,
            Viewer::Pod(own) => self.limited.get(own.as_bytes())?.iter().find(forbids),
            Viewer::Unknown => self.limited.values().flatten().find(forbids),
        }
    }
}
