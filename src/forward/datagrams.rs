//! Queries over UDP. Those that are ready at the same moment leave together from a new socket, on a
//! port that the system draws at random, and no later query uses it. To plant data, a forger has to
//! guess a port and an id for each question, as if it had a socket to itself. Under load, most of
//! the cost of sockets is saved.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use prometheus::IntCounter;
use socket2::Domain;
use tokio::net::UdpSocket;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, interval_at};

use super::batch::{self, MAX_BATCH};
use super::query::Query;
use crate::wire;

/// Their replies must fit in a socket's default buffer.
const MAX_PER_SOCKET: usize = MAX_BATCH;
/// After this many datagrams a query leaves from another port, as a balancer or a NAT may have
/// put the first on a dead path.
const SENDS_PER_PORT: u32 = 2;
/// How many such further sockets one upstream may have. Without one, the first is used again.
const MAX_SPARE_SOCKETS: usize = 16;

/// It has the TC bit if it is not whole.
type Reply = io::Result<Vec<u8>>;
type Group = Vec<(Query, oneshot::Sender<Reply>)>;

/// A group's second socket. The first stays open, for a reply that is only late.
struct Spare<'a> {
    socket: UdpSocket,
    _permit: SemaphorePermit<'a>,
}

pub(super) struct Datagrams {
    upstream: SocketAddr,
    source: Option<IpAddr>,
    resend_after: Duration,
    spare_sockets: Semaphore,
    /// Not yet sent.
    ready: Mutex<Vec<Group>>,
    bad_replies: IntCounter,
}

impl Datagrams {
    pub fn new(
        upstream: SocketAddr,
        source: Option<IpAddr>,
        resend_after: Duration,
        bad_replies: IntCounter,
    ) -> Arc<Self> {
        let ready = Mutex::default();
        Arc::new(Self {
            upstream,
            source,
            resend_after,
            spare_sockets: Semaphore::new(MAX_SPARE_SOCKETS),
            ready,
            bad_replies,
        })
    }

    fn ready(&self) -> MutexGuard<'_, Vec<Group>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The caller bounds the time.
    pub async fn exchange(self: &Arc<Self>, query: Query) -> Reply {
        let (sender, reply) = oneshot::channel();
        {
            let mut ready = self.ready();
            if ready.is_empty() {
                tokio::spawn(Arc::clone(self).send_what_is_ready());
            }
            match ready.last_mut().filter(|last| last.len() < MAX_PER_SOCKET) {
                Some(last) => last.push((query, sender)),
                None => ready.push(vec![(query, sender)]),
            }
        }
        reply.await.map_err(io::Error::other)?
    }

    async fn send_what_is_ready(self: Arc<Self>) {
        tokio::task::yield_now().await;
        let groups = std::mem::take(&mut *self.ready());
        let serve = async |mut group: Group| {
            if let Err(error) = self.converse(&mut group).await {
                for (_, sender) in group {
                    let _ = sender.send(Err(io::Error::new(error.kind(), error.to_string())));
                }
            }
        };
        join_all(groups.into_iter().map(serve)).await;
    }

    /// Sends the queries that are still wanted from a new socket.
    fn open(&self, group: &Group) -> io::Result<UdpSocket> {
        let socket = batch::open(Domain::for_address(self.upstream))?;
        if let Some(source) = self.source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect(&self.upstream.into())?;
        for (query, _) in group {
            query.note_source(|| socket.local_addr().ok()?.as_socket());
        }
        // A new socket has room, so this need not wait for the runtime to find that out.
        batch::send_all(&socket, wanted(group))?;
        UdpSocket::from_std(socket.into())
    }

    /// Until each query has its reply, or its caller has gone.
    async fn converse(&self, group: &mut Group) -> io::Result<()> {
        let (first, mut spare, mut sends) = (self.open(group)?, None::<Spare<'_>>, 1);
        let mut resend = interval_at(Instant::now() + self.resend_after, self.resend_after);
        resend.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while let (count, Some((_, last))) = (group.len(), group.last_mut()) {
            let receive = |socket| batch::receive(socket, count);
            let replies = async {
                match &spare {
                    None => receive(&first).await,
                    Some(spare) => tokio::select! {
                        replies = receive(&first) => replies,
                        replies = receive(&spare.socket) => replies,
                    },
                }
            };
            tokio::select! {
                biased;
                replies = replies => replies?.into_iter().for_each(|it| self.deliver(it, group)),
                () = last.closed() => drop(group.pop()),
                _ = resend.tick() => {
                    let moves = sends == SENDS_PER_PORT;
                    sends += 1;
                    if moves
                        && let Ok(_permit) = self.spare_sockets.try_acquire()
                        && let Ok(socket) = self.open(group)
                    {
                        spare = Some(Spare { socket, _permit });
                        continue;
                    }
                    let socket = spare.as_ref().map_or(&first, |spare| &spare.socket);
                    for query in wanted(group) {
                        socket.send(query).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A message that answers something else is ignored: anyone can send those.
    fn deliver(&self, mut reply: Vec<u8>, group: &mut Group) {
        let Some(index) = group
            .iter()
            .position(|(query, _)| query.is_answered_by(&reply))
        else {
            return self.bad_replies.inc();
        };
        if reply.len() > wire::MAX_UDP_PAYLOAD.into() {
            reply[2] |= wire::TC;
        }
        let _ = group.swap_remove(index).1.send(Ok(reply));
    }
}

fn wanted(group: &Group) -> impl Iterator<Item = &[u8]> {
    let waiting = group.iter().filter(|(_, sender)| !sender.is_closed());
    waiting.map(|(query, _)| &query.bytes[..])
}
