//! Lookups in the past: the real plugins, over a copy of the store that has been taken back in time.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

use super::{Cause, ClientInfo, Context, Pace, Pipeline, Progress, Question, Resolution};
use crate::history::{Past, Restart};
use crate::model::{NameRef, ObjectKey, Operation, Timestamp};
use crate::store::Basis;

/// Of the objects behind one change of an answer.
const MAX_OBJECTS: usize = 20;

/// What the answers to some questions about one name come to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Said {
    /// That of the first question.
    pub rcode: ResponseCode,
    /// The name went to the upstreams, so `rcode` only stands in for their reply.
    pub is_forwarded: bool,
    pub records: BTreeSet<String>,
}

/// One change of what is said about a name.
#[derive(Debug)]
pub struct Alteration {
    pub at: Timestamp,
    pub before: Said,
    pub after: Said,
    /// The objects that changed with it, and that the answer rests on.
    pub objects: Vec<(ObjectKey, Operation)>,
    /// The restart in which it happened, if its time is only that of the node's catching up.
    pub during: Option<Restart>,
}

#[derive(Debug)]
pub struct Timeline {
    /// The latest first.
    pub alterations: Vec<Alteration>,
    /// What was said from `since` until the earliest of those.
    pub earliest: Said,
    pub since: Timestamp,
    /// The search ended before the start of the history.
    pub is_cut: bool,
}

/// It reads many objects, so it is not for a thread that answers queries.
pub struct Hindsight {
    past: Past,
    asker: Asker,
}

struct Asker {
    /// Today's plugins, without a forwarder.
    pipeline: Arc<Pipeline>,
    client: Option<IpAddr>,
}

impl Asker {
    fn client(&self) -> ClientInfo<'static> {
        match self.client {
            Some(address) => ClientInfo::new(&self.pipeline, address, Protocol::Udp),
            None => ClientInfo::anonymous(&self.pipeline, true),
        }
    }

    /// What is said of the name, and what each answer was built from.
    fn ask(&self, name: NameRef<'_>, types: &[RecordType]) -> (Said, Vec<Basis>) {
        let (snapshot, client) = (self.pipeline.store.snapshot(), self.client());
        let (mut first, mut records, mut bases) = (None, BTreeSet::new(), Vec::new());
        for &qtype in types {
            let context = Context::new(
                &self.pipeline,
                (&snapshot, Instant::now()),
                &client,
                Pace::Slow,
            );
            let mut answer = context.resolve(Question { name, qtype }).into_owned();
            answer.decode_records();
            first.get_or_insert((answer.rcode, answer.cause == Some(Cause::NO_HISTORY)));
            records.extend(answer.records.iter().map(ToString::to_string));
            // Who the client is counts too.
            self.client
                .inspect(|address| context.store.depend_on_pods_at(*address));
            bases.push(context.store.basis());
        }
        let (rcode, is_forwarded) = first.unwrap_or((ResponseCode::NoError, false));
        (
            Said {
                rcode,
                is_forwarded,
                records,
            },
            bases,
        )
    }

    fn is_outdated(&self, bases: &[Basis]) -> bool {
        let snapshot = self.pipeline.store.snapshot();
        !bases.iter().all(|basis| snapshot.holds(basis))
    }
}

impl Hindsight {
    /// It begins in the present. Without a `client`, nothing is hidden.
    pub fn new(past: Past, pipeline: &Pipeline, client: Option<IpAddr>) -> Self {
        let pipeline = pipeline.over_past(Arc::clone(past.store()));
        let asker = Asker {
            pipeline,
            client: client.map(|it| it.to_canonical()),
        };
        Self { past, asker }
    }

    pub fn past(&mut self) -> &mut Past {
        &mut self.past
    }

    /// The traced lookup, at the time that [`Self::past`] has been taken to.
    pub fn explain(&self, question: Question<'_>) -> Resolution {
        let progress = Progress {
            is_traced: true,
            ..Progress::default()
        };
        let (pipeline, client) = (&self.asker.pipeline, self.asker.client());
        let (mut resolution, _) = pipeline.attempt(question, &client, progress, Pace::Slow);
        resolution.answer.decode_records();
        resolution
    }

    /// Whether an upstream has a part in the answer, which the history then lacks.
    pub fn is_forwarded(&self, question: Question<'_>) -> bool {
        (self.explain(question).steps.iter()).any(|step| step.rule == "forward")
    }

    /// Goes back through the changes of a name's answers, until `is_enough` says so of those found,
    /// or `patience` has passed. The name is looked up again only when something that its answers
    /// rest on has changed.
    pub fn timeline(
        self,
        (name, types): (NameRef<'_>, &[RecordType]),
        is_enough: impl Fn(&[Alteration]) -> bool,
        patience: Duration,
    ) -> Timeline {
        let (Self { mut past, asker }, started) = (self, Instant::now());
        let ((mut said, mut bases), mut alterations) = (asker.ask(name, types), Vec::new());
        while let Some(at) = past.last_change() {
            if is_enough(&alterations) || started.elapsed() > patience {
                return Timeline {
                    alterations,
                    earliest: said,
                    since: at,
                    is_cut: true,
                };
            }
            let (mut objects, mut latest) = (Vec::new(), None);
            let mut ask_again = |past: &mut Past, bases: &mut Vec<Basis>| {
                past.show();
                let (said, new) = asker.ask(name, types);
                (latest, *bases) = (Some(said), new);
            };
            past.step_back(|past, undone| {
                if objects.len() < MAX_OBJECTS && asker.is_outdated(&bases) {
                    let operation = match (&undone.new, &undone.old) {
                        (None, _) => Operation::Add,
                        (_, None) => Operation::Delete,
                        _ => Operation::Update,
                    };
                    objects.push((undone.key(), operation));
                    ask_again(past, &mut bases);
                }
            });
            if asker.is_outdated(&bases) {
                ask_again(&mut past, &mut bases);
            }
            if let Some(before) = latest.filter(|before| *before != said) {
                objects.reverse();
                alterations.push(Alteration {
                    after: std::mem::replace(&mut said, before.clone()),
                    // The last change before a restart has its true time.
                    during: past.restart_at(at).filter(|restart| restart.after < at),
                    at,
                    before,
                    objects,
                });
            }
        }
        Timeline {
            alterations,
            earliest: said,
            since: past.start(),
            is_cut: false,
        }
    }
}
