//! Leaving out a flag must not wipe a cluster's names, so what no flag keeps current goes only this way.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Node, Refusal, Shared};
use crate::model::{Command, DomainEntry, Health, Label, MemberCluster};

fn conflict(why: &str) -> Refusal {
    Refusal(StatusCode::CONFLICT, why.into())
}

async fn carry_out(node: &Node, commands: Vec<Command>) -> Result<(), Refusal> {
    let unavailable = |cause| Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}"));
    let leadership = node
        .log
        .replica()?
        .leadership()
        .await
        .map_err(unavailable)?;
    for command in commands {
        leadership.commit(command).await.map_err(unavailable)?;
    }
    Ok(())
}

pub async fn drop_source(
    State(node): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let records = node.state.applied().records.clone();
    let source = records.sources().find(|source| source.to_string() == name);
    let source = source.ok_or(Refusal(
        StatusCode::NOT_FOUND,
        "no such source; see /v1/status".into(),
    ))?;
    if *source == DomainEntry::source() {
        return Err(conflict("these exist nowhere else; delete them one by one"));
    }
    if node.report(source).is_some() || node.roster.has(|followed| followed == source) {
        return Err(conflict(
            "this source is in use; restart without its flag first",
        ));
    }
    let of_members = records
        .sources()
        .filter(|each| *source == MemberCluster::source() && each.cluster.member().is_some());
    let sources = Vec::from_iter([source].into_iter().chain(of_members));
    carry_out(
        &node,
        sources
            .iter()
            .map(|&each| Command::Drop(each.clone()))
            .collect(),
    )
    .await?;
    let objects: usize = sources.iter().map(|each| records.count(each)).sum();
    tracing::info!(%source, objects, "dropped a source's records");
    Ok(Json(json!({ "source": name, "dropped": objects })))
}

pub async fn drop_cluster(
    State(node): Shared,
    Path(id): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let records = node.state.applied().records.clone();
    let member = id.parse::<Label>().ok().and_then(|id| records.member(&id));
    let member = member.ok_or(Refusal(
        StatusCode::NOT_FOUND,
        "no such member cluster; see /v1/status".into(),
    ))?;
    let is_followed = node
        .roster
        .has(|source| source.cluster.member() == Some(&member.id));
    if is_followed
        || (member.health == Health::InitFailed && node.report(&MemberCluster::source()).is_some())
    {
        return Err(conflict(&format!(
            "{} names this cluster; remove that first",
            member.origin
        )));
    }
    carry_out(&node, records.removal_of(&member.id)).await?;
    tracing::info!(cluster = %member.id, "dropped a member cluster's records");
    Ok(Json(json!({ "cluster": member.id })))
}
