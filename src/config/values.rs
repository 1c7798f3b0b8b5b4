//! Reads the values that flags and the Corefile have in common.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use crate::resolve::PodNames;

pub const MAX_TTL: u32 = i32::MAX as u32;
const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);
const MIN_RESYNC: Duration = Duration::from_millis(100);

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parsed = match text.split_once(':') {
        Some(("", port)) => format!("[::]:{port}").parse(),
        Some(("localhost", port)) => format!("127.0.0.1:{port}").parse(),
        // A template cannot tell which family a pod's address is of.
        Some((host, port)) if host.ends_with(']') => {
            format!("{}:{port}", host.trim_matches(['[', ']'])).parse()
        }
        _ => text.parse(),
    };
    parsed.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:53, [::1]:53 or :53")
}

pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let single = |_| text.parse::<IpAddr>().map(IpNet::from);
    let parsed = text.parse().or_else(single);
    parsed.map_err(|_| "expected a network, such as 10.0.0.0/8 or fd00::/8, or one address")
}

pub fn ttl(text: &str) -> Result<u32, String> {
    let ttl = text.parse().ok().filter(|ttl| *ttl <= MAX_TTL);
    ttl.ok_or_else(|| format!("expected a number of seconds, up to {MAX_TTL}"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("it must be at most a year".into()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn at_least(least: Duration, text: &str) -> Result<Duration, String> {
    let period = Some(duration(text)?).filter(|period| *period >= least);
    period.ok_or_else(|| format!("it must be at least {least:?}"))
}

pub fn resync(text: &str) -> Result<Duration, String> {
    at_least(MIN_RESYNC, text)
}

pub fn pod_names(text: &str) -> Result<PodNames, &'static str> {
    match text {
        "disabled" => Ok(PodNames::Disabled),
        "insecure" => Ok(PodNames::Insecure),
        "verified" => Ok(PodNames::Verified),
        _ => Err("expected disabled, insecure or verified"),
    }
}

/// A file's text, in any encoding and with any line ends that editors use. Files that were joined have a byte order
/// mark in the middle. An empty file is no error.
pub fn file_text(path: &std::path::Path) -> Result<String, crate::source::ReadError> {
    match crate::source::read_text(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes)
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\u{feff}', "")),
        Err(crate::source::ReadError::Empty) => Ok(String::new()),
        Err(error) => Err(error),
    }
}
