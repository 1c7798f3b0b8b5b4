//! Takes an operator's request down a tree of mirrors, and their answers back up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Mirror;
use crate::replication::lock;

/// Nodes by name, each with its answer or with why there is none.
pub type Answers = Vec<(String, Result<String, String>)>;

/// Of all the answers from below one member.
pub const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Roughly what an answer takes beyond its texts.
const ANSWER_OVERHEAD: usize = 32;
const TOO_LONG: &str = "there are too many mirrors for answers of this size; ask it by itself";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    request: String,
    time: Duration,
    /// The room for the answers of a mirror and of those below it.
    pub max_bytes: usize,
}

impl Question {
    /// It leaves time for the call from another member that may have brought it.
    pub fn new(request: &str) -> Self {
        Self {
            request: request.into(),
            time: Duration::from_millis(2500),
            max_bytes: MAX_ANSWER_BYTES,
        }
    }
}

pub type Asked = (Question, oneshot::Sender<Answers>);

#[derive(Clone)]
struct Follower {
    name: String,
    sibling: Option<SocketAddr>,
    stream: mpsc::Sender<Asked>,
}

/// The followers that a node is feeding.
#[derive(Default)]
pub struct Roll(Mutex<BTreeMap<u64, Follower>>);

/// Dropping it takes the follower off the roll.
pub struct Entry<'a> {
    roll: &'a Roll,
    key: u64,
    pub questions: mpsc::Receiver<Asked>,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        lock(&self.roll.0).remove(&self.key);
    }
}

impl Roll {
    pub fn enter(&self, name: String, sibling: Option<SocketAddr>) -> Entry<'_> {
        let ((stream, questions), key) = (mpsc::channel(1), rand::random());
        lock(&self.0).insert(
            key,
            Follower {
                name,
                sibling,
                stream,
            },
        );
        Entry {
            roll: self,
            key,
            questions,
        }
    }

    pub fn siblings(&self) -> BTreeSet<SocketAddr> {
        lock(&self.0).values().flat_map(|it| it.sibling).collect()
    }

    pub async fn ask(&self, question: Question) -> Answers {
        let all = Vec::from_iter(lock(&self.0).values().cloned());
        let share = Question {
            request: question.request,
            time: question.time.saturating_mul(3) / 4,
            max_bytes: question.max_bytes / all.len().max(1),
        };
        let ask = async |Follower { name, stream, .. }| {
            let (reply, answers) = oneshot::channel();
            let answers = async {
                stream.send((share.clone(), reply)).await.ok()?;
                answers.await.ok()
            };
            let answers = timeout(question.time, answers).await.ok().flatten();
            answers.unwrap_or_else(|| vec![(name, Err("no reply in time".into()))])
        };
        join_all(all.into_iter().map(ask)).await.concat()
    }
}

/// Puts an error in the place of each answer that has no room, as far as that has.
fn fit(answers: Answers, mut room: usize) -> Answers {
    let mut take = |name: &str, text: &str| {
        let left = room.checked_sub(ANSWER_OVERHEAD + name.len() + text.len());
        left.map(|left| room = left).is_some()
    };
    let fit = |(name, answer): (String, Result<String, String>)| match &answer {
        Ok(text) | Err(text) if take(&name, text) => Some((name, answer)),
        _ => take(&name, TOO_LONG).then(|| (name, Err(TOO_LONG.into()))),
    };
    answers.into_iter().filter_map(fit).collect()
}

impl Mirror {
    /// Sets how this mirror answers a request to a whole group.
    pub fn answer_with(&self, answerer: impl Fn(&str) -> String + Send + Sync + 'static) {
        self.answerer.get_or_init(|| Box::new(answerer));
    }

    /// For itself and for the mirrors below it.
    pub(super) async fn answer(&self, question: Question) -> Answers {
        let (answerer, request) = (Arc::clone(&self.answerer), question.request.clone());
        let own = spawn_blocking(move || Some(answerer.get()?(&request)));
        let (room, below) = (question.max_bytes, self.followers.roll.ask(question).await);
        let own = own.await.ok().flatten().ok_or("it is starting".into());
        let own = (self.options.name.clone(), own);
        fit([own].into_iter().chain(below).collect(), room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::peer::message::seal;

    #[test]
    fn an_answer_without_room_becomes_an_error_and_what_is_left_fits_on_the_wire() {
        let answer = |name: &str, length| (name.to_owned(), Ok("x".repeat(length)));
        let answers = vec![answer("a", 500), answer("b", 500), answer("c", 100)];
        let fitted = fit(answers.clone(), 800);
        let too_long = ("b".into(), Err(TOO_LONG.into()));
        assert_eq!(fitted, [answer("a", 500), too_long, answer("c", 100)]);
        for room in 16..1300 {
            assert!(seal(&fit(answers.clone(), room)).len() <= room, "{room}");
        }
    }
}
