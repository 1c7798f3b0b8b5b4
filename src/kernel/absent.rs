//! Stands in for the agent on systems that have no eBPF.

use std::io;
use std::sync::Arc;

pub enum Control {}

impl Control {
    pub fn outdate_all(&self) {}

    pub fn stop(&self) {}

    pub fn has_lease(&self) -> bool {
        match *self {}
    }
}

pub(super) fn start(_: &Arc<super::Shared>) -> io::Result<()> {
    Err(io::Error::other("it needs Linux"))
}
