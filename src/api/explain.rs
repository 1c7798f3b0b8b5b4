//! `/v1/explain`: an answer, and what is behind it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::{Extension, Json};
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::Record;
use serde_json::{Value, json};

use super::objects::{LeftOutView, ObjectView};
use super::parameters::Parameters;
use super::question::{PastTime, Subject, Type};
use super::{Client, Node, Refusal, Shared, history, status};
use crate::metrics::{CacheUse, rcode_name};
use crate::model::{DomainEntry, Name, SourceId, Timestamp};
use crate::query::{ClientInfo, Question, Resolution, Step};

/// Of each list in a step.
const SHOWN: usize = 100;

fn objects(step: &Step) -> impl Iterator<Item = ObjectView> {
    let of_services = step
        .services
        .iter()
        .flat_map(|service| ObjectView::all_of(service));
    of_services.chain(step.objects.iter().map(ObjectView::of))
}

/// Those of the step's service, whose slices' names begin with its own, and of its files.
fn rejected<'a>(step: &Step, status: &'a Value) -> Vec<Value> {
    let names = |id: &str, subject: &str| {
        let Some((front, rest)) = id
            .rsplit_once(subject)
            .filter(|(front, _)| front.is_empty() || front.ends_with('/'))
        else {
            return false;
        };
        // Kubernetes gives a slice five more characters.
        rest.is_empty()
            || rest
                .strip_prefix('-')
                .is_some_and(|tail| tail.len() == 5 || front.contains("/EndpointSlice/"))
    };
    let concerns = |id: &str| {
        let mut own = step
            .services
            .iter()
            .flat_map(|each| each.objects())
            .chain(step.objects.iter().cloned());
        step.subject
            .as_ref()
            .is_some_and(|subject| names(id, subject))
            || own.any(|key| key.id.as_str() == id)
    };
    let list = |value: &'a Value| value.as_array().into_iter().flatten();
    let of_members = list(&status["clusters"]).filter(|cluster| {
        step.member
            .as_ref()
            .is_some_and(|id| cluster["id"] == id.as_str())
    });
    let sources = of_members
        .chain(step.member.is_none().then_some(status))
        .flat_map(|cluster| list(&cluster["sources"]));
    let all = sources.flat_map(|source| list(&source["rejected"]));
    all.filter(|each| each["object"].as_str().is_some_and(concerns))
        .cloned()
        .collect()
}

fn describe(node: &Node, explanation: &Resolution, status: &Value) -> Value {
    let (settings, applied) = (node.settings.load(), node.state.applied());
    let has_records = explanation.answer.rcode == ResponseCode::NoError;
    let step = |step: &Step| {
        let left_out = step.services.iter().flat_map(|service| service.left_out());
        let upstreams = settings
            .pipeline
            .forwarder
            .iter()
            .filter(|_| step.route.is_some())
            .flat_map(|each| each.status(step.route));
        json!({
            "name": step.name.to_string(),
            "plugin": step.plugin,
            "rule": step.rule,
            "reason": step.reason,
            "objects": Vec::from_iter(objects(step).take(SHOWN)),
            "leftOut": Vec::from_iter(left_out.take(SHOWN).map(LeftOutView::from)),
            "rejected": rejected(step, status),
            "upstreams": Vec::from_iter(upstreams),
            "nearest": Vec::from_iter(step.nearest.iter().filter(|_| !has_records).map(Name::to_string)),
        })
    };
    // A denial rests on every source of its cluster.
    let denies = |source: &SourceId| {
        let mut denials = explanation
            .steps
            .iter()
            .filter(|step| step.rests_on_all_sources);
        denials.any(|step| step.member.as_ref() == source.cluster.member())
    };
    let used: BTreeSet<_> = explanation
        .steps
        .iter()
        .flat_map(objects)
        .map(|each| each.source)
        .collect();
    let all: BTreeSet<_> = applied
        .served
        .sources()
        .chain(node.reports.iter().map(|each| &each.source))
        .collect();
    let all = all.into_iter().filter(|source| {
        **source != DomainEntry::source() && (denies(source) || used.contains(&source.to_string()))
    });
    let age = |source| applied.age(source).map(|age| age.as_secs());
    let lines = |records: &[Record]| Vec::from_iter(records.iter().map(ToString::to_string));
    json!({
        "rcode": rcode_name(explanation.answer.rcode),
        "extendedError": explanation.answer.cause.map(|cause| json!({"code": cause.code, "text": cause.text})),
        "truncated": explanation.answer.is_truncated,
        "dropped": explanation.answer.is_dropped,
        "answers": lines(&explanation.answer.records),
        "authority": lines(&explanation.answer.authority),
        "steps": Vec::from_iter(explanation.steps.iter().map(step)),
        "cache": explanation.cache.map(|each| match each {
            CacheUse::Success | CacheUse::Denial => "hit",
            CacheUse::Miss => "miss",
            CacheUse::Stale => "stale",
        }),
        "sources": Vec::from_iter(all.map(|source| json!({"name": source.to_string(), "ageSeconds": age(source)}))),
        "detached": applied.detached,
        "stale": node.staleness(),
    })
}

