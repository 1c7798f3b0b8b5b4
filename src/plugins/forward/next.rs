//! `next` and `next_on_nodata`: the replies after which a later `forward` gets the name.

use hickory_server::proto::op::ResponseCode;

use crate::query::{Answer, Cause};

#[derive(Debug, Clone, Default)]
pub struct Next {
    pub codes: Vec<ResponseCode>,
    pub on_nodata: bool,
}

impl Next {
    pub fn is_set(&self) -> bool {
        self.on_nodata || !self.codes.is_empty()
    }

    /// Only an upstream's own code counts, and not the SERVFAIL that stands for its silence.
    pub fn takes(&self, answer: &Answer<'_>) -> bool {
        let is_nodata = || answer.rcode == ResponseCode::NoError && answer.records.is_empty();
        let is_relayed = |it: Cause| it == Cause::UPSTREAM_ERROR || it == Cause::relayed(it.code);
        (self.codes.contains(&answer.rcode) || self.on_nodata && is_nodata())
            && answer.cause.is_none_or(is_relayed)
    }
}
