//! Work that may read every object, kept off the threads that run raft.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use super::Refusal;

const THREADS: usize = 2;

/// Those who wait are bounded by the limits on connections and watchers.
#[derive(Clone)]
pub struct Heavy(Arc<Semaphore>);

impl Default for Heavy {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS)))
    }
}

impl Heavy {
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = Arc::clone(&self.0).acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.map_err(|cause| Refusal(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))
    }
}
