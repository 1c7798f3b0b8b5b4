//! `/v1/top`: the heaviest clients and names.

use std::net::IpAddr;

use axum::extract::State;
use axum::http::Uri;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};

use super::group::{self, Request};
use super::parameters::Parameters;
use super::{Client, Refusal, Shared};
use crate::model::Timestamp;
use crate::store::Snapshot;
use crate::top::{Counts, MAX_ROWS, MAX_WINDOW, Report, USUAL_WINDOW};

const USUAL_ROWS: usize = 20;

/// Whose an address is, as far as the index of pods says.
#[derive(Default, Serialize)]
struct Sender<'a> {
    client: Option<IpAddr>,
    namespace: Option<&'a str>,
    pod: Option<&'a str>,
    owner: Option<&'a str>,
    node: Option<&'a str>,
}

impl<'a> Sender<'a> {
    /// A node's address is that of all its pods on the host's network, so none of them is named.
    fn of(client: Option<IpAddr>, at: Timestamp, pods: Option<&'a Snapshot<'_>>) -> Self {
        let holder = client
            .zip(pods)
            .and_then(|(it, pods)| Some(pods.pod_at(it, at)?.view()));
        let pod = holder.filter(|pod| !pod.host_network);
        Self {
            client,
            namespace: pod.map(|pod| pod.namespace()),
            pod: pod.map(|pod| pod.name()),
            owner: pod.map(|pod| pod.owner()).filter(|it| !it.is_empty()),
            node: holder.map(|pod| pod.node()).filter(|it| !it.is_empty()),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    queries: u64,
    /// Queries a second.
    rate: f64,
    /// Of all the queries in the report.
    share: f64,
    /// These three are of its own queries.
    denial_share: f64,
    failure_share: f64,
    search_miss_share: f64,
}

impl Figures {
    fn of(counts: Counts, report: &Report) -> Self {
        let ratio =
            |part: u64, whole: f64| (1000.0 * part as f64 / whole.max(1.0)).round() / 1000.0;
        let own = |part| ratio(part, counts.queries as f64);
        Self {
            queries: counts.queries,
            rate: ratio(counts.queries, report.seconds),
            share: ratio(counts.queries, report.total.queries as f64),
            denial_share: own(counts.denials),
            failure_share: own(counts.failures),
            search_miss_share: own(counts.search_misses),
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(flatten)]
    sender: Sender<'a>,
    #[serde(flatten)]
    figures: Figures,
}

pub async fn top(
    State(api): Shared,
    Extension(client): Extension<Client>,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    let mut parameters = Parameters::of(&uri);
    let window = parameters.one::<humantime::Duration>("window")?;
    let window = window.map_or(USUAL_WINDOW, Into::into);
    if window.is_zero() || window > MAX_WINDOW {
        return Err(format!(
            "window: expected up to {}",
            humantime::format_duration(MAX_WINDOW)
        )
        .into());
    }
    let (limit, of_group) = (
        parameters.limit(USUAL_ROWS, MAX_ROWS)?,
        parameters.switch("group")?,
    );
    parameters.finish("window, limit and group")?;
    let answers = group::ask::<Report>((&api, client), Request::Top { window }, of_group).await?;
    let (nodes, reports): (Vec<_>, Vec<_>) = answers.by_node.into_iter().unzip();
    let report = api
        .heavy
        .run(client.address.ip(), move || Report::sum(&reports))
        .await?;

    let watches_pods = api.settings.load().pipeline.clients.watches_pods;
    let snapshot = watches_pods.then(|| api.state.store().snapshot());
    let clients = report
        .clients
        .iter()
        .map(|(client, row)| (None, Some(*client), row));
    let names = report
        .names
        .iter()
        .map(|(name, row)| (Some(name.to_string()), row.main_client(), row));
    let line = |(name, client, row): (_, _, &crate::top::Row)| Line {
        name,
        sender: Sender::of(client, row.last_at, snapshot.as_ref()),
        figures: Figures::of(row.counts, &report),
    };
    Ok(Json(json!({
        "seconds": report.seconds.round(),
        "total": Figures::of(report.total, &report),
        "clients": Vec::from_iter(clients.take(limit).map(line)),
        "names": Vec::from_iter(names.take(limit).map(line)),
        "watchesPods": watches_pods,
        "nodes": nodes,
        "unanswered": answers.unanswered,
    })))
}
