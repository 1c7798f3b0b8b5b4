//! The upstreams of one domain: failing over between them, and whose reply counts.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use hickory_server::proto::op::ResponseCode;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::limiter::FairLimiter;
use super::received::{Received, Verdict};
use super::roster::{Lineup, Roster};
use super::tls::TlsError;
use super::transport::Attempt;
use super::upstream::{State, Upstream};
use super::{CachePolicy, Key, Order, RouteOptions};
use crate::metrics::ForwardMetrics;
use crate::wire::Cause;

/// How long an upstream has before the next is asked as well.
const NEXT_AFTER: Duration = Duration::from_millis(400);
/// How many upstreams one question may be waiting for, each with a socket.
pub const MAX_PARALLEL: usize = 3;
/// How many clients may wait, for each question that may be in flight.
pub const CLIENTS_PER_FLIGHT: usize = 4;

pub const ALL_DOWN: Cause = Cause {
    text: "every upstream is down",
    ..Cause::SILENT
};
pub const NO_ADDRESS: Cause = Cause {
    text: "the upstream's host name has no known address",
    ..Cause::NO_UPSTREAM
};

pub(super) struct Route {
    pub roster: Roster,
    turn: AtomicUsize,
    /// Each route has its own, so that one slow domain does not starve the others.
    pub flights: Arc<FairLimiter>,
    pub clients: Arc<FairLimiter>,
}

