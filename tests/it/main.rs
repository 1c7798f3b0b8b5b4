//! Tests of the real program, as a user runs it.
//!
//! Those that need other programs, such as kube-apiserver, CoreDNS and dig, are ignored unless
//! `scripts/e2e` runs them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod api_server;
mod autopath;
mod clients;
mod cluster;
mod compare;
mod corefile;
mod deploy;
mod differential;
mod dnstap;
mod domain_commands;
mod domains;
mod encrypted;
mod explain;
mod failover;
mod faults;
mod formats;
mod forwarding;
mod freshness;
mod group;
mod history;
mod kernel;
mod kubernetes;
mod layers;
mod library;
mod lifecycle;
mod limits;
mod manual;
mod members;
mod metrics;
mod mirrors;
mod neighbours;
mod options;
mod outside_cache;
mod page;
mod plugins;
mod pod;
mod pod_index;
mod protocol;
mod query_log;
mod released;
mod removed;
mod restart;
mod rules;
mod saved;
mod scratch;
mod services;
mod side_by_side;
mod starting;
mod support;
mod tcp;
mod transfers;
mod upstream_faults;
mod zones;
