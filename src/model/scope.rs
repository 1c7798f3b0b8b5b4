//! Settings that the plugins and the forwarder share. None of this is stored.

use super::{Name, NameRef};

/// Stands for the names at and below each of these.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Zones(pub Vec<Name>);

impl Zones {
    pub fn all() -> Self {
        Self(vec![Name::root()])
    }

    pub fn cover(&self, name: NameRef<'_>) -> bool {
        self.0.iter().any(|zone| name.is_in(zone))
    }
}

/// A server block's place among those of one listener. One past the last stands for no block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct BlockId(pub u16);

/// One set of upstreams, by its place among the forwarder's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RouteId(pub usize);

/// Which replies may be cached, and for how long. The default is none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CacheRules {
    pub zones: Zones,
    pub success: Retention,
    pub denial: Retention,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Retention {
    pub min_ttl: u32,
    pub max_ttl: u32,
    pub except: Zones,
}

impl CacheRules {
    /// Returns `None` for a reply that is not cached, and so keeps its TTLs.
    pub fn retention(&self, name: NameRef<'_>, is_denial: bool) -> Option<&Retention> {
        let kind = match is_denial {
            true => &self.denial,
            false => &self.success,
        };
        (self.zones.cover(name) && !kind.except.cover(name)).then_some(kind)
    }
}
