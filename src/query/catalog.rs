//! The names that a pipeline's plugins know, page by page, each with the types worth asking for.
//!
//! The names of no service come first, and then each service's. A page holds only its own names,
//! however many there are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use hickory_server::proto::rr::{self, DNSClass, RecordType};

use super::{ClientInfo, Context, Pace, Pipeline, Query, Question};
use crate::model::{BlockId, Name, NameRef, ServiceKey};
use crate::store::{ServiceRef, Snapshot, ZoneIndex};

/// Most names have only one of the two, so asking for both shows a denial of a type too.
pub const ADDRESS_TYPES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];
/// A label that nobody uses, for the denial of a name.
const ABSENT: &[u8] = b"bcsdns-absent";

/// Where a name stands in the catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub service: Option<ServiceKey>,
    pub name: Name,
}

pub struct Page {
    pub names: Vec<(Name, BTreeSet<RecordType>)>,
    /// The place of the last name, if more follow.
    pub last: Option<Place>,
}

/// Takes the names that plugins list, and keeps the first few after a given one.
pub struct Catalog<'a> {
    /// That of the block whose plugins are asked.
    zone: NameRef<'a>,
    after: Option<&'a Name>,
    room: usize,
    names: BTreeMap<Name, BTreeSet<RecordType>>,
}

impl Catalog<'_> {
    pub fn add(&mut self, name: NameRef<'_>, types: impl IntoIterator<Item = RecordType>) {
        let is_past = |other: &Name| name.wire() > other.as_ref().wire();
        let is_full = self.names.len() == self.room;
        if self.after.is_some_and(|after| !is_past(after))
            || (is_full && self.names.keys().next_back().is_some_and(is_past))
            || name.depth_in(self.zone).is_none()
        {
            return;
        }
        self.names.entry(name.to_name()).or_default().extend(types);
        if self.names.len() > self.room {
            self.names.pop_last();
        }
    }

    /// Adds the name with `labels` in front of `parent`, unless that is too long.
    pub fn add_below(
        &mut self,
        parent: NameRef<'_>,
        labels: &[&[u8]],
        types: impl IntoIterator<Item = RecordType>,
    ) {
        if let Ok(name) = parent.child(labels) {
            self.add(name.as_ref(), types);
        }
    }

    /// Adds a name below `parent` that is denied, or that only a wildcard answers.
    pub fn add_absent(&mut self, parent: NameRef<'_>) {
        self.add_below(parent, &[ABSENT], [RecordType::A]);
    }

    pub fn add_reverse(&mut self, address: IpAddr) {
        if let Ok(name) = Name::from_labels(rr::Name::from(address).iter()) {
            self.add(name.as_ref(), [RecordType::PTR]);
        }
    }

    pub fn add_zone(&mut self, zone: &ZoneIndex) {
        self.add_absent(zone.origin());
        for name in zone.names() {
            let records = zone.node(name).unwrap_or_default().iter();
            let types = records.map(|record| record.rtype.into());
            self.add(name, types.chain(ADDRESS_TYPES));
            if let Some((b"*", parent)) = name.split_first() {
                self.add_absent(parent);
            }
        }
    }
}

impl Pipeline {
    /// At most `limit` names, from the one after `after`. A name that several services have, such as
    /// an address's, comes once for each.
    pub fn names(&self, after: Option<&Place>, limit: usize) -> Page {
        let (snapshot, mut names, mut last) = (self.store.snapshot(), Vec::new(), None);
        let resumed = after.and_then(|place| place.service.as_ref());
        let services = snapshot.reader().services_from(resumed);
        let services = services.filter(ServiceRef::is_defined).map(Some);
        for service in resumed
            .is_none()
            .then_some(None)
            .into_iter()
            .chain(services)
        {
            let key = service.as_ref().map(ServiceRef::key);
            let after = after
                .filter(|_| key.as_ref() == resumed)
                .map(|place| &place.name);
            // One more than fit shows that there is another page.
            let room = limit - names.len() + 1;
            for (name, types) in self.names_of(&snapshot, service.as_ref(), after, room) {
                if names.len() == limit {
                    return Page { names, last };
                }
                last = Some(Place {
                    service: key.clone(),
                    name: name.clone(),
                });
                names.push((name, types));
            }
        }
        Page { names, last: None }
    }

    fn names_of(
        &self,
        snapshot: &Snapshot<'_>,
        service: Option<&ServiceRef<'_>>,
        after: Option<&Name>,
        room: usize,
    ) -> BTreeMap<Name, BTreeSet<RecordType>> {
        let client = ClientInfo::anonymous(self, false);
        let context = Context::new(self, (snapshot, Instant::now()), &client, Pace::Slow);
        let mut catalog = Catalog {
            zone: NameRef::ROOT,
            after,
            room,
            names: BTreeMap::new(),
        };
        for block in (0..).map_while(|id| self.block(BlockId(id))) {
            catalog.zone = block.zone.as_ref();
            let question = Question {
                name: catalog.zone,
                qtype: RecordType::ANY,
            };
            let query = Query::new(&context, block, question, DNSClass::IN);
            for plugin in &block.plugins {
                match service {
                    Some(service) => plugin.list_service(&query, service, &mut catalog),
                    None => plugin.list(&query, &mut catalog),
                }
            }
        }
        catalog.names
    }
}
