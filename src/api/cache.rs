//! `/v1/cache`: shows and flushes the cached replies of upstreams.

use axum::extract::State;
use axum::http::Uri;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::group::{self, Request};
use super::parameters::Parameters;
use super::question::Subject;
use super::{Client, Refusal, Shared};
use crate::forward::{CacheListing, Selection};

/// For each node.
const USUAL_ITEMS: usize = 100;
const MAX_ITEMS: usize = 1000;

fn selection(parameters: &mut Parameters) -> Result<Selection, Refusal> {
    match (
        parameters.one::<Subject>("name")?,
        parameters.one::<Subject>("domain")?,
    ) {
        (Some(it), _) | (_, Some(it)) if it.name.as_ref().labels().next() == Some(b"*") => {
            Err(String::from("there is no *; a domain stands for all the names below it").into())
        }
        (Some(it), None) => Ok(Selection::Name(it.name)),
        (None, Some(it)) => Ok(Selection::Domain(it.name)),
        _ => Err(String::from("give either name or domain; the domain . has every name").into()),
    }
}

pub async fn list(
    State(api): Shared,
    Extension(client): Extension<Client>,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    let mut parameters = Parameters::of(&uri);
    let request = Request::ListCache {
        selection: selection(&mut parameters)?,
        limit: parameters.limit(USUAL_ITEMS, MAX_ITEMS)?,
    };
    let of_group = parameters.switch("group")?;
    parameters.finish("name, domain, limit and group")?;
    let answers = group::ask::<CacheListing>((&api, client), request, of_group).await?;
    let (mut items, mut count) = (Vec::new(), 0);
    for (node, listing) in answers.by_node {
        count += listing.count;
        for item in listing.items {
            let mut item = json!(item);
            item["node"] = node.clone().into();
            items.push(item);
        }
    }
    Ok(Json(
        json!({"items": items, "count": count, "unanswered": answers.unanswered}),
    ))
}

pub async fn flush(
    State(api): Shared,
    Extension(client): Extension<Client>,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    let mut parameters = Parameters::of(&uri);
    let (selection, of_group) = (selection(&mut parameters)?, parameters.switch("group")?);
    parameters.finish("name, domain and group")?;
    let request = Request::FlushCache { selection };
    let answers = group::ask::<usize>((&api, client), request, of_group).await?;
    let nodes = answers
        .by_node
        .iter()
        .map(|(node, count)| json!({"node": node, "flushed": count}));
    Ok(Json(
        json!({"nodes": Vec::from_iter(nodes), "unanswered": answers.unanswered}),
    ))
}
