//! The one driver: it takes a query through the plugins of its server block, and back out.

use std::cmp::Reverse;
use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{self, DNSClass, RecordType};
use itertools::Itertools;

use super::{
    Answer, Block, BlockOptions, Cause, Context, Origin, Outcome, Plugin, Question, Step,
    is_transfer,
};
use crate::forward::Asking;
use crate::metrics::{CacheUse, Responder};
use crate::model::{BlockId, Name, NameRef};

/// How many CNAME records one answer follows.
pub(super) const MAX_CHAIN: u8 = 16;

/// A question on its way through the plugins, and who asked it.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub(crate) name: NameRef<'a>,
    pub(crate) qtype: RecordType,
    pub(crate) class: DNSClass,
    /// The name as it came into the server block, before any rewrite.
    pub(crate) asked: NameRef<'a>,
    /// How upstreams are asked, if a plugin has changed that.
    pub(crate) asking: Option<&'a Arc<Asking>>,
    pub(crate) origin: Origin,
    /// It is the very question that the client sent, and no plugin has rewritten it.
    pub(crate) is_original: bool,
    pub(super) context: &'a Context<'a>,
    pub(super) block: &'a Block,
    /// The place in the block of the plugin that has the query.
    pub(super) place: usize,
    closest_zone: Option<ClosestZone>,
    /// How many lookups this one is nested in.
    pub(super) nesting: u8,
}

/// What a plugin may change of a query for the plugins after it.
#[derive(Clone, Copy)]
pub struct Altered<'a> {
    pub name: NameRef<'a>,
    pub qtype: RecordType,
    pub class: DNSClass,
    pub asking: Option<&'a Arc<Asking>>,
}

#[derive(Clone, Copy)]
struct ClosestZone {
    place: usize,
    depth: usize,
}

/// The error for the types that are not looked up. `options` gives those of the query's block.
fn rejection<'a>(
    qtype: RecordType,
    options: impl FnOnce() -> &'a BlockOptions,
) -> Option<ResponseCode> {
    const MAILB: u16 = 253;
    const MAILA: u16 = 254;
    match qtype {
        RecordType::AXFR | RecordType::IXFR => options()
            .transfers
            .is_none()
            .then_some(ResponseCode::Refused),
        RecordType::OPT | RecordType::TSIG => Some(ResponseCode::FormErr),
        RecordType::Unknown(MAILA | MAILB) => Some(ResponseCode::NotImp),
        _ => None,
    }
}

impl Context<'_> {
    /// Answers a client's question from what is at hand. See [`Self::unfinished`].
    pub fn resolve<'q>(&'q self, question: Question<'q>) -> Answer<'q> {
        let class = self.client.class;
        let block = self.block_for(question, class);
        self.block.set(block);
        if let Some(limit) = &self.pipeline.clients.rate_limit
            && self.client.is_over_rate
        {
            self.counts.borrow_mut().push(limit.refused.clone());
            self.expire_at(self.now);
            return Answer::failure(Responder::Nobody, ResponseCode::Refused)
                .because(Cause::OVER_RATE);
        }
        if let Some(rcode) = rejection(question.qtype, || self.pipeline.options(block)) {
            let reason = "Transfers need the directive transfer, and types that no record has are not served.";
            self.trace_own(question.name, || Step::new("type", reason));
            return Answer::failure(Responder::Nobody, rcode).because(Cause::NOT_SERVED);
        }
        let mut answer = self.look_up((question, class, block), Origin::Client, 0);
        // Here, because stale records also get into answers by CNAME records and merges.
        if self.cache_use() == Some(CacheUse::Stale) && answer.is_conclusive() {
            answer.cause = Some(match answer.rcode {
                ResponseCode::NXDomain => Cause::STALE_DENIAL,
                _ => Cause::STALE,
            });
        }
        if let Some(isolation) = &self.pipeline.clients.isolation {
            self.isolate(isolation, question.name, &mut answer);
        }
        answer
    }

    /// Of the blocks that take the question, the one with the closest zone, and of those the first.
    fn block_for(&self, question: Question<'_>, class: DNSClass) -> BlockId {
        if !self.pipeline.has_views {
            return self.pipeline.block_of(question.name);
        }
        let takes = |(_, block): &(BlockId, &Block)| {
            let query = Query::new(self, block, question, class);
            (block.options.view.as_ref()).is_none_or(|view| (view.takes)(&query))
        };
        let around = self.pipeline.blocks_around(question.name);
        let mut closest = around.sorted_by_key(|(_, it)| Reverse(it.zone.as_ref().wire().len()));
        (closest.find(takes)).map_or(self.pipeline.no_block(), |(id, _)| id)
    }

    fn look_up<'q>(
        &'q self,
        (question, class, block): (Question<'q>, DNSClass, BlockId),
        origin: Origin,
        nesting: u8,
    ) -> Answer<'q> {
        let name = question.name;
        let Some(block) = self.pipeline.block(block) else {
            let reason = match self.pipeline.block(self.pipeline.block_of(name)) {
                Some(_) => "No view of this name's zone takes the query.",
                None => "No server block has this name's zone.",
            };
            self.trace_own(name, || Step::new("no-block", reason));
            return Answer::failure(Responder::Nobody, ResponseCode::Refused)
                .because(Cause::NO_BLOCK);
        };
        if nesting > MAX_CHAIN || !self.spend(1) {
            let reason = "The lookup goes in a circle, or leads to too many names.";
            self.trace_own(name, || Step::new("limit", reason));
            return Answer::server_failure(Responder::Nobody).because(Cause::TOO_LONG_A_CHAIN);
        }
        if let Some(view) = &block.options.view {
            let reason = || format!("The view {} takes the query.", view.name);
            self.trace_own(name, || Step::new("view", reason()));
        }
        let query = Query {
            origin,
            is_original: nesting == 0,
            nesting,
            ..Query::new(self, block, question, class)
        };
        query.run()
    }
}

