//! Puts one request to every other member. What it says is up to those who ask and answer.

use futures_util::{StreamExt, stream};

use super::Replica;
use super::peer::{Call, Client, PeerError, Reply};

/// A group may have hundreds of learners.
const AT_ONCE: usize = 64;

impl Replica {
    /// Sets how this node answers [`Self::ask_others`].
    pub fn answer_with(&self, answerer: impl Fn(&str) -> String + Send + Sync + 'static) {
        (self.core.options.answerer).get_or_init(|| Box::new(answerer));
    }

    /// Each other member's name with its answer. It needs no leader.
    pub async fn ask_others(&self, request: &str) -> Vec<(String, Result<String, PeerError>)> {
        let (peers, metrics) = (&self.core.peers, self.core.metrics());
        let members = metrics.membership_config.membership().nodes();
        let others = members.filter(|(id, _)| **id != peers.node);
        let others = Vec::from_iter(others.map(|(id, member)| (*id, member.name.clone())));
        let ask = |(id, name)| async move {
            let answer = match Client::new(peers).call(id, Call::Ask(request.into())).await {
                Ok(Reply::Account(text)) => Ok(text),
                Ok(_) => Err(PeerError::Unexpected),
                Err(PeerError::Refused(why)) if why.contains("unknown variant") => {
                    Err(PeerError::Refused("it runs an earlier release".into()))
                }
                Err(cause) => Err(cause),
            };
            (name, answer)
        };
        stream::iter(others)
            .map(ask)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await
    }
}
