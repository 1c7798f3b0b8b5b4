//! Gives openraft version 0.1 of its histogram crate in place of 0.2.
//!
//! At its first use, 0.2 fills tables for all sixteen precisions, which take 27 MB for good. 0.1
//! fills only the one that is used. Remove this once 0.2 does the same.

pub use earlier::{AsciiChart, Histogram, PercentileStats};
