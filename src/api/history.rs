//! `/v1/history`: the changes of a name's answer. `explain` also gets the past from here.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::{Extension, Json};
use hickory_server::proto::op::ResponseCode;
use serde_json::{Value, json};

use super::parameters::Parameters;
use super::question::{Subject, Type};
use super::{Client, Node, Refusal, Shared};
use crate::history::Restart;
use crate::metrics::rcode_name;
use crate::model::Timestamp;
use crate::query::{Alteration, Hindsight, Question, Said};

const USUAL_CHANGES: usize = 100;
const MAX_CHANGES: usize = 1000;
/// Of each answer.
const MAX_RECORDS: usize = 100;
/// How long the history is searched for a name's changes, and for when it was last there.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(8);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

/// The records as they were at `time`, or without one as they are now.
pub fn hindsight(
    node: &Node,
    client: Option<IpAddr>,
    time: Option<Timestamp>,
) -> Result<Hindsight, Refusal> {
    let Some(mut past) = node.state.past() else {
        return Err(match node.history {
            None => Refusal(
                StatusCode::CONFLICT,
                "this node keeps no history; see --history-retention and --history-size".into(),
            ),
            Some(_) => Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "this node's history begins once its sources have synced".into(),
            ),
        });
    };
    if let Some(time) = time.filter(|time| !past.rewind_to(*time)) {
        let why = format!(
            "{time} is before the start of this node's history, {}; a member that has run for longer may have it",
            past.start()
        );
        return Err(Refusal(StatusCode::GONE, why));
    }
    Ok(Hindsight::new(past, &node.settings.load().pipeline, client))
}

pub fn describe_restart(restart: Option<Restart>) -> Value {
    json!(restart.map(|it| json!({"after": it.after.to_string(), "by": it.by.to_string()})))
}

fn describe_said(said: &Said) -> Value {
    json!({
        "rcode": rcode_name(said.rcode),
        "answers": Vec::from_iter(said.records.iter().take(MAX_RECORDS)),
        "forwarded": said.is_forwarded,
        "count": said.records.len(),
    })
}

fn describe(change: &Alteration) -> Value {
    let objects = change.objects.iter().map(|(key, operation)| {
        json!({"source": key.source.to_string(), "id": key.id, "change": operation.as_str()})
    });
    let only_in = |one: &Said, other: &Said| {
        json!(Vec::from_iter(
            one.records.difference(&other.records).take(MAX_RECORDS)
        ))
    };
    let mut it = describe_said(&change.after);
    it["at"] = change.at.to_string().into();
    it["added"] = only_in(&change.after, &change.before);
    it["removed"] = only_in(&change.before, &change.after);
    it["objects"] = Vec::from_iter(objects).into();
    it["restart"] = describe_restart(change.during);
    it
}

/// The change with which a name stopped existing, or null if it has not existed in the history.
pub fn disappearance(hindsight: Hindsight, question: Question<'_>) -> Value {
    let is_it = |change: &&Alteration| change.before.rcode == ResponseCode::NoError;
    let is_enough = |all: &[Alteration]| all.last().filter(is_it).is_some();
    let timeline = hindsight.timeline((question.name, &[question.qtype]), is_enough, BRIEF_TIMEOUT);
    timeline
        .alterations
        .last()
        .filter(is_it)
        .map(describe)
        .into()
}

pub async fn history(
    State(api): Shared,
    Extension(caller): Extension<Client>,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    let mut parameters = Parameters::of(&uri);
    let subject: Subject = parameters.required("name")?;
    let types = parameters
        .one("type")?
        .map_or_else(|| subject.likely_types(), |Type(it)| vec![it]);
    let (client, limit) = (
        parameters.one("client")?,
        parameters.limit(USUAL_CHANGES, MAX_CHANGES)?,
    );
    parameters.finish("name, type, client and limit")?;
    let node = Arc::clone(&api.node);
    let search = move || {
        let (hindsight, asked) = (
            hindsight(&node, client, None)?,
            (subject.name.as_ref(), &types[..]),
        );
        let is_forwarded = hindsight.is_forwarded(Question {
            name: asked.0,
            qtype: types[0],
        });
        let timeline = hindsight.timeline(asked, |all| all.len() >= limit, SEARCH_TIMEOUT);
        Ok(Json(json!({
            "name": subject.name.to_string(),
            "types": Vec::from_iter(types.iter().map(ToString::to_string)),
            "since": timeline.since.to_string(),
            "earliest": describe_said(&timeline.earliest),
            "changes": Vec::from_iter(timeline.alterations.iter().rev().map(describe)),
            "hasEarlier": timeline.is_cut,
            "leadsOutside": is_forwarded,
        })))
    };
    api.heavy.run(caller.address.ip(), search).await?
}
