//! Which routes are served at which addresses.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use super::DomainsTls;

/// What one listener serves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Routes {
    pub all: bool,
    pub health: bool,
    pub ready: bool,
    /// It is the custom domains' own listener, and has their TLS.
    pub domains: bool,
}

const USUAL: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9153));

#[derive(Clone, Default)]
pub struct Http {
    /// The addresses with every route: metrics, health and the API. If it is empty, there are none.
    pub all: Option<Vec<SocketAddr>>,
    pub health: Vec<SocketAddr>,
    pub ready: Vec<SocketAddr>,
    pub domains: Option<SocketAddr>,
    pub domains_tls: Option<DomainsTls>,
}

impl Http {
    pub(super) fn or(self, corefile: Self) -> Self {
        Self {
            all: self.all.or(corefile.all),
            ..corefile
        }
    }

    pub(super) fn without_listeners(self) -> Self {
        Self {
            domains_tls: self.domains_tls,
            ..Self::default()
        }
    }

    pub fn listeners(&self) -> BTreeMap<SocketAddr, Routes> {
        let mut listeners = BTreeMap::<_, Routes>::new();
        let main = self.all.as_deref().unwrap_or(&[USUAL]);
        let all = main
            .iter()
            .chain(&self.health)
            .chain(&self.ready)
            .chain(&self.domains);
        // Only one socket can have a port on every address, so that one serves all the port's routes.
        let widest = |own: &SocketAddr| {
            let covers = |other: &&SocketAddr| {
                other.ip().is_unspecified()
                    && other.port() == own.port()
                    && own.port() != 0
                    && (other.is_ipv6() || own.is_ipv4())
            };
            *all.clone().filter(covers).max().unwrap_or(own)
        };
        let mut add = |addresses: &[SocketAddr], turn_on: fn(&mut Routes)| {
            addresses
                .iter()
                .for_each(|each| turn_on(listeners.entry(widest(each)).or_default()));
        };
        add(main, |routes| routes.all = true);
        add(&self.health, |routes| routes.health = true);
        add(&self.ready, |routes| routes.ready = true);
        add(self.domains.as_slice(), |routes| routes.domains = true);
        listeners
    }
}
