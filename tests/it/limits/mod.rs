//! Each limit, passed by a program whose memory and CPU time the kernel caps.

mod files;
mod server;

/// Half of the manifests' memory limit, and CPU seconds enough for a debug build.
const CAP: &str = "-d 524288 -t 60";
