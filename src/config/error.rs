//! What can be wrong with a configuration.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::BoxError;
use crate::model::{Name, NameError};
use crate::source::ReadError;

/// An error or a warning about one word of a Corefile.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {word}: {message}")]
pub struct Diagnostic {
    /// The file and the line.
    pub place: String,
    /// It is quoted, and cut if it is long.
    pub word: String,
    pub message: String,
}

/// After any of these the last good configuration is used. Without one, the server does not start.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: ReadError },
    #[error("no good version of {0:?} is kept")]
    NotKept(PathBuf),
    #[error("{}: it has no server block", .0.display())]
    NoServerBlock(PathBuf),
    #[error(transparent)]
    Corefile(#[from] Diagnostic),
    /// A setting of the library's `Builder` has a bad value.
    #[error("{setting}: {value}: {cause}")]
    Value {
        setting: &'static str,
        value: String,
        cause: BoxError,
    },
    #[error("data_dir: it cannot be empty")]
    NoDataDir,
    #[error("--kubeconfig and --in-cluster name two API servers; give one of them")]
    TwoApiServers,
    #[error("--listen puts two server blocks for {zone} on {address}")]
    TwoBlocks { zone: Name, address: SocketAddr },
    #[error("--listen puts server blocks of two protocols on {0}")]
    TwoSchemes(SocketAddr),
    #[error("{0} needs {1}")]
    FlagNeeds(&'static str, &'static str),
    #[error("--kernel-address can be given at most {0} times")]
    TooManyKernelAddresses(usize),
    #[error("--cluster-domain: no server block with kubernetes has {0}")]
    DomainWithoutBlock(Name),
    #[error("--upstream: no server block has {0}")]
    UpstreamWithoutBlock(Name),
    #[error("the cluster's zones leave no room for names: {0}")]
    LongZone(NameError),
    /// A plugin or the forwarder cannot be set up, mostly because of a file that it needs.
    #[error(transparent)]
    Setup(BoxError),
    #[error("this change needs a restart: {0}")]
    NeedsRestart(&'static str),
}

impl ConfigError {
    pub fn setup(cause: impl Into<BoxError>) -> Self {
        Self::Setup(cause.into())
    }
}
