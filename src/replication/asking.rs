//! Puts one request to every other member. What it says is up to those who ask and answer.

use futures_util::{StreamExt, stream};

use super::peer::{Call, Client, PeerError, Reply};
use super::{Answers, Replica};

/// A group may have hundreds of learners.
const AT_ONCE: usize = 64;

impl Replica {
    /// Sets how this node answers [`Self::ask_others`].
    pub fn answer_with(&self, answerer: impl Fn(&str) -> String + Send + Sync + 'static) {
        (self.core.options.answerer).get_or_init(|| Box::new(answerer));
    }

    /// The answers of the other members, and of the mirrors below them. It needs no leader.
    pub async fn ask_others(&self, request: &str) -> Answers {
        let (peers, metrics) = (&self.core.peers, self.core.metrics());
        let members = metrics.membership_config.membership().nodes();
        let others = members.filter(|(id, _)| **id != peers.node);
        let others = Vec::from_iter(others.map(|(id, member)| (*id, member.name.clone())));
        let ask = |(id, name): (_, String)| async move {
            let mut client = Client::new(peers);
            let own = match client.call(id, Call::Ask(request.into())).await {
                Ok(Reply::Account(text)) => text,
                other => return vec![(name, Err(why_not(other)))],
            };
            let mut answers = match client.call(id, Call::AskMirrors(request.into())).await {
                Ok(Reply::Answers(answers)) => answers,
                Err(cause) if is_unknown_call(&cause) => Vec::new(),
                other => vec![(format!("the mirrors of {name}"), Err(why_not(other)))],
            };
            answers.push((name, Ok(own)));
            answers
        };
        let all = stream::iter(others).map(ask).buffer_unordered(AT_ONCE);
        all.concat().await
    }
}

fn is_unknown_call(error: &PeerError) -> bool {
    matches!(error, PeerError::Refused(why) if why.contains("unknown variant"))
}

fn why_not(outcome: Result<Reply, PeerError>) -> String {
    match outcome {
        Ok(_) => PeerError::Unexpected.to_string(),
        Err(cause) if is_unknown_call(&cause) => "it runs an earlier release".into(),
        Err(cause) => cause.to_string(),
    }
}
