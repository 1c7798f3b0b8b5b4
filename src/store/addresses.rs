//! Which services each address is of, for PTR records and for the services of a pod.
//!
//! An entry points at the object that has the address, so a change of one slice touches only that
//! slice's entries, however many the service has.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use itertools::{Either, Itertools};

use super::Event;
use crate::model::{Cluster, Ordered, Packed, PodMark, ServiceKeyRef, keys_past, ordered_by};

#[derive(Clone)]
struct Entry<A> {
    address: A,
    pod: Option<PodMark>,
    object: Packed,
}

/// It is read only between entries with the same address.
#[derive(Clone, Copy)]
struct Claimant<'a>(&'a Packed);
ordered_by!(Claimant<'_>, |it| key_of(it.0));
ordered_by!(Entry<Ipv4Addr>, |it| it.rank());
ordered_by!(Entry<Ipv6Addr>, |it| it.rank());

fn key_of(object: &Packed) -> Option<ServiceKeyRef<'_>> {
    Some(ServiceKeyRef::of(&Cluster::Local, object.claim()?))
}

impl<A: Copy + Ord> Entry<A> {
    fn rank(&self) -> (A, Claimant<'_>, usize, Option<PodMark>) {
        let object = &self.object;
        (self.address, Claimant(object), object.address(), self.pod)
    }
}

#[derive(Clone)]
struct Family<A: Clone>(Ordered<Entry<A>, ()>)
where
    Entry<A>: Ord;

impl<A: Copy + Ord> Family<A>
where
    Entry<A>: Ord,
{
    fn set(&mut self, address: A, (object, pod): (&Packed, Option<PodMark>), adds: bool) {
        let object = object.clone();
        let entry = Entry {
            address,
            pod,
            object,
        };
        match adds {
            true => self.0.insert_cow(entry, ()),
            false => self.0.remove_cow(&entry),
        };
    }

    fn at(&self, address: A) -> impl Iterator<Item = (&Packed, Option<PodMark>)> {
        let later = keys_past(&self.0, &|entry| entry.address < address);
        later.map_while(move |it| (it.address == address).then_some((&it.object, it.pod)))
    }
}

/// It has only the local cluster's.
#[derive(Clone)]
pub(super) struct Addresses {
    v4: Family<Ipv4Addr>,
    v6: Family<Ipv6Addr>,
}

impl Default for Addresses {
    fn default() -> Self {
        let (v4, v6) = (Family(Ordered::new()), Family(Ordered::new()));
        Self { v4, v6 }
    }
}

/// A spec's addresses, or those that are its endpoints' own.
fn addresses_of(object: &Packed) -> impl Iterator<Item = (IpAddr, Option<PodMark>)> {
    let allocated = object.spec().into_iter().flat_map(|it| it.addresses.iter());
    let endpoints = object.set().into_iter().flat_map(|set| set.endpoints());
    let own = endpoints.filter_map(|it| it.reverse.then_some((it.address(), it.pod)));
    allocated.map(|address| (address, None)).chain(own)
}

impl Addresses {
    /// Calls `moved` with each address that the service has got or lost, or that has another pod now.
    pub fn update(&mut self, event: &Event, moved: impl FnMut(IpAddr)) {
        let [before, after] = [&event.old, &event.new].map(|service| {
            let objects = service.iter().flat_map(|it| it.reverse_objects());
            Vec::from_iter(objects.sorted_unstable_by_key(|it| it.address()))
        });
        let (before, after) = (
            before.into_iter().dedup_by(same),
            after.into_iter().dedup_by(same),
        );
        let mut changes = Vec::new();
        for pair in before.merge_join_by(after, |a, b| a.address().cmp(&b.address())) {
            let (object, adds) = match pair.left_and_right() {
                (Some(gone), None) => (gone, false),
                (None, Some(new)) => (new, true),
                _ => continue,
            };
            for (address, pod) in addresses_of(object) {
                changes.push((address, pod, adds));
                match address {
                    IpAddr::V4(address) => self.v4.set(address, (object, pod), adds),
                    IpAddr::V6(address) => self.v6.set(address, (object, pod), adds),
                }
            }
        }
        changes.sort_unstable();
        let groups = changes.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        let one_way = groups.filter(|group| group.iter().map(|it| it.2).all_equal());
        one_way.map(|group| group[0].0).for_each(moved);
    }

    /// In the order of their keys, each with the pod that it says is there. One may come twice.
    pub fn services_at(
        &self,
        address: IpAddr,
    ) -> impl Iterator<Item = (ServiceKeyRef<'_>, Option<PodMark>)> {
        let entries = match address {
            IpAddr::V4(address) => Either::Left(self.v4.at(address)),
            IpAddr::V6(address) => Either::Right(self.v6.at(address)),
        };
        entries.filter_map(|(object, pod)| Some((key_of(object)?, pod)))
    }
}

fn same(a: &&Packed, b: &&Packed) -> bool {
    a.address() == b.address()
}
