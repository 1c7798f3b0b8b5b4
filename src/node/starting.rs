//! The DNS listeners during a start. They answer as soon as the stored records can be read on demand,
//! and otherwise once the node is put together. Until then, queries wait in their sockets.

use std::num::NonZeroUsize;
use std::sync::Arc;

use super::open;
use crate::Error;
use crate::config::Config;
use crate::model::{Pod, SourceId};
use crate::replication::FirstOpening;
use crate::state::{Preview, State};
use crate::transport::{DnsServer, Listener, Sockets};

pub struct Starting {
    /// They are gone once `server` has them.
    sockets: Vec<Sockets>,
    listeners: Vec<Listener>,
    workers: NonZeroUsize,
    server: Option<DnsServer>,
}

impl Starting {
    pub fn new(sockets: Vec<Sockets>, listeners: Vec<Listener>, workers: NonZeroUsize) -> Self {
        Self {
            sockets,
            listeners,
            workers,
            server: None,
        }
    }

    fn serve(&mut self) -> Result<(), Error> {
        if !self.sockets.is_empty() {
            let (sockets, listeners) = (std::mem::take(&mut self.sockets), self.listeners.clone());
            let server =
                DnsServer::start(sockets, listeners, self.workers, open::max_connections());
            self.server = Some(server?);
        }
        Ok(())
    }

    /// Begins to open the data directory. `sources` are those that the node is configured with.
    pub async fn begin_loading(
        &mut self,
        config: &Config,
        state: &Arc<State>,
        sources: &[SourceId],
    ) -> Result<FirstOpening, Error> {
        // With isolation, every answer needs the index of pods.
        let may_answer = !self.sockets.is_empty() && !config.clients.need_watches();
        let mut opening = FirstOpening::begin(&config.node.data_dir, may_answer);
        // A source that has never synced is waited for, as `startup_timeout` says.
        let has_all = |preview: &Preview| {
            let is_needed = |it: &&SourceId| **it != Pod::source() || config.answers_need_pods();
            (sources.iter().filter(is_needed)).all(|it| preview.records.synced_at(it).is_some())
        };
        let preview = opening.preview().await.filter(has_all);
        let answers = preview.is_some();
        state.begin_loading(preview);
        if answers {
            self.serve()?;
            tracing::info!("answering from the stored snapshot while it is loaded");
        }
        Ok(opening)
    }

    pub async fn give_up<T>(self, error: Error) -> Result<T, Error> {
        if let Some(server) = self.server {
            server.shutdown().await;
        }
        Err(error)
    }

    /// It is `None` if there is no address to listen on.
    pub fn finish(mut self) -> Result<Option<DnsServer>, Error> {
        self.serve().map(|()| self.server)
    }
}
