//! Everything that a Corefile's directive can do, each in a file or folder with its syntax, its
//! answers and its tests. To add one, give it a [`Registration`] and a line in [`ORDER`].

mod acl;
mod any;
mod auto;
mod autopath;
mod bcs_options;
mod bcscustom;
mod bcsscheduler;
mod bind;
mod bufsize;
mod cache;
mod cancel;
mod chaos;
mod clusters;
mod dns64;
mod dnstap;
mod errors;
mod expression;
mod external;
mod file;
mod forward;
mod header;
mod health;
mod hosts;
mod https;
mod isolation;
mod k8s_external;
mod kubernetes;
mod loadbalance;
mod local;
mod log;
mod r#loop;
mod metadata;
mod minimal;
mod nearest;
mod nsid;
mod prometheus;
mod ratelimit;
mod ready;
mod reload;
mod reverse;
mod rewrite;
mod root;
mod runtime;
mod services;
mod setup;
mod short_names;
mod template;
mod text;
mod timeouts;
mod tls;
mod transfer;
mod unsynced;
mod view;
mod whoami;
mod zones;

pub use external::External;
pub use log::LogWriters;
pub use services::ServiceZones;
pub use setup::{Host, Plugins};

use crate::config::ConfigError;
use crate::config::corefile::Directive;
use setup::Setup;

/// The order in which plugins get a query, and in which their directives are read. Answers go back
/// through them in reverse. Those that CoreDNS has stand in its order, as of 1.14.
const ORDER: &[Registration] = &[
    root::PLUGIN,
    metadata::PLUGIN,
    cancel::PLUGIN,
    https::PLUGIN,
    timeouts::PLUGIN,
    reload::PLUGIN,
    nsid::PLUGIN,
    bufsize::PLUGIN,
    bind::PLUGIN,
    runtime::PLUGIN,
    isolation::PLUGIN,
    ratelimit::PLUGIN,
    ready::PLUGIN,
    health::PLUGIN,
    prometheus::PLUGIN,
    errors::PLUGIN,
    log::PLUGIN,
    dnstap::PLUGIN,
    local::PLUGIN,
    dns64::PLUGIN,
    any::PLUGIN,
    chaos::PLUGIN,
    loadbalance::PLUGIN,
    rewrite::PLUGIN,
    autopath::PLUGIN,
    acl::PLUGIN,
    cache::PLUGIN,
    header::PLUGIN,
    tls::PLUGIN,
    minimal::PLUGIN,
    // Those of `Builder::plugin`: they see every name, and can answer for any.
    external::PLUGIN,
    template::PLUGIN,
    transfer::PLUGIN,
    hosts::PLUGIN,
    k8s_external::PLUGIN,
    reverse::PLUGIN,
    // Of these five, the one with the most specific zone answers, and the earlier wins a tie.
    kubernetes::PLUGIN,
    bcsscheduler::PLUGIN,
    bcscustom::PLUGIN,
    clusters::PLUGIN,
    zones::PLUGIN,
    file::PLUGIN,
    auto::PLUGIN,
    // After the master files, so that no service can take over one of their names.
    short_names::PLUGIN,
    unsynced::PLUGIN,
    r#loop::PLUGIN,
    forward::PLUGIN,
    whoami::PLUGIN,
    view::PLUGIN,
];

/// What a plugin adds to the server.
struct Registration {
    /// Its name in the Corefile, or for one without a directive, in `explain`.
    name: &'static str,
    directive: Option<Directive>,
    /// It is called for every server block, and [adds](Setup::add) the plugin where it is wanted.
    build: Build,
}

type Build = fn(&mut Setup<'_>) -> Result<(), ConfigError>;

impl Registration {
    const fn new(directive: Directive, build: Build) -> Self {
        Self {
            name: directive.names()[0],
            directive: Some(directive),
            build,
        }
    }

    /// A directive that sets something about the server, and sees no query.
    const fn directive_only(directive: Directive) -> Self {
        Self::new(directive, |_| Ok(()))
    }

    /// A plugin that the flags and other directives turn on.
    const fn without_directive(name: &'static str, build: Build) -> Self {
        Self {
            name,
            directive: None,
            build,
        }
    }
}

/// Every directive, in the order in which they are read.
pub fn directives() -> Vec<Directive> {
    ORDER.iter().filter_map(|each| each.directive).collect()
}

#[cfg(test)]
mod tests;
