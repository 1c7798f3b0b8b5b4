//! One UDP worker's memory of who its clients are. Asking the index of pods for each query would
//! add a fifth to the cost of a cached reply.

use std::net::IpAddr;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::query::Pipeline;
use crate::store::{Basis, Snapshot, Viewer};

/// With so many, all are forgotten. They take 3 MB.
const MAX_CLIENTS: usize = 28_000;

enum Identity {
    Trusted,
    Pod(SmolStr),
    Unknown,
}

/// It is for one pipeline, as the trusted networks are that one's.
#[derive(Default)]
pub struct IdentityCache(HashMap<IpAddr, (Identity, Basis)>);

fn identify(client: IpAddr, pipeline: &Pipeline, snapshot: &Snapshot<'_>) -> (Identity, Basis) {
    let identity = match pipeline.clients.viewer(client, snapshot) {
        Viewer::Trusted => Identity::Trusted,
        Viewer::Pod(namespace) => Identity::Pod(namespace.into()),
        Viewer::Unknown => Identity::Unknown,
    };
    let reader = snapshot.reader();
    reader.depend_on_pods_at(client);
    (identity, reader.basis())
}

impl IdentityCache {
    /// Who the client is in `snapshot`. It is `None` without isolation.
    #[inline]
    pub fn viewer(
        &mut self,
        client: IpAddr,
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
    ) -> Option<Viewer<'_>> {
        pipeline.clients.isolation.as_ref()?;
        Some(self.recall(client.to_canonical(), pipeline, snapshot))
    }

    fn recall(
        &mut self,
        client: IpAddr,
        pipeline: &Pipeline,
        snapshot: &Snapshot<'_>,
    ) -> Viewer<'_> {
        if self.0.len() == MAX_CLIENTS {
            self.0.clear();
        }
        let fresh = || identify(client, pipeline, snapshot);
        let known = self.0.entry(client).or_insert_with(fresh);
        if !snapshot.still_has(&known.1) {
            *known = fresh();
        }
        match &known.0 {
            Identity::Trusted => Viewer::Trusted,
            Identity::Pod(namespace) => Viewer::Pod(namespace),
            Identity::Unknown => Viewer::Unknown,
        }
    }
}