/// Takes that attempt out. For so few, this costs a query less than a `FuturesUnordered`.
fn first_to_end<F: Future + Unpin>(
    attempts: &mut SmallVec<[F; MAX_PARALLEL]>,
) -> impl Future<Output = F::Output> {
    poll_fn(|context| {
        for (at, attempt) in attempts.iter_mut().enumerate() {
            if let Poll::Ready(outcome) = attempt.poll_unpin(context) {
                attempts.remove(at);
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    })
}

/// How much a failure tells the client. The most telling one is passed on.
fn worth(failure: &Result<Received, Cause>) -> u8 {
    match failure {
        Ok(reply) => 1 + u8::from(reply.has_some_records()),
        Err(_) => 0,
    }
}

impl Route {
    pub fn new(options: RouteOptions, metrics: Arc<ForwardMetrics>) -> Result<Self, TlsError> {
        Ok(Self {
            turn: AtomicUsize::new(0),
            flights: FairLimiter::new(options.max_concurrent),
            clients: FairLimiter::new(options.max_concurrent * CLIENTS_PER_FLIGHT),
            roster: Roster::new(options, metrics)?,
        })
    }

    pub fn cache(&self) -> &CachePolicy {
        &self.roster.options.cache
    }

    pub fn recoveries(&self) -> u64 {
        self.roster.recoveries.load(Ordering::Relaxed)
    }

    pub fn is_broken(&self) -> bool {
        let upstreams = &self.roster.lineup.load().upstreams;
        upstreams.iter().all(|each| each.state() != State::Up)
    }

    /// As the policy has them for one question, and those that are down last.
    fn order<'a>(&self, lineup: &'a Lineup) -> impl Iterator<Item = &'a Upstream> + use<'a> {
        let order = lineup.upstreams.iter().map(|each| (each.state(), &**each));
        let mut order: SmallVec<[_; 4]> =
            order.filter(|(state, _)| *state != State::Loop).collect();
        match self.roster.options.order {
            Order::Sequential => {}
            Order::Random => fastrand::shuffle(&mut order),
            Order::RoundRobin => {
                let first = self.turn.fetch_add(1, Ordering::Relaxed) % order.len().max(1);
                order.rotate_left(first);
            }
        }
        order.sort_by_key(|(state, _)| *state);
        order.into_iter().map(|(_, upstream)| upstream)
    }

    /// The first reply with records, or else the denial of the earliest upstream that gives one in
    /// its turn, or else the most telling failure.
    ///
    /// Upstreams may know different names. A later one is asked early to save time, and that must not
    /// let its denial beat the records of one that is only slow.
    pub async fn ask(&self, key: &Key, client: IpAddr) -> Result<Received, Cause> {
        self.roster.await_hosts().await;
        let (lineup, options) = (self.roster.lineup.load_full(), &self.roster.options);
        let is_down = |each: &Arc<Upstream>| each.state() == State::Down;
        if options.fails_fast && self.is_broken() && lineup.upstreams.iter().any(is_down) {
            return Err(ALL_DOWN);
        }
        let (mut untried, timeouts) = (self.order(&lineup).enumerate(), options.timeouts);
        let mut failure: Result<Received, _> =
            Err(match (lineup.upstreams.is_empty(), lineup.has_hosts()) {
                (true, true) => NO_ADDRESS,
                (true, false) => Cause::NO_UPSTREAM,
                (false, _) => Cause::LOOP,
            });
        let is_final = |reply: &Received| {
            reply.verdict == Verdict::Denial
                && !(options.fails_over_on_nxdomain && reply.rcode == ResponseCode::NXDomain)
        };
        let mut attempts_left = options.max_attempts.unwrap_or(usize::MAX);
        let mut denial: Option<(usize, Received)> = None;
        // The rank of each upstream that is being waited for, and when its turn ends.
        let mut turns = SmallVec::<[(usize, Instant); MAX_PARALLEL]>::new();
        let is_truncated = &AtomicBool::new(false);
        let (mut attempts, mut now) = (SmallVec::new(), Instant::now());
        let deadline = now + timeouts.question();
        loop {
            let may_ask =
                denial.is_none() && turns.len() < MAX_PARALLEL.min(attempts_left) && now < deadline;
            let next = may_ask.then(|| untried.next()).flatten();
            if let Some((rank, upstream)) = next {
                let attempt = Attempt {
                    client,
                    deadline: deadline.min(now + timeouts.reply()),
                    is_truncated,
                    observers: &options.observers,
                };
                let ask = async move { (rank, upstream.ask(key, attempt).await) };
                attempts.push(Box::pin(ask));
                turns.push((rank, now + timeouts.turn()));
            }
            let end_of_turns = |before: usize| {
                let earlier = turns.iter().filter(|(rank, _)| *rank < before);
                earlier.map(|(_, end)| *end).max().filter(|end| now < *end)
            };
            let wake = match &denial {
                _ if turns.is_empty() => None,
                // An upstream that truncates has records, so its try over TCP is waited for.
                Some((rank, _))
                    if is_truncated.load(Ordering::Relaxed)
                        && turns.iter().any(|(each, _)| each < rank) =>
                {
                    Some(now + timeouts.question())
                }
                Some((rank, _)) => end_of_turns(*rank),
                None if next.is_some() => Some(now + NEXT_AFTER),
                // Part of the records or a denial is at hand, so the others get their turn and no more.
                None if failure.as_ref().is_ok_and(|reply| {
                    reply.has_some_records() || reply.verdict == Verdict::Denial
                }) =>
                {
                    end_of_turns(usize::MAX)
                }
                // Each attempt ends by itself before this.
                None => Some(now + timeouts.question()),
            };
            let Some(wake) = wake else {
                break;
            };
            tokio::select! {
                biased;
                (rank, outcome) = first_to_end(&mut attempts) => {
                    turns.retain(|(each, _)| *each != rank);
                    attempts_left -= usize::from(outcome.is_err());
                    match outcome {
                        Ok(reply) if reply.verdict == Verdict::Success => return Ok(reply),
                        Ok(reply) if is_final(&reply) => {
                            denial = denial.filter(|(held, _)| *held < rank).or(Some((rank, reply)));
                        }
                        other if worth(&other) >= worth(&failure) => failure = other,
                        _ => {}
                    }
                }
                () = sleep_until(wake) => next.into_iter().for_each(|(_, slow)| slow.suspect()),
            }
            now = Instant::now();
        }
        match denial {
            Some((_, denial)) if !failure.as_ref().is_ok_and(Received::has_some_records) => {
                Ok(denial)
            }
            _ => failure,
        }
    }
}
