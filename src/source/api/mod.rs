//! Objects from a Kubernetes API server.
//!
//! The informer is built on kube's client and not on its watcher, which has no resync, no deadline
//! on a list, and hides the bookmarks that prove a quiet watch alive.

mod alarm;
mod backoff;
mod call;
mod connect;
mod crd;
mod error;
mod informer;
mod json;
mod list;
mod liveness;
mod reflector;
mod throttle;
mod watch;

use kube::core::{ApiResource, GroupVersionKind};

pub use backoff::Backoff;
pub use connect::{
    Api, ApiAccess, ApiTls, ConnectError, UnsupportedProxy, check_proxy, choose_only_context,
    read_kubeconfig,
};
pub use crd::crds;
pub use error::ApiError;
pub use informer::Informer;
pub use reflector::{Reflected, Reflector};
pub use throttle::ApiLimits;

use super::{Conversion, Intake};
use crate::model::Platform;

/// A kind of object. To watch another, describe it with one of these.
pub struct Kind {
    pub platform: Platform,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Two objects of one name are told apart, and not taken as two versions of one.
    pub is_named_by_uid: bool,
    /// Returns `None` for an object that is not to be served, which is then treated as deleted.
    pub convert: fn(&serde_json::Value, &Intake) -> Option<Conversion>,
}

impl Kind {
    pub(super) fn resource(&self) -> ApiResource {
        let kind = GroupVersionKind::gvk(self.group, self.version, self.kind);
        ApiResource::from_gvk_with_plural(&kind, self.plural)
    }
}
