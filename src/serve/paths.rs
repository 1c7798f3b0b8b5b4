//! For tests and fuzzing: the UDP front end and the handler over one store, and whether their replies agree.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::Message;
use hickory_server::proto::rr::Record;

use super::Handler;
use super::fast::{FastPath, Pending};
use crate::forward::Forwarder;
use crate::testing::Rig;
use crate::wire;

const CLIENT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 9);

pub struct Paths {
    pub rig: Rig,
    handler: Handler,
    pub(super) fast: FastPath,
    runtime: tokio::runtime::Runtime,
}

impl Paths {
    pub fn new(rig: Rig, cache_bytes: usize, forwarder: Option<Arc<Forwarder>>) -> Self {
        let backend = rig.backend(forwarder);
        Self {
            rig,
            handler: Handler::new(backend, Some(CLIENT)),
            fast: FastPath::new(cache_bytes),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap(),
        }
    }

    fn front_end(&mut self, packet: &[u8]) -> Result<Vec<u8>, Option<Pending>> {
        let (backend, mut out) = (&self.handler.backend, Vec::new());
        let (snapshot, now) = (backend.store.snapshot(), std::time::Instant::now());
        (self.fast).answer(backend, (&snapshot, now), (packet, CLIENT), &mut out)?;
        Ok(out)
    }

    /// The front end's reply, at once or when it has its outside names.
    pub fn fast(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        self.front_end(packet).map(Some).unwrap_or_else(|pending| {
            let finish = pending?.finish(&self.handler.backend, packet, CLIENT);
            self.runtime.block_on(finish).map(|(reply, _)| reply)
        })
    }

    pub fn slow(&self, packet: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
        let reply = self.handler.exchange(packet, CLIENT, protocol);
        let reply = self.runtime.block_on(reply);
        assert_eq!(self.handler.backend.metrics.panics.get(), 0, "{packet:?}");
        reply
    }
}

/// Records as a client would read them. The order of a set is free.
fn read(records: &[Record]) -> Vec<String> {
    let mut lines = Vec::new();
    for set in records.chunk_by(|a, b| (&a.name, a.record_type()) == (&b.name, b.record_type())) {
        // An upstream's TTLs may count down between two replies.
        let line = |r: &Record| format!("{} {} {}", r.name, r.ttl.min(1000), r.data).to_lowercase();
        let set: BTreeSet<_> = set.iter().map(line).collect();
        lines.extend(set);
    }
    lines
}

pub fn assert_equivalent(paths: &Paths, packet: &[u8], fast: &[u8], context: &str) {
    let slow = paths.slow(packet, Protocol::Udp).expect(context);
    let question_end = wire::question_end(packet).unwrap();
    assert_eq!(fast[..question_end], slow[..question_end], "{context}");
    assert_eq!(
        fast[12..question_end],
        packet[12..question_end],
        "{context}"
    );

    let [fast, slow] = [fast, &slow].map(|bytes| Message::from_vec(bytes).expect(context));
    assert_eq!(fast.edns, slow.edns, "{context}");
    assert_eq!(
        read(&fast.authorities),
        read(&slow.authorities),
        "{context}"
    );
    assert_eq!(
        read(&fast.additionals),
        read(&slow.additionals),
        "{context}"
    );
    if fast.metadata.truncation {
        // Each has its own turn, so they may have cut different addresses.
        let whole = Message::from_vec(&paths.slow(packet, Protocol::Tcp).unwrap()).unwrap();
        let (whole, part) = (read(&whole.answers), read(&fast.answers));
        assert_eq!(part.len(), slow.answers.len(), "{context}");
        assert!(part.iter().all(|each| whole.contains(each)), "{context}");
    } else {
        assert_eq!(read(&fast.answers), read(&slow.answers), "{context}");
    }
}
