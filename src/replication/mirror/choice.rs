//! Which parent a mirror follows, and when it moves to another.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::time::sleep;

use super::Mirror;
use super::claim::Claim;
use super::parent::{Candidate, FollowError, Offer};
use super::steps;
use super::stream::BEAT;
use crate::replication::health::LEVEL;

/// A candidate that has not answered by then no longer holds up the next.
const HEAD_START: Duration = Duration::from_millis(150);
/// A parent whose records are this old is behind. A leader is replaced in less.
const BEHIND: Duration = Duration::from_millis(2500);
/// A parent that has failed is tried last for this long.
const SHUNNED: Duration = Duration::from_secs(5);
/// The pauses between searches double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The longest grows by this for each mirror that had the same parent, as a group that is
/// struggling must not get thousands of handshakes a second.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(5);
/// The same while the parent is current, and only a better one is sought.
const FIRST_IDLE_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(60);
/// Searches are spread over this long for each mirror that had the same parent.
const SPREAD_FOR_EACH: Duration = Duration::from_micros(400);
/// How many of the candidates' errors the status gives.
const MAX_ERRORS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Currency {
    Behind,
    /// It, or a node above it, follows the API server alone.
    Alone,
    WithGroup,
}

/// The better parent has the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    currency: Currency,
    /// A member that has lost its disk may have founded another.
    is_in_known_group: bool,
    is_no_sibling: bool,
    spares_the_leader: bool,
}

impl Merit {
    const BEST: Self = Self {
        currency: Currency::WithGroup,
        is_in_known_group: true,
        is_no_sibling: true,
        spares_the_leader: true,
    };

    fn of(candidate: Candidate, claim: &Claim, max_age: Duration) -> Self {
        let is_current = |age: Option<Duration>| age.is_some_and(|age| age < max_age);
        Self {
            currency: match is_current(claim.lag(None).behind) {
                _ if is_current(claim.log) => Currency::WithGroup,
                true => Currency::Alone,
                false => Currency::Behind,
            },
            is_in_known_group: true,
            is_no_sibling: !candidate.is_sibling,
            spares_the_leader: !claim.is_leader,
        }
    }

    fn of_offer(offer: &Offer) -> Self {
        Self {
            is_in_known_group: offer.is_in_known_group,
            ..Self::of(offer.candidate, &offer.claim, LEVEL)
        }
    }
}

/// One round of asking the candidates.
#[derive(Default)]
struct Search {
    best: Option<Offer>,
    errors: BTreeMap<SocketAddr, String>,
}

impl Search {
    fn has(&self, enough: impl Fn(Merit) -> bool) -> bool {
        self.best.as_ref().map(Merit::of_offer).is_some_and(enough)
    }

    /// Asks them in their order, until one is `enough`.
    async fn ask(&mut self, mirror: &Mirror, all: Vec<Candidate>, enough: fn(Merit) -> bool) {
        let ask = |each: Candidate| async move { (each, mirror.ask_for_offer(each).await) };
        let (mut unasked, mut asked) = (all.into_iter(), FuturesUnordered::new());
        while !self.has(enough) {
            asked.extend(unasked.next().map(ask));
            let answer = tokio::select! {
                answer = asked.next() => answer,
                () = sleep(HEAD_START), if unasked.len() > 0 => continue,
            };
            match answer {
                Some((_, Ok(offer))) if self.has(|best| best >= Merit::of_offer(&offer)) => {}
                Some((_, Ok(offer))) => self.best = Some(offer),
                Some((each, Err(error))) => _ = self.errors.insert(each.address, error.to_string()),
                None => return,
            }
        }
    }
}

impl Mirror {
    fn longest_pause(&self) -> Duration {
        LONGEST_PAUSE.max(PAUSE_FOR_EACH * self.standing().crowd)
    }

    async fn pause(&self, least: Duration) {
        let spread = least.max(SPREAD_FOR_EACH * self.standing().crowd);
        sleep(least + spread.mul_f64(fastrand::f64())).await;
    }

