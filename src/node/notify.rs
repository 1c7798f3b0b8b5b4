//! Tells secondaries of the master files that they may transfer (RFC 1996): at the start, and when
//! a serial changes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hickory_server::proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_server::proto::rr::{RData, RecordType};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::model::{Name, Packed, SourceId, ZonePart};
use crate::query::{Block, Secondary, proto_name, zone_record};
use crate::state::State;
use crate::store::ZoneIndex;

/// How often the replicated zones are looked at.
const INTERVAL: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 3;
const ATTEMPT_TIME: Duration = Duration::from_secs(2);
/// For each secondary, so that a silent one delays no other.
const ZONES_AT_ONCE: usize = 16;

type Serials = HashMap<Secondary, HashMap<Name, u32>>;

pub struct Notifier {
    state: Arc<State>,
    /// The sources that can hold zones.
    sources: Vec<SourceId>,
    /// What each secondary was last told, whether it replied or not. It outlasts reloads.
    told: Mutex<Serials>,
}

#[derive(Debug, thiserror::Error)]
enum NotifyError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no reply came")]
    Silent,
    #[error("it replied: {0}")]
    Rejected(ResponseCode),
}

fn serial_of(zone: &ZoneIndex) -> Option<u32> {
    match zone_record(zone.origin(), zone.soa()).data {
        RData::SOA(soa) => Some(soa.serial),
        _ => None,
    }
}

impl Notifier {
    pub fn new(state: Arc<State>, sources: Vec<SourceId>) -> Arc<Self> {
        let told = Mutex::default();
        Arc::new(Self {
            state,
            sources,
            told,
        })
    }

    /// Works for one configuration until the result is dropped, if its blocks name a secondary.
    pub fn start(self: &Arc<Self>, blocks: &[Arc<Block>]) -> Option<AbortOnDropHandle<()>> {
        let notifies = |block: &&Arc<Block>| {
            let mut rules = block.options.transfers.iter().flat_map(|all| &all.rules);
            rules.any(|rule| !rule.secondaries.is_empty())
        };
        let blocks = Vec::from_iter(blocks.iter().filter(notifies).cloned());
        let run = (!blocks.is_empty()).then(|| Arc::clone(self).run(blocks))?;
        Some(AbortOnDropHandle::new(tokio::spawn(run)))
    }

    fn told(&self) -> MutexGuard<'_, Serials> {
        self.told.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self: Arc<Self>, blocks: Vec<Arc<Block>>) {
        let (mut rounds, mut busy, mut seen) = (JoinSet::new(), HashSet::new(), None);
        loop {
            while let Some(Ok(secondary)) = rounds.try_join_next() {
                busy.remove(&secondary);
                // A zone may have changed meanwhile.
                seen = None;
            }
            let revision = self.state.store().inventory().revision();
            if seen.replace(revision) != Some(revision) {
                for (secondary, zones) in self.news(self.serials(&blocks)) {
                    if busy.insert(secondary) {
                        rounds.spawn(Arc::clone(&self).tell(secondary, zones));
                    }
                }
            }
            sleep(INTERVAL).await;
        }
    }

    /// What each secondary should know.
    fn serials(&self, blocks: &[Arc<Block>]) -> Serials {
        let (applied, snapshot) = (self.state.applied(), self.state.store().snapshot());
        let objects = (self.sources.iter()).flat_map(|source| applied.served.objects(source));
        let is_page = |object: &&Packed| object.zone_part() == Some(ZonePart::Page);
        let zones = objects.filter(|it| !is_page(it)).filter_map(Packed::zone);
        let replicated =
            Vec::from_iter(zones.filter_map(|it| snapshot.reader().zone(it.origin.as_ref(), 1)));
        let mut serials = Serials::new();
        for block in blocks {
            for zone in replicated.iter().copied().chain(block.master_files()) {
                let transfers = block.options.transfers.as_ref();
                let rule = transfers.and_then(|all| all.rule_for(zone.origin()));
                let Some((rule, serial)) = rule.zip(serial_of(zone)) else {
                    continue;
                };
                for secondary in &rule.secondaries {
                    let zones = serials.entry(*secondary).or_default();
                    zones.entry(zone.origin().to_name()).or_insert(serial);
                }
            }
        }
        serials
    }

    /// Leaves out what has been told, and forgets the zones and secondaries that are gone.
    fn news(&self, mut serials: Serials) -> Serials {
        self.told().retain(|secondary, told| {
            let Some(zones) = serials.get_mut(secondary) else {
                return false;
            };
            told.retain(|zone, _| zones.contains_key(zone));
            zones.retain(|zone, serial| told.get(zone) != Some(serial));
            true
        });
        serials.retain(|_, zones| !zones.is_empty());
        serials
    }

    async fn tell(self: Arc<Self>, secondary: Secondary, zones: HashMap<Name, u32>) -> Secondary {
        let this = &self;
        let one = |(zone, serial): (Name, u32)| async move {
            if let Err(error) = notify(secondary, &zone).await {
                let secondary = secondary.address;
                tracing::warn!(%zone, %secondary, %error, "a secondary did not take a NOTIFY");
            }
            (this.told().entry(secondary).or_default()).insert(zone, serial);
        };
        let all = stream::iter(zones);
        all.for_each_concurrent(ZONES_AT_ONCE, one).await;
        secondary
    }
}

async fn notify(secondary: Secondary, zone: &Name) -> Result<(), NotifyError> {
    let any: IpAddr = match secondary.address.is_ipv4() {
        true => Ipv4Addr::UNSPECIFIED.into(),
        false => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((secondary.source.unwrap_or(any), 0)).await?;
    socket.connect(secondary.address).await?;
    let mut message = Message::new(rand::random(), MessageType::Query, OpCode::Notify);
    message.metadata.authoritative = true;
    message.add_query(Query::query(proto_name(zone.as_ref()), RecordType::SOA));
    let (mut outcome, mut next) = (Ok(()), Instant::now());
    for _ in 0..ATTEMPTS {
        sleep_until(next).await;
        next = Instant::now() + ATTEMPT_TIME;
        let reply = timeout_at(next, exchange(&socket, &message)).await;
        outcome = reply.unwrap_or(Err(NotifyError::Silent));
        // Any reply ends it (RFC 1996, section 3.6). A closed port does not, as a secondary may be starting.
        if matches!(outcome, Ok(()) | Err(NotifyError::Rejected(_))) {
            break;
        }
    }
    outcome
}

async fn exchange(socket: &UdpSocket, message: &Message) -> Result<(), NotifyError> {
    let mut buffer = [0; 512];
    (socket.send(&message.to_vec().map_err(io::Error::other)?)).await?;
    loop {
        let length = socket.recv(&mut buffer).await?;
        let reply = Message::from_vec(&buffer[..length]).map(|reply| reply.metadata);
        if let Ok(header) = reply
            && header.id == message.metadata.id
        {
            return match header.response_code {
                ResponseCode::NoError => Ok(()),
                other => Err(NotifyError::Rejected(other)),
            };
        }
    }
}
