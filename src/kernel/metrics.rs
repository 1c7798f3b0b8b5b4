//! The responder's own series. A server that does not ask for it has none of them.

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, PullingGauge, Registry, Result};

#[derive(Clone)]
pub struct Metrics {
    /// Those that were answered, and those that were passed on.
    pub queries: [IntCounter; 2],
    pub fetches: IntCounter,
    pub interfaces: IntGauge,
    pub clients: IntGauge,
    pub replies: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> Result<Self> {
        let gauge = |name, help| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let help = "Queries that the kernel responder saw, by what became of them.";
        let queries = Opts::new("bcsdns_kernel_queries_total", help);
        let queries = IntCounterVec::new(queries, &["result"])?;
        let help = "Times that it needed outside names which were not cached.";
        let fetches = IntCounter::new("bcsdns_kernel_fetches_total", help)?;
        registry.register(Box::new(queries.clone()))?;
        registry.register(Box::new(fetches.clone()))?;
        Ok(Self {
            queries: ["answered", "passed"].map(|result| queries.with_label_values(&[result])),
            fetches,
            interfaces: gauge("bcsdns_kernel_interfaces", "Interfaces that it is on.")?,
            clients: gauge("bcsdns_kernel_clients", "Clients that it knows.")?,
            replies: gauge(
                "bcsdns_kernel_replies",
                "Replies that it has, fresh or not.",
            )?,
        })
    }

    /// The scrape asks `is_up`, as an agent that is stuck could not set a gauge.
    pub fn register_up(
        registry: &Registry,
        is_up: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        let value = Box::new(move || u8::from(is_up()).into());
        let help = "Whether the kernel responder is answering.";
        registry.register(Box::new(PullingGauge::new(
            "bcsdns_kernel_up",
            help,
            value,
        )?))
    }
}