impl<'a> Query<'a> {
    /// A client's question, in front of the block's first plugin.
    pub(super) fn new(
        context: &'a Context<'a>,
        block: &'a Block,
        question: Question<'a>,
        class: DNSClass,
    ) -> Self {
        Self {
            name: question.name,
            qtype: question.qtype,
            class,
            asked: question.name,
            asking: None,
            origin: Origin::Client,
            is_original: true,
            context,
            block,
            place: 0,
            closest_zone: None,
            nesting: 0,
        }
    }

    fn is_for(&self, plugin: &dyn Plugin) -> bool {
        self.class == DNSClass::IN || plugin.takes_every_class()
    }

    /// Asks the plugins from the current one on, and lets those that were asked adjust the answer.
    pub(super) fn run(mut self) -> Answer<'a> {
        let (first, plugins) = (self.place, &self.block.plugins);
        let mut answer = self.ask_plugins();
        if answer.is_dropped {
            return answer;
        }
        // A merge follows CNAME records itself, so that it visits each name once.
        if self.origin != Origin::Merge
            && let Some(target) = answer.alias.take()
        {
            answer = answer.continued_by(self.look_up_target(target.as_ref()));
        }
        let reached = plugins.iter().enumerate().take(self.place + 1);
        for (place, plugin) in reached.skip(first).rev() {
            self.place = place;
            if self.is_for(&**plugin) {
                plugin.adjust(&self, &mut answer);
                self.attribute(&mut answer);
            }
        }
        answer
    }

    /// Leaves `place` at the plugin that decided.
    pub(super) fn ask_plugins(&mut self) -> Answer<'a> {
        let (start, mut doubter) = (*self, None);
        self.find_closest_zone();
        for (place, plugin) in self.block.plugins.iter().enumerate().skip(start.place) {
            self.place = place;
            if !self.is_for(&**plugin) {
                continue;
            }
            let mut answer = match plugin.answer(self) {
                Outcome::Pass => continue,
                Outcome::Doubt(responder) => {
                    self.trace_doubt();
                    doubter.get_or_insert(responder);
                    continue;
                }
                Outcome::Answer(mut answer) => {
                    if answer.denial.is_some() && self.store().synced().is_provisional {
                        answer.cap_ttls(0);
                    }
                    self.context.spend(answer.records.len());
                    self.trace_answer(&answer, start);
                    answer
                }
                Outcome::Relay(answer) => answer,
                Outcome::Rewrite(name) => self.rewritten_to(&name),
                Outcome::Drop => {
                    self.trace_by_default(format_args!("drops the query."));
                    Answer {
                        is_dropped: true,
                        ..Answer::empty(ResponseCode::Refused)
                    }
                }
            };
            self.attribute(&mut answer);
            return match doubter {
                Some(doubter) if answer.rcode != ResponseCode::NoError && !answer.is_dropped => {
                    Answer::server_failure(doubter).because(Cause::NOT_SYNCED)
                }
                _ => answer,
            };
        }
        match self.class {
            DNSClass::IN => Answer::server_failure(Responder::Nobody).because(Cause::NOT_FORWARDED),
            _ => {
                Answer::failure(Responder::Nobody, ResponseCode::Refused).because(Cause::NOT_SERVED)
            }
        }
    }

    fn find_closest_zone(&mut self) {
        self.closest_zone = None;
        for (place, plugin) in self.block.plugins.iter().enumerate().skip(self.place) {
            let limit = self.closest_zone.map_or(usize::MAX, |zone| zone.depth);
            if let Some(depth) = plugin
                .zone_depth(self, limit)
                .filter(|depth| *depth < limit)
            {
                self.closest_zone = Some(ClosestZone { place, depth });
            }
        }
    }

    fn rewritten_to(&self, name: &rr::Name) -> Answer<'static> {
        let Ok(name) = Name::from_labels(name.iter()) else {
            return Answer::server_failure(Responder::Unnamed).because(Cause::BAD_REWRITE);
        };
        self.trace_by_default(format_args!("makes it {name}"));
        let altered = Altered {
            name: name.as_ref(),
            ..self.as_it_is()
        };
        self.pass_on(altered).renamed(name.as_ref(), self.name)
    }

    /// The query without a change, for [`Self::pass_on`].
    pub(crate) fn as_it_is(&self) -> Altered<'a> {
        Altered {
            name: self.name,
            qtype: self.qtype,
            class: self.class,
            asking: self.asking,
        }
    }

    /// What the later plugins answer to the altered query. Give it back as [`Outcome::Relay`].
    pub(crate) fn pass_on<'q>(&self, altered: Altered<'q>) -> Answer<'q>
    where
        'a: 'q,
    {
        let Altered {
            name,
            qtype,
            class,
            asking,
        } = altered;
        if let Some(rcode) = rejection(qtype, || &self.block.options) {
            return Answer::failure(Responder::Nobody, rcode).because(Cause::NOT_SERVED);
        }
        let rest = Query {
            name,
            qtype,
            class,
            asking,
            is_original: self.is_original && name == self.name,
            place: self.place + 1,
            ..*self
        };
        rest.run()
    }

    /// Has an answer counted for the current plugin, unless it says whose it is.
    fn attribute(&self, answer: &mut Answer<'_>) {
        if answer.responder == Responder::Unnamed {
            answer.responder = Responder::Plugin(self.place as u8);
            if !answer.is_conclusive() {
                answer.cause.get_or_insert(Cause::PLUGIN);
            }
        }
    }

    /// How many labels the name has in front of the plugin's zone, if that is the closest zone.
    pub(crate) fn depth(&self) -> Option<usize> {
        let own = self.closest_zone.filter(|zone| zone.place == self.place);
        own.map(|zone| zone.depth)
    }

    /// Whether any plugin has a zone around the name.
    pub(crate) fn is_in_a_zone(&self) -> bool {
        self.closest_zone.is_some()
    }

    /// The same for another name, in the server block that it would go to.
    pub(super) fn has_zone_around(&self, name: NameRef<'_>) -> bool {
        let (context, qtype) = (self.context, self.qtype);
        (context.pipeline)
            .block(context.block_for(Question { name, qtype }, self.class))
            .is_some_and(|block| {
                let mut other = Query {
                    name,
                    block,
                    place: 0,
                    ..*self
                };
                other.find_closest_zone();
                other.is_in_a_zone()
            })
    }

    /// Call this before reading many objects. If it returns false, give any answer: the lookup is
    /// made again on the slow lane, or refused if that is full.
    pub(crate) fn may_take_long(&self) -> bool {
        self.context.may_take_long()
    }

    /// Looks up another question for the same client, from the first plugin of its server block.
    pub(crate) fn look_up<'q>(&self, name: NameRef<'q>, qtype: RecordType) -> Answer<'q>
    where
        'a: 'q,
    {
        self.look_up_as(self.origin, name, qtype)
    }

    /// Looks up the target of a CNAME record that answers this query.
    pub(crate) fn look_up_target(&self, target: NameRef<'_>) -> Answer<'static> {
        self.look_up_as(Origin::Cname, target, self.qtype)
            .into_owned()
    }

    pub(super) fn look_up_as<'q>(
        &self,
        origin: Origin,
        name: NameRef<'q>,
        qtype: RecordType,
    ) -> Answer<'q>
    where
        'a: 'q,
    {
        if is_transfer(qtype) {
            return Answer::failure(Responder::Nobody, ResponseCode::Refused);
        }
        // A merge has a limit of its own, and must also work at the end of the longest chain.
        let nesting = match origin {
            Origin::Merge if self.origin != Origin::Merge => 1,
            _ => self.nesting + 1,
        };
        let (question, class) = (Question { name, qtype }, self.class);
        let block = self.context.block_for(question, class);
        self.context
            .look_up((question, class, block), origin, nesting)
    }
}
