//! Extended DNS errors (RFC 8914): why a reply is an error, or is stale.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// The code of the EDNS option.
pub const OPTION_EXTENDED_ERROR: u16 = 15;

const OTHER: u16 = 0;
const STALE_ANSWER: u16 = 3;
const NOT_READY: u16 = 14;
const BLOCKED: u16 = 15;
const FILTERED: u16 = 17;
const PROHIBITED: u16 = 18;
const STALE_NXDOMAIN: u16 = 19;
const NOT_AUTHORITATIVE: u16 = 20;
const NOT_SUPPORTED: u16 = 21;
const NO_REACHABLE_AUTHORITY: u16 = 22;
const NETWORK_ERROR: u16 = 23;

/// The longest text that a Corefile may give, and how many different ones over all its reloads.
const MAX_TEXT_BYTES: usize = 400;
const MAX_TEXTS: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("the text may have {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("there have been {MAX_TEXTS} different texts since the start; restart the server")]
    TooMany,
}

/// Any client can read the text, so it is short and names no address and no object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cause {
    pub code: u16,
    pub text: &'static str,
}

impl Cause {
    pub const NOT_SYNCED: Self = Self::new(NOT_READY, "a source of this name has never synced");
    pub const DOMAINS_MISSING: Self = Self::new(NOT_READY, "some custom domains may be missing");
    pub const MAY_NOT_FORWARD: Self = Self::new(PROHIBITED, "no outside names for this client");
    pub const OUTSIDE_NAME: Self =
        Self::new(BLOCKED, "bcsdns/outside-names does not allow this name");
    pub const OVER_RATE: Self = Self::new(PROHIBITED, "this client is over its rate limit");
    pub const NO_BLOCK: Self = Self::new(NOT_AUTHORITATIVE, "no server block has this zone");
    pub const NOT_FORWARDED: Self = Self::new(NOT_AUTHORITATIVE, "no upstream takes this name");
    pub const NO_HISTORY: Self = Self::new(NOT_AUTHORITATIVE, "outside names have no history");
    pub const NOT_SERVED: Self = Self::new(NOT_SUPPORTED, "this kind of query is not served");
    pub const NOT_IN_HOSTS: Self = Self::new(OTHER, "hosts lacks the name and has no fallthrough");
    pub const TOO_LONG_A_CHAIN: Self =
        Self::new(OTHER, "it leads in a circle or to too many names");
    pub const TOO_WIDE: Self = Self::new(OTHER, "the name matches too many records");
    pub const BAD_REWRITE: Self = Self::new(OTHER, "a rewrite makes no valid name of it");
    pub const NO_TARGET: Self = Self::new(OTHER, "none of the names that it points at resolves");
    pub const PLUGIN: Self = Self::new(OTHER, "a plugin decided so");
    pub const BLOCKED: Self = Self::new(BLOCKED, "an acl rule blocks this query");
    pub const FILTERED: Self = Self::new(FILTERED, "an acl rule filters this query");
    pub const NO_TEMPLATE: Self = Self::new(OTHER, "no template matches, and none falls through");
    pub const BAD_TEMPLATE: Self = Self::new(OTHER, "a template makes no valid record of it");
    pub const CANCELLED: Self = Self::new(NO_REACHABLE_AUTHORITY, "the time of cancel has passed");
    pub const INTERNAL: Self = Self::new(OTHER, "the lookup failed inside the server");
    pub const BUSY: Self = Self::new(OTHER, "too many queries are waiting");

    pub const STALE: Self = Self::new(STALE_ANSWER, "the upstream's reply has expired");
    pub const STALE_DENIAL: Self = Self::new(STALE_NXDOMAIN, "the upstream's denial has expired");
    pub const SILENT: Self = Self::new(NO_REACHABLE_AUTHORITY, "no upstream replied in time");
    pub const NO_UPSTREAM: Self = Self::new(
        NO_REACHABLE_AUTHORITY,
        "resolv.conf gives no usable upstream",
    );
    pub const LOOP: Self = Self::new(NO_REACHABLE_AUTHORITY, "the upstreams lead back here");
    pub const OWN_LOOP_CHECK: Self = Self::new(OTHER, "this is the server's own check for a loop");
    pub const UNREACHABLE: Self = Self::new(NETWORK_ERROR, "the upstream cannot be reached");
    pub const BAD_REPLY: Self = Self::new(NETWORK_ERROR, "the upstream sent no usable reply");
    pub const TRUNCATED: Self = Self::new(NETWORK_ERROR, "the upstream truncates, and TCP fails");
    pub const NOT_FETCHED: Self = Self::new(OTHER, "it leads to outside names too many times");
    pub const UPSTREAM_ERROR: Self = Self::new(OTHER, "the upstream replied with an error");

    const fn new(code: u16, text: &'static str) -> Self {
        Self { code, text }
    }

    /// An upstream's own code. Its text may name what is private to it, and ours says whose
    /// code it is (RFC 8914, section 3).
    pub fn relayed(code: u16) -> Self {
        Self::new(code, "reported by the upstream")
    }

    /// An operator's own. Each text is kept for good, so that a cause stays a plain value.
    pub fn configured(code: u16, text: &str) -> Result<Self, TextError> {
        static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        let text = match texts.get(text) {
            Some(&known) => known,
            None if text.len() > MAX_TEXT_BYTES => return Err(TextError::TooLong),
            None if texts.len() == MAX_TEXTS => return Err(TextError::TooMany),
            None => Box::leak(text.into()),
        };
        texts.insert(text);
        Ok(Self::new(code, text))
    }

    /// The data of its option.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.code.to_be_bytes(), self.text.as_bytes()].concat()
    }

    /// The size of its option, with the option's code and length.
    pub fn option_len(self) -> usize {
        6 + self.text.len()
    }
}
