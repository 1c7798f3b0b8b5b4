//! A cluster DNS server that keeps answering while the control plane is down.
//!
//! ```text
//! API server, zones folder ─► source ─► replica ─► store ─► resolve ─► serve ─► client
//!                                                                        └─► forward ─► upstream
//! ```
//!
//! `docs/architecture.md` describes each module and what must hold between them.

mod api;
mod app;
mod cli;
mod config;
mod doorkeeper;
mod duty;
mod forward;
mod http;
mod listen;
mod metrics;
mod model;
mod replica;
mod resolve;
mod serve;
mod source;
mod store;
#[cfg(test)]
mod testing;
mod tuning;
mod wire;

pub use cli::main;
