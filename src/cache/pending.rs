//! Finishes a plain query that a UDP worker could not, without parsing it the handler's way.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Served;
use super::plain_query::PlainQuery;
use super::template::Template;
use crate::model::Name;
use crate::query::{Pipeline, Progress, Question};

/// Goes on from `progress`, and writes the reply into `out`. The reply is not kept.
pub async fn finish(
    pipeline: &Arc<Pipeline>,
    (packet, from): (&[u8], SocketAddr),
    progress: Progress,
    out: &mut Vec<u8>,
) -> Option<Served> {
    let query = PlainQuery::parse(packet)?;
    let (name, client) = (
        Name::from_wire(query.name).ok()?,
        query.client(pipeline, from),
    );
    let (name, qtype) = (name.as_ref(), query.qtype.into());
    let question = Question { name, qtype };
    let resolution = pipeline.resolve(question, &client, progress).await;
    if resolution.answer.is_dropped {
        return Some(Served::Dropped);
    }
    let block = (resolution.block, pipeline.options(resolution.block));
    let template = Template::build(
        question,
        block,
        &client,
        resolution.answer,
        resolution.cache,
    )?;
    out.reserve(packet.len() + template.len());
    Some(Served::Replied(template.replay(
        fastrand::u16(..).into(),
        (&query, from),
        out,
    )))
}
