//! A plain query whose answer needs outside names that are not cached.

use std::net::SocketAddr;
use std::time::Instant;

use hickory_server::proto::op::ResponseCode;

use super::query::PlainQuery;
use super::template::Template;
use crate::metrics::Exchange;
use crate::model::Name;
use crate::resolve::Question;
use crate::serve::Backend;
use crate::serve::outside::{Lookups, Notes};

pub struct Pending {
    pub(super) notes: Notes,
    /// The code of the answer without them.
    pub(super) draft: ResponseCode,
}

impl Pending {
    /// Fetches them and resolves again. Nothing if the handler must encode the reply.
    pub async fn finish(
        mut self,
        backend: &Backend,
        packet: &[u8],
        client: SocketAddr,
    ) -> Option<(Vec<u8>, Exchange)> {
        self.notes
            .complete(backend.forwarder.as_ref()?, self.draft)
            .await;
        let query = PlainQuery::parse(packet)?;
        let (name, asker) = (
            Name::from_wire(query.name).ok()?,
            query.asker(backend, client),
        );
        let (name, qtype) = (name.as_ref(), query.qtype.into());
        let snapshot = backend.store.snapshot();
        let asker = asker.asking_for(name, backend, &snapshot);
        let lookups = Lookups {
            forwarder: backend.forwarder.as_ref(),
            asker,
            now: Instant::now(),
            max_bytes: usize::MAX,
            notes: self.notes.into(),
        };
        let reader = snapshot.reader();
        let answer = (backend.resolver).resolve(Question { name, qtype }, &reader, &lookups);
        let sources = (reader.basis(), &*lookups.notes.borrow());
        let block = backend.resolver.block_of(name);
        let template = Template::build((name, block), query.qtype, asker, answer, sources)?;
        template.set_turn(fastrand::u16(..).into());
        let mut reply = Vec::with_capacity(packet.len() + template.len());
        let exchange = template.replay(&query, client, &mut reply);
        Some((reply, exchange))
    }
}
