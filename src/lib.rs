//! A cluster DNS server that keeps answering while the control plane is down, and its [`Backend`]
//! for use in another [hickory](hickory_server) server.
//!
//! ```no_run
//! # async fn run() -> Result<(), bcsdns::BoxError> {
//! let backend = bcsdns::Backend::builder("data").zones("zones").start().await?;
//! let _subscription = backend.subscribe(|event| println!("{event:?}"))?;
//! backend.ready().await;
//!
//! let mut server = bcsdns::hickory_server::Server::new(backend.request_handler());
//! server.register_socket(tokio::net::UdpSocket::bind("127.0.0.1:1053").await?);
//! server.block_until_done().await?;
//! backend.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! A [`Source`] gives it services of your own, and a [`Plugin`] answers or changes queries.
//!
//! A backend runs on the caller's Tokio runtime and logs through `tracing`. It installs no signal
//! handler, logger, TLS provider or global metric, so a program can have several.
#![warn(missing_docs)]
#![cfg_attr(
    fuzzing,
    allow(dead_code, reason = "the fuzzer uses only some of the tests' helpers")
)]

mod api;
mod atomic_file;
mod cache;
mod cli;
mod config;
mod cost;
mod doorkeeper;
mod embed;
mod error;
mod forward;
#[cfg(any(test, fuzzing))]
#[allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]
#[doc(hidden)]
pub mod fuzz;
mod history;
mod http;
mod kernel;
mod lane;
mod listen;
mod metrics;
mod model;
mod node;
mod pem;
mod plugins;
mod query;
mod replication;
mod small_file;
mod source;
mod state;
mod store;
#[cfg(any(test, fuzzing))]
#[allow(clippy::expect_used, clippy::unwrap_used)]
mod testing;
mod top;
mod transport;
mod trust;
mod tuning;
mod turnstile;
mod wire;

#[doc(hidden)]
pub use cli::main;
pub use embed::{
    Backend, Builder, Endpoint, Event, Feed, FeedError, Handler, InvalidService, Kind, Port,
    Service, Source, Subscription,
};
pub use error::{BoxError, Error};
pub use query::{Answer, Client, Edns, Outcome, Plugin, Pod, Query};
/// The versions of these that a backend is built with.
pub use {hickory_server, prometheus};
