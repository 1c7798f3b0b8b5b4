//! Plugins for tests, written against the library's public API.

use std::sync::Arc;

use hickory_server::proto::rr::{RData, Record};

use super::Rig;
use crate::model::{Change, Command};
use crate::plugins::External;
use crate::{Answer, Outcome, Plugin, Query};

/// A plugin that is one function.
pub struct Closure {
    pub answer: fn(&Query<'_>) -> Outcome<'static>,
    pub is_cacheable: bool,
}

impl Plugin for Closure {
    fn name(&self) -> &str {
        "test"
    }

    fn answer(&self, query: &Query<'_>) -> Outcome<'static> {
        (self.answer)(query)
    }

    fn is_cacheable(&self) -> bool {
        self.is_cacheable
    }
}

impl Rig {
    pub fn with_plugin(mut self, plugin: impl Plugin) -> Self {
        let name = plugin.name().parse().unwrap();
        self.external.push(External {
            name,
            plugin: Arc::new(plugin),
        });
        self
    }
}

/// An answer with one TXT record.
pub fn text(query: &Query<'_>, text: impl std::fmt::Debug) -> Outcome<'static> {
    let data = RData::TXT(format!("{text:?}").try_into().unwrap());
    Answer::new([Record::from_rdata(query.name(), 7, data)]).into()
}

/// Makes `name` in `namespace` the running pod at `address`, with the label `tier`.
pub fn pod(namespace: &str, name: &str, address: &str, tier: &str) -> Command {
    let pod = serde_json::json!({
        "metadata": {"name": name, "namespace": namespace, "uid": name, "labels": {"tier": tier},
            "creationTimestamp": "2020-01-01T00:00:00Z"},
        "status": {"phase": "Running", "podIPs": [{"ip": address}]},
    });
    let object = (crate::source::POD.convert)(&pod, &Default::default())
        .unwrap()
        .object
        .unwrap();
    let any_time = crate::model::Interval {
        after: None,
        by: crate::model::Timestamp(1),
    };
    let object =
        crate::model::Packed::successor(Some(super::packed_pod(&object)), None, any_time).unwrap();
    super::write("pods", [Change::Put(object)])
}
