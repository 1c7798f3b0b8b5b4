//! Each of our parsers as a function of any bytes, which panics if something is wrong. `scripts/fuzz` runs them
//! under libFuzzer, and the tests on seeded mutations.

mod samples;
mod targets;
#[cfg(test)]
mod tests;

/// One parser.
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Returns whether the input was usable.
    pub run: fn(&[u8]) -> bool,
    /// Usable inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 14] = [
    Target {
        name: "query",
        run: targets::query,
        samples: samples::queries,
    },
    Target {
        name: "reply",
        run: targets::reply,
        samples: samples::replies,
    },
    Target {
        name: "corefile",
        run: targets::corefile,
        samples: samples::corefiles,
    },
    Target {
        name: "selector",
        run: targets::selector,
        samples: samples::selectors,
    },
    Target {
        name: "manifest",
        run: targets::manifest,
        samples: samples::manifests,
    },
    Target {
        name: "zone",
        run: targets::zone,
        samples: samples::zones,
    },
    Target {
        name: "message",
        run: targets::message,
        samples: samples::messages,
    },
    Target {
        name: "snapshot",
        run: targets::snapshot,
        samples: samples::snapshots,
    },
    Target {
        name: "records",
        run: targets::records,
        samples: samples::record_blocks,
    },
    Target {
        name: "history",
        run: targets::history,
        samples: samples::history_frames,
    },
    Target {
        name: "mirror",
        run: targets::mirror,
        samples: samples::mirror_frames,
    },
    Target {
        name: "template",
        run: targets::template,
        samples: samples::templates,
    },
    Target {
        name: "expression",
        run: targets::expression,
        samples: samples::expressions,
    },
    Target {
        name: "https",
        run: targets::https,
        samples: samples::https_requests,
    },
];
