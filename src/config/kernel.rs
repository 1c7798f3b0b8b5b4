//! Where the kernel responder answers. Only flags say so.

use std::net::{IpAddr, SocketAddr};

use glob::Pattern;

use super::{Config, ConfigError};
use crate::listen::Scheme;

#[derive(Debug, Clone, Default)]
pub struct Kernel {
    pub addresses: Vec<IpAddr>,
    pub interfaces: Vec<Pattern>,
    /// The Corefile's ports stay closed.
    pub is_alone: bool,
}

impl Kernel {
    pub const MAX_ADDRESSES: usize = 8;

    pub fn is_wanted(&self) -> bool {
        !self.addresses.is_empty()
    }

    pub(super) fn check(&self, config: &Config) -> Result<(), ConfigError> {
        let (address, interface) = ("--kernel-address", "--kernel-interface");
        let needs = |flag, what| Err(ConfigError::FlagNeeds(flag, what));
        match (self.is_wanted(), self.interfaces.is_empty()) {
            (false, false) => needs(interface, address),
            (false, true) if self.is_alone => needs("--kernel-only", address),
            (true, true) => needs(address, interface),
            (true, false) if config.kernel_listener().is_none() => {
                needs(address, "a server block for plain DNS")
            }
            _ if self.addresses.len() > Self::MAX_ADDRESSES => {
                Err(ConfigError::TooManyKernelAddresses(Self::MAX_ADDRESSES))
            }
            _ => Ok(()),
        }
    }
}

impl Config {
    /// The one of [`Self::addresses`] that the kernel responder answers for, with its place there.
    /// It is the first for plain DNS on port 53, or else on any port.
    pub fn kernel_listener(&self) -> Option<(usize, SocketAddr)> {
        let all = self.all_schemes().into_iter().enumerate();
        let plain = all.filter(|(_, (_, scheme))| *scheme == Scheme::default());
        let plain = plain.map(|(place, (address, _))| (place, address));
        plain.min_by_key(|(_, address)| address.port() != 53)
    }
}
