//! Answers UDP queries in the kernel, at the ingress of pods' interfaces.

use std::sync::Arc;

use prometheus::Registry;

use crate::config::Config;
use crate::transport::Listener;

/// The responder of one server. It does nothing unless the configuration asks for it.
pub struct Responder;

impl Responder {
    /// Fails only on wrong settings. A kernel that refuses it is reported in [`Self::status`].
    pub fn new(_config: &Config, _registry: &Registry) -> Result<Arc<Self>, crate::Error> {
        Ok(Arc::new(Self))
    }

    /// Answers as `listeners` do from now on. `runtime` has the threads that answer queries.
    pub fn serve(&self, _listeners: &[Listener], _runtime: &tokio::runtime::Handle) {}

    /// Leaves every query to the Service from now on.
    pub fn stop(&self) {}

    /// It is `None` if the responder was not asked for.
    pub fn status(&self) -> Option<Status> {
        None
    }
}

#[derive(serde::Serialize)]
pub struct Status {}
