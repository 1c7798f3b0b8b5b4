//! Answers UDP queries in the kernel, at the ingress of pods' interfaces.
//!
//! An eBPF program replays replies that an agent in this process has prepared, and passes every
//! other packet on. The agent learns what to prepare from the queries that are passed on.
//!
//! The program decides for each query whether a reply still holds, so freshness never waits for the
//! agent. It checks the store's own stamps, an epoch that a reload or a flush ends, and a lease
//! that only a working server renews.

#[cfg(not(target_os = "linux"))]
mod absent;
#[cfg(target_os = "linux")]
mod linux;
mod metrics;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use itertools::Itertools;
use prometheus::Registry;
use serde::Serialize;
use tokio::runtime::Handle;

use crate::config::{Config, Kernel};
use crate::query::Pipeline;
use crate::transport::Listener;
#[cfg(not(target_os = "linux"))]
use absent::{Control, start};
#[cfg(target_os = "linux")]
use linux::{Control, start};
use metrics::Metrics;

#[cfg(all(test, target_os = "linux"))]
pub use linux::tests::Probe;

/// The responder of one server. It does nothing unless the configuration asks for it.
pub struct Responder(Option<Arc<Shared>>);

/// What the server and the agent's threads share.
struct Shared {
    settings: Kernel,
    /// The listener that it answers for, with its place among all.
    listener: (usize, SocketAddr),
    metrics: Metrics,
    /// It is `None` before the start and after the stop.
    serving: ArcSwapOption<Serving>,
    is_stopped: AtomicBool,
    is_stale: AtomicBool,
    /// It is empty until the program is loaded.
    control: OnceLock<Control>,
    /// Why the program is not loaded, or not on some interface.
    problem: ArcSwapOption<String>,
}

struct Serving {
    pipeline: Arc<Pipeline>,
    runtime: Handle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    /// The program is being loaded, or its lease has run out.
    Waiting,
    Answering,
    /// The Service may have newer records than this node.
    Stale,
    Unavailable,
    Stopped,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    interfaces: i64,
    clients: i64,
    replies: i64,
    answered: u64,
    passed: u64,
    /// What the configuration keeps out of the kernel.
    left_out: Vec<String>,
}

impl Responder {
    /// Fails only on wrong settings. A kernel that refuses it is reported in [`Self::status`].
    pub fn new(config: &Config, registry: &Registry) -> Result<Arc<Self>, crate::Error> {
        let wanted = config.kernel.is_wanted().then(|| config.kernel_listener());
        let Some(listener) = wanted.flatten() else {
            return Ok(Arc::new(Self(None)));
        };
        let shared = Arc::new(Shared {
            settings: config.kernel.clone(),
            metrics: Metrics::register(registry)?,
            serving: ArcSwapOption::empty(),
            is_stopped: AtomicBool::new(false),
            is_stale: AtomicBool::new(false),
            control: OnceLock::new(),
            problem: ArcSwapOption::empty(),
            listener,
        });
        let weak = Arc::downgrade(&shared);
        let is_up = move || {
            weak.upgrade()
                .is_some_and(|it| it.state() == State::Answering)
        };
        Metrics::register_up(registry, is_up)?;
        Ok(Arc::new(Self(Some(shared))))
    }

    /// Answers as `listeners` do from now on. `runtime` has the threads that answer queries.
    pub fn serve(&self, listeners: &[Listener], runtime: &Handle) {
        let Some(shared) = self.0.as_ref().filter(|it| !it.is_stopped()) else {
            return;
        };
        let (place, address) = shared.listener;
        let Some(Listener { pipeline, .. }) = listeners.get(place) else {
            return;
        };
        // The series need the listener's address, and its socket may not have this pipeline yet.
        let earlier = shared.serving.load_full();
        let bound = earlier.as_ref().and_then(|it| it.pipeline.listener.get());
        pipeline.listener.get_or_init(|| *bound.unwrap_or(&address));
        if let Some(forwarder) = &pipeline.forwarder {
            let weak = Arc::downgrade(shared);
            let outdate = move || weak.upgrade().iter().for_each(|it| it.outdate_all());
            forwarder.on_outdated(Arc::new(outdate));
        }
        shared.serving.store(Some(Arc::new(Serving {
            pipeline: Arc::clone(pipeline),
            runtime: runtime.clone(),
        })));
        shared.outdate_all();

        let known = earlier.as_ref().map(|it| left_out(&it.pipeline));
        for what in left_out(pipeline) {
            if !known.iter().flatten().contains(&what) {
                tracing::warn!("the kernel responder leaves out {what}");
            }
        }
        if earlier.is_none() {
            start(shared).unwrap_or_else(|error| shared.note(Some(error.to_string())));
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// While the node is stale, every query is left to the Service.
    pub fn set_stale(&self, is_stale: bool) {
        if let Some(shared) = &self.0 {
            shared.is_stale.store(is_stale, Ordering::SeqCst);
        }
    }

    /// Leaves every query to the Service from now on.
    pub fn stop(&self) {
        if let Some(shared) = &self.0 {
            shared.is_stopped.store(true, Ordering::SeqCst);
            shared.serving.store(None);
            shared.control.get().into_iter().for_each(Control::stop);
        }
    }

    /// It is `None` if the responder was not asked for.
    pub fn status(&self) -> Option<Status> {
        let shared = self.0.as_ref()?;
        let (metrics, serving) = (&shared.metrics, shared.serving.load_full());
        let [answered, passed] = metrics.queries.each_ref().map(|each| each.get());
        let unattached = || {
            (metrics.interfaces.get() == 0)
                .then(|| "no interface matches --kernel-interface yet".into())
        };
        Some(Status {
            state: shared.state(),
            reason: shared
                .problem
                .load()
                .as_deref()
                .cloned()
                .or_else(unattached),
            interfaces: metrics.interfaces.get(),
            clients: metrics.clients.get(),
            replies: metrics.replies.get(),
            left_out: serving.map_or(Vec::new(), |it| left_out(&it.pipeline)),
            answered,
            passed,
        })
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    fn outdate_all(&self) {
        self.control
            .get()
            .into_iter()
            .for_each(Control::outdate_all);
    }

    fn state(&self) -> State {
        if self.is_stopped() {
            State::Stopped
        } else if self.problem.load().is_some() && self.metrics.interfaces.get() == 0 {
            State::Unavailable
        } else if self.is_stale.load(Ordering::SeqCst) {
            State::Stale
        } else if self.control.get().is_some_and(Control::has_lease) {
            State::Answering
        } else {
            State::Waiting
        }
    }

    /// Logs a problem once, however often it is found again.
    fn note(&self, problem: Option<String>) {
        let problem = problem.map(Arc::new);
        if self.problem.swap(problem.clone()) != problem
            && let Some(reason) = problem.as_deref()
        {
            tracing::warn!(
                reason,
                "the kernel responder cannot answer, so queries go on to sockets"
            );
        }
    }
}

/// The queries that something must see one by one.
fn left_out(pipeline: &Pipeline) -> Vec<String> {
    let observed = pipeline.blocks().flat_map(|block| {
        let observers = block.observers_of(block.zone.as_ref());
        observers.map(|name| format!("the names in {} that {name} records", block.zone))
    });
    let limited = "the clients that are not trusted, because of the rate limit";
    let limited = pipeline.clients.has_rate_limit().then(|| limited.into());
    observed.chain(limited).unique().collect()
}
