//! The handler as hickory's `RequestHandler`.

use std::any::Any;

use hickory_server::net::runtime::Time;
use hickory_server::proto::op::{Header, HeaderCounts, Metadata, ResponseCode};
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};

use super::capture::Capture;
use super::handler::{Handler, asked_name, no_queries};

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(
        &self,
        request: &Request,
        mut response_handle: R,
    ) -> ResponseInfo {
        let summary = |metadata| {
            ResponseInfo::from(Header {
                metadata,
                counts: HeaderCounts::default(),
            })
        };
        let Some((reply, block)) = self.respond_in_block(request).await else {
            let mut metadata = Metadata::response_from_request(&request.metadata);
            metadata.response_code = ResponseCode::Refused;
            return summary(metadata);
        };
        let summary = summary(reply.metadata);

        // Only a sound question is echoed: the rest could be large, or point at nothing.
        let blank = asked_name(&request.queries)
            .is_none()
            .then(no_queries)
            .flatten();
        let queries = blank.as_ref().unwrap_or(&request.queries);
        // hickory's response type cannot carry a large reply's denser encoding; our own can.
        let own = (&response_handle as &dyn Any).downcast_ref::<Capture>();
        own.map(|capture| capture.block().set(block));
        let sent = if let Some(capture) = own.filter(|_| reply.is_large()) {
            let bytes = reply.encode(queries, capture.name()).map_err(Into::into);
            bytes.map(|bytes| capture.put(bytes)).map(|()| summary)
        } else {
            response_handle.send_response(reply.message(queries)).await
        };
        sent.unwrap_or_else(|error| {
            self.pipeline.metrics.dropped_unsent.inc();
            tracing::debug!(client = %request.src(), %error, "cannot send a reply");
            summary
        })
    }
}
