//! Requests that one node can carry out for itself, or for every member and mirror of its group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Api, Client, Node, Refusal};
use crate::forward::Selection;

/// It goes between peers as JSON, so add variants, and change none.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Top { window: Duration },
    ListCache { selection: Selection, limit: usize },
    FlushCache { selection: Selection },
}

impl Request {
    fn carry_out(&self, node: &Node) -> serde_json::Result<String> {
        let pipeline = Arc::clone(&node.settings.load().pipeline);
        let forwarder = pipeline.forwarder.as_ref();
        match self {
            Self::Top { window } => {
                serde_json::to_string(&pipeline.metrics.top.report(*window, Instant::now()))
            }
            Self::ListCache { selection, limit } => {
                let listing = forwarder.map(|it| it.list_cache(selection, *limit));
                serde_json::to_string(&listing.unwrap_or_default())
            }
            Self::FlushCache { selection } => {
                let count = forwarder.map_or(0, |it| it.flush_cache(selection));
                let (Selection::Name(name) | Selection::Domain(name)) = selection;
                tracing::info!(%name, count, "flushed the cache of outside names");
                serde_json::to_string(&count)
            }
        }
    }
}

/// A node that gave no answer.
#[derive(Serialize)]
pub struct Unanswered {
    node: String,
    error: String,
}

/// Both are in the order of the nodes' names.
pub struct Answers<T> {
    pub by_node: Vec<(String, T)>,
    pub unanswered: Vec<Unanswered>,
}

/// Lets peers put requests to this node.
pub fn take_requests(node: &Arc<Node>) {
    let weak = Arc::downgrade(node);
    let answer = move |text: &str| {
        let request: Request = serde_json::from_str(text).ok()?;
        request.carry_out(&*weak.upgrade()?).ok()
    };
    (node.log).answer_with(move |text| answer(text).unwrap_or_default());
}

pub async fn ask<T: DeserializeOwned>(
    (api, client): (&Api, Client),
    request: Request,
    of_group: bool,
) -> Result<Answers<T>, Refusal> {
    let node = Arc::clone(&api.node);
    let others = match serde_json::to_string(&request) {
        Ok(text) if of_group => {
            let (members, mirrors) =
                tokio::join!(api.log.ask_others(&text), api.followers.ask(&text));
            members.into_iter().chain(mirrors).collect()
        }
        _ => Vec::new(),
    };
    let own = api
        .heavy
        .run(client.address.ip(), move || request.carry_out(&node));
    let own = (api.log.status().node, Ok(own.await?.unwrap_or_default()));
    let mut all = Vec::from_iter(others.into_iter().chain([own]));
    all.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut by_node, mut unanswered) = (Vec::new(), Vec::new());
    for (node, answer) in all {
        let read =
            |text: String| serde_json::from_str(&text).map_err(|_| "it cannot do this".into());
        match answer.and_then(read) {
            Ok(answer) => by_node.push((node, answer)),
            Err(error) => unanswered.push(Unanswered { node, error }),
        }
    }
    Ok(Answers {
        by_node,
        unanswered,
    })
}