    /// The best offer, from any candidate but `except`. The error says why there is none.
    async fn search(&self, except: Option<SocketAddr>) -> Result<Offer, String> {
        let (mut search, mut asked) = (Search::default(), Vec::from_iter(except));
        let mut unasked = |mut all: Vec<Candidate>| {
            all.retain(|each| !asked.contains(&each.address));
            asked.extend(all.iter().map(|each| each.address));
            all
        };
        let is_best = |merit| merit == Merit::BEST;
        (search.ask(self, unasked(self.known_candidates()), is_best)).await;
        let pods = self.options.parents.pods.as_ref();
        if let Some(pods) = pods.filter(|_| !search.has(is_best)) {
            let may_look_up = self.may_look_up();
            if may_look_up {
                self.look_up_members(pods).await;
                (search.ask(self, unasked(self.known_candidates()), is_best)).await;
            }
            // Siblings are trusted only while no member is current.
            let is_current = |merit: Merit| merit.currency > Currency::Behind;
            let is_served =
                self.parent().is_some() && self.lag(None).behind.is_some_and(|age| age < BEHIND);
            if !search.has(is_current) && !is_served {
                if may_look_up {
                    self.look_up_siblings(pods).await;
                }
                (search.ask(self, unasked(self.known_siblings()), is_current)).await;
            }
        }
        let errors = search.errors.iter().take(MAX_ERRORS);
        let errors = errors.map(|(address, error)| format!("{address}: {error}"));
        let trouble = self.standing().found.trouble.clone();
        let why = || trouble.into_iter().chain(errors).join("; ");
        search.best.ok_or_else(why)
    }

    async fn find_parent(&self, mut failed: Option<(SocketAddr, Instant)>) -> Offer {
        let mut pause = FIRST_PAUSE;
        loop {
            let shunned = failed.take().filter(|(_, at)| at.elapsed() < SHUNNED);
            match self.search(shunned.map(|(address, _)| address)).await {
                Ok(offer) => return offer,
                Err(_) if shunned.is_some() => {}
                Err(why) => self.standing().note_failure(why),
            }
            self.pause(pause).await;
            pause = self.longest_pause().min(2 * pause);
        }
    }

    /// Returns once a candidate is better than `parent`.
    async fn find_better(&self, parent: Candidate, offered: Merit) -> Offer {
        let began = Instant::now();
        let merit = || match self.parent().is_some() {
            false if began.elapsed() < steps::MAX_AGE => offered,
            _ => Merit::of(parent, &self.claim_of_parent(), BEHIND),
        };
        let (mut last, mut pause) = (Merit::BEST, FIRST_IDLE_PAUSE);
        loop {
            let now = merit();
            let (first, longest) = match now.currency {
                Currency::Behind => (FIRST_PAUSE, self.longest_pause()),
                _ => (FIRST_IDLE_PAUSE, LONGEST_IDLE_PAUSE),
            };
            pause = match std::mem::replace(&mut last, now) == now {
                true => longest.min(2 * pause),
                false => first,
            };
            let changed = async {
                while merit() == now {
                    sleep(BEAT / 2).await;
                }
            };
            tokio::select! {
                () = changed => continue,
                () = self.pause(pause), if now < Merit::BEST => {}
            }
            let offer = self.search(Some(parent.address)).await;
            if let Some(better) = offer.ok().filter(|it| Merit::of_offer(it) > merit()) {
                return better;
            }
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn keep_a_parent(&self) -> Infallible {
        let (mut next, mut failed, mut may_resume) = (None, None, true);
        loop {
            let offer = match next.take() {
                Some(offer) => offer,
                None => self.find_parent(failed).await,
            };
            let (parent, merit) = (offer.candidate, Merit::of_offer(&offer));
            let failure = tokio::select! {
                Err(error) = self.follow(offer, may_resume) => Some(error),
                better = self.find_better(parent, merit) => {
                    next = Some(better);
                    None
                }
            };
            let had_begun = self.standing().end();
            may_resume = !matches!(failure, Some(FollowError::Diverged));
            if let Some(error) = failure {
                let why = format!("{}: {error}", parent.address);
                match had_begun {
                    true => tracing::warn!(error = why, "lost the parent"),
                    false => self.standing().note_failure(why),
                }
                failed = Some((parent.address, Instant::now()));
                self.pause(FIRST_PAUSE / 8).await;
            }
        }
    }
}
