//! Mirrors, as real processes.
