//! The feed of added, updated and deleted services.

use std::sync::Arc;

use super::Service;

/// A change to one service. Queries already see it when a subscriber is called.
#[derive(Debug, Clone)]
pub enum Event {
    Added(Arc<Service>),
    Updated {
        old: Arc<Service>,
        new: Arc<Service>,
    },
    Deleted(Arc<Service>),
}

impl Event {
    pub(super) fn between(old: Option<Arc<Service>>, new: Option<Arc<Service>>) -> Option<Self> {
        match (old, new) {
            (None, Some(new)) => Some(Self::Added(new)),
            (Some(old), Some(new)) if old != new => Some(Self::Updated { old, new }),
            (Some(old), None) => Some(Self::Deleted(old)),
            _ => None,
        }
    }

    pub fn before(&self) -> Option<&Arc<Service>> {
        match self {
            Self::Updated { old, .. } | Self::Deleted(old) => Some(old),
            Self::Added(_) => None,
        }
    }

    pub fn after(&self) -> Option<&Arc<Service>> {
        match self {
            Self::Updated { new, .. } | Self::Added(new) => Some(new),
            Self::Deleted(_) => None,
        }
    }

    /// The service as it is now, or as it last was.
    pub fn service(&self) -> &Arc<Service> {
        match self {
            Self::Added(service) | Self::Updated { new: service, .. } | Self::Deleted(service) => {
                service
            }
        }
    }
}

/// Called on the writer's thread, in order, so it must return quickly.
pub type Subscriber = Box<dyn FnMut(&Event) + Send + Sync>;
