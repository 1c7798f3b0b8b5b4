//! Tells the program which audiences each sender is in.

use std::hash::{BuildHasher, RandomState};

use hickory_server::net::xfer::Protocol;

use super::Epoch;
use super::interfaces::Location;
use super::layout::{Audience, Audiences, Sender, client_record};
use super::table::{Records, Table};
use crate::query::{ClientInfo, Reach};
use crate::store::{Basis, Snapshot};

/// Finds a sender's location. It gives `None` if the program is not on its interface.
pub type Locate = Box<dyn FnMut(Sender) -> Option<Location> + Send>;

struct Known {
    sender: Sender,
    /// All that its record says, but for the basis.
    facts: (u64, Location, Audiences),
    basis: Basis,
}

pub struct Clients {
    table: Table<Known>,
    locate: Locate,
    /// Its key is secret, so no client can get into another's audience.
    hasher: RandomState,
}

impl Clients {
    pub fn new(records: Records, locate: Locate) -> Self {
        Self {
            table: Table::new(records),
            hasher: RandomState::new(),
            locate,
        }
    }

    pub fn len(&self) -> usize {
        self.table.shelf.len()
    }

    /// Brings the sender's record up to date. It is `None` if the sender is no client.
    pub fn meet(
        &mut self,
        sender: Sender,
        epoch: &Epoch,
        snapshot: &Snapshot<'_>,
    ) -> Option<(ClientInfo<'static>, Audiences)> {
        let (address, pipeline) = (sender.address, &epoch.pipeline);
        if address.is_unspecified() || address.is_multicast() {
            return None;
        }
        let location = (self.locate)(sender)?;
        let client = ClientInfo::new(pipeline, address, Protocol::Udp);
        let audiences = Reach::ALL.map(|reach| {
            let description = client.audience((reach, location.is_proven), pipeline, snapshot);
            description.map_or(Audience::NONE, |it| Audience(self.hasher.hash_one(it)))
        });
        let (hash, facts) = (sender.hash(epoch.seed), (epoch.number, location, audiences));
        let is_current = |(_, it): (_, &Known)| it.facts == facts && snapshot.holds(&it.basis);
        if !self.table.shelf.find(hash).is_some_and(is_current) {
            let reader = snapshot.reader();
            reader.depend_on_pods_at(address);
            let (basis, place) = (reader.basis(), (sender, location.is_behind_veth));
            let record = client_record(place, audiences, (epoch.number, &basis))?;
            let known = Known {
                sender,
                facts,
                basis,
            };
            self.table.put((hash, sender.interface), &record, known);
        }
        Some((client, audiences))
    }

    /// Follows changes of routes and interfaces, which no stamp tells of.
    pub fn review(&mut self, epoch: &Epoch) {
        let all = self.table.shelf.rows_mut().map(|(_, row)| row.value.sender);
        let (mut gone, snapshot) = (Vec::from_iter(all), epoch.pipeline.store.snapshot());
        gone.retain(|sender| self.meet(*sender, epoch, &snapshot).is_none());
        self.table.remove(|known| gone.contains(&known.sender));
    }
}
