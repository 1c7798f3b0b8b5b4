//! A DNS query in an HTTP request, and a reply in a response.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hickory_server::proto::rr::RecordType;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use itertools::Itertools;

use crate::wire;

pub type Response = hyper::Response<Full<Bytes>>;

const PATH: &str = "/dns-query";
const MEDIA_TYPE: &str = "application/dns-message";
const ANSWER_COUNT: Range<usize> = 6..8;
const MAX_QUERY_BYTES: usize = u16::MAX as usize;
/// In seconds, as in CoreDNS: the longest that HTTP caches keep a reply, and one without records.
const MAX_AGE: u32 = 3600;
const AGE_WITHOUT_RECORDS: u32 = 5;

/// As in CoreDNS, the media types that the request names do not matter.
pub async fn query(request: Request<Incoming>) -> Result<Vec<u8>, StatusCode> {
    if request.uri().path() != PATH {
        return Err(StatusCode::NOT_FOUND);
    }
    let query = match *request.method() {
        Method::GET => parameter(request.uri().query().unwrap_or_default()),
        Method::POST => body(request.into_body()).await,
        _ => None,
    };
    query.ok_or(StatusCode::BAD_REQUEST)
}

fn parameter(parameters: &str) -> Option<Vec<u8>> {
    let all = form_urlencoded::parse(parameters.as_bytes());
    let (_, text) = all.filter(|(name, _)| name == "dns").exactly_one().ok()?;
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

/// It copies each piece, as a kept one would keep its whole buffer.
async fn body(mut body: Incoming) -> Option<Vec<u8>> {
    let mut query = Vec::new();
    while let Some(frame) = body.frame().await {
        let piece = frame.ok()?.into_data().unwrap_or_default();
        if query.len() + piece.len() > MAX_QUERY_BYTES {
            return None;
        }
        query.extend_from_slice(&piece);
    }
    Some(query)
}

/// The least TTL in the reply, and for a denial at most its SOA record's minimum (RFC 8484, section 5.1).
fn max_age(reply: &[u8]) -> u32 {
    let has_no_answer = reply.get(ANSWER_COUNT) == Some(&[0, 0]);
    let is_soa = |it: &Range<usize>| wire::type_at(reply, it.start) == Some(RecordType::SOA.into());
    let minimum = (wire::records(reply)
        .take_while(|_| has_no_answer)
        .find(is_soa))
    .and_then(|soa| Some(u32::from_be_bytes(*reply[soa].last_chunk()?)));
    let least = wire::ttls(reply).map(|(_, ttl)| ttl).chain(minimum).min();
    least.map_or(AGE_WITHOUT_RECORDS, |ttl| ttl.min(MAX_AGE))
}

pub fn success(reply: Bytes) -> Response {
    let age = HeaderValue::try_from(format!("max-age={}", max_age(&reply)));
    let mut response = Response::new(reply.into());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    headers.extend(age.ok().map(|age| (CACHE_CONTROL, age)));
    response
}

pub fn failure(status: StatusCode) -> Response {
    let text = match status {
        StatusCode::NOT_FOUND => "DNS is served at /dns-query\n",
        StatusCode::BAD_REQUEST => "expected a DNS query: the body of a POST, or ?dns= of a GET\n",
        StatusCode::REQUEST_TIMEOUT => "the body did not come in time\n",
        _ => "the query gets no reply\n",
    };
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
