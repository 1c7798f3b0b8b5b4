//! `bcsdns serve`: the runtime, signals and reloads.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::Failure;
use crate::config::{Config, Flags};
use crate::node::Loader;

/// Threads for everything but queries.
const CONTROL_THREADS: usize = 2;
/// How long work that is still on a thread, such as a snapshot, may delay the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often freed memory goes back to the system.
const RELEASE_INTERVAL: Duration = Duration::from_secs(5);

fn registry() -> prometheus::Result<prometheus::Registry> {
    let registry = prometheus::Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    Ok(registry)
}

pub fn run(flags: Flags) -> Result<(), Failure> {
    let (corefile, default_port) = (flags.conf.clone(), flags.default_port);
    let overrides = Config::from(flags);
    crate::tuning::limit_heaps(overrides.node.workers());
    // The soft limit is often 1,024 for the sake of select(2). Without a raise we only take fewer
    // connections.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(CONTROL_THREADS)
        .thread_name("control")
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // Name servers reload on the first, and CoreDNS on the second.
        let mut hangup = signal(SignalKind::hangup())?;
        let mut user = signal(SignalKind::user_defined1())?;
        let mut stop =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

        // This thread does nothing else, so reading files here holds nothing up.
        let mut loader = Loader::new(corefile, default_port, overrides);
        let mut server = loader.start(registry).await?;
        loader.keep(&server).await;
        let http = crate::api::Listeners::start(&mut server);
        tokio::spawn(async {
            loop {
                tokio::time::sleep(RELEASE_INTERVAL).await;
                crate::tuning::release_free_memory();
            }
        });
        loop {
            tokio::select! {
                () = stop() => break,
                () = loader.changed() => {}
                _ = hangup.recv() => {}
                _ = user.recv() => {}
                Ok(()) = server.recovered.changed() => {
                    loader.keep(&server).await;
                    continue;
                }
            }
            let outcome = loader.reload(|config| server.reconfigure(config));
            loader.keep(&server).await;
            server.note_reload(outcome);
        }
        let lameduck = server.config.lameduck.unwrap_or_default();
        server.drain();
        tracing::info!(?lameduck, "shutting down");
        // A second signal ends the wait.
        let _ = tokio::time::timeout(lameduck, stop()).await;
        server.shutdown().await;
        http.shutdown().await;
        Ok(())
    });
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}