/// The lookup as it was at `time`, with the restart that this lies in, and when the name had gone.
fn explain_past(
    node: &Node,
    question: Question<'_>,
    client: Option<IpAddr>,
    time: Timestamp,
) -> Result<(Resolution, Value), Refusal> {
    let mut hindsight = history::hindsight(node, client, Some(time))?;
    let (explanation, restart) = (
        hindsight.explain(question),
        hindsight.past().restart_at(time),
    );
    let gone = is_missing(&explanation).then(|| history::disappearance(hindsight, question));
    // The ages and the state of the sources are today's, and say nothing of that time.
    let fields = json!({
        "at": time.to_string(),
        "restart": history::describe_restart(restart),
        "gone": gone,
        "sources": [],
        "detached": false,
        "stale": null,
    });
    Ok((explanation, fields))
}

fn is_missing(explanation: &Resolution) -> bool {
    explanation.answer.rcode != ResponseCode::NoError
}

pub async fn explain(
    State(api): Shared,
    Extension(caller): Extension<Client>,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    let mut parameters = Parameters::of(&uri);
    let subject: Subject = parameters.required("name")?;
    let qtype = parameters
        .one("type")?
        .map_or(subject.usual_type(), |Type(it)| it);
    let (client, at) = (parameters.one("client")?, parameters.one("at")?);
    parameters.finish("name, type, client and at")?;
    let (node, name, caller) = (
        Arc::clone(&api.node),
        subject.name.clone(),
        caller.address.ip(),
    );
    let (mut body, fields) = if let Some(PastTime(time)) = at {
        let explain = move || {
            explain_past(
                &node,
                Question {
                    name: name.as_ref(),
                    qtype,
                },
                client,
                time,
            )
        };
        let (explanation, fields) = api.heavy.run(caller, explain).await??;
        (describe(&api, &explanation, &Value::Null), fields)
    } else {
        let pipeline = Arc::clone(&api.settings.load().pipeline);
        let asker = match client {
            Some(address) => ClientInfo::new(&pipeline, address, Protocol::Udp),
            None => ClientInfo::anonymous(&pipeline, true),
        };
        let question = Question {
            name: subject.name.as_ref(),
            qtype,
        };
        let explanation = pipeline.explain(question, &asker, &api.heavy).await?;
        let search = move || {
            let hindsight = history::hindsight(&node, client, None).ok()?;
            Some(history::disappearance(
                hindsight,
                Question {
                    name: name.as_ref(),
                    qtype,
                },
            ))
        };
        let gone = match is_missing(&explanation) {
            true => api.heavy.run(caller, search).await?,
            false => None,
        };
        (
            describe(&api, &explanation, &status::of_reader(&api).await),
            json!({"gone": gone}),
        )
    };
    (body["name"], body["type"]) = (subject.name.to_string().into(), qtype.to_string().into());
    for (key, value) in fields.as_object().into_iter().flatten() {
        body[key] = value.clone();
    }
    Ok(Json(body))
}
