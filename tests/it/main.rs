//! Tests of the real program, as a user runs it.
//!
//! Those in `cluster`, `failover` and `faults` need kube-apiserver, etcd, kubectl and dig, and are ignored unless
//! `scripts/e2e` runs them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cluster;
mod failover;
mod faults;
mod group;
mod lifecycle;
mod metrics;
mod protocol;
mod support;
mod zones;
