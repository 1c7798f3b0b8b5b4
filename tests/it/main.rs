//! Tests of the real program, as a user runs it.
//!
//! Those that need other programs, such as kube-apiserver, CoreDNS and dig, are ignored unless
//! `scripts/e2e` runs them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cluster;
mod corefile;
mod differential;
mod domains;
mod failover;
mod faults;
mod forwarding;
mod group;
mod kubernetes;
mod library;
mod lifecycle;
mod metrics;
mod pod;
mod protocol;
mod query_log;
mod support;
mod tcp;
mod upstream_faults;
mod zones;
