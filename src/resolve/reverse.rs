//! PTR records for endpoints' addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::PTR;
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::answer::{Denial, proto_name};
use super::{Answer, Question, Resolver, Responder};
use crate::model::{Cluster, NameRef};
use crate::store::Reader;

/// An address that more services share than this is answered with the first of them.
const MAX_POINTERS: usize = 256;

impl Resolver {
    /// Nothing unless the name is the reverse of an address that is, or may be, an endpoint's.
    pub(super) fn reverse<'a>(
        &'a self,
        question: Question<'a>,
        store: &Reader<'a>,
    ) -> Option<Answer<'a>> {
        let name = question.name;
        let address = address_of(name)?;
        if !store.services_synced() {
            // A zone file's record is worth giving meanwhile; its denial might be false.
            let zone = store.zone(name, usize::MAX);
            let known = zone.is_some_and(|zone| zone.node(name).is_some());
            return (!known).then(|| Answer::failure(Responder::Cluster, ResponseCode::ServFail));
        }

        let mut services = store.services_at(&Cluster::Local, address).peekable();
        services.peek()?;
        let wanted = matches!(question.qtype, RecordType::PTR | RecordType::ANY);
        let records = services
            .take(if wanted { MAX_POINTERS } else { 0 })
            .filter_map(|key| self.full_name(key, None))
            .map(|target| RData::PTR(PTR(proto_name(target.as_ref()))))
            .map(|data| Record::from_rdata(proto_name(name), self.options.ttl, data));
        let denial = Denial {
            apex: name,
            soa: &self.soa,
        };
        Some(Answer::found(Responder::Cluster, records.collect(), denial))
    }
}

/// The address that a full `in-addr.arpa` or `ip6.arpa` name spells.
fn address_of(name: NameRef<'_>) -> Option<IpAddr> {
    if !name.wire().ends_with(b"\x04arpa\0") {
        return None;
    }
    let labels: smallvec::SmallVec<[&[u8]; 34]> = name.labels().collect();
    match labels[..] {
        [d, c, b, a, b"in-addr", b"arpa"] => {
            let octet = |label: &[u8]| match label {
                // One address has one name: neither "01" nor "+1" is 1.
                [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(label).ok()?.parse().ok(),
                _ => None,
            };
            Some(Ipv4Addr::new(octet(a)?, octet(b)?, octet(c)?, octet(d)?).into())
        }
        [ref nibbles @ .., b"ip6", b"arpa"] if nibbles.len() == 32 => {
            let bits = nibbles.iter().rev().try_fold(0, |bits, label| match label {
                &&[digit] => Some(bits << 4 | u128::from(char::from(digit).to_digit(16)?)),
                _ => None,
            });
            bits.map(|bits| Ipv6Addr::from_bits(bits).into())
        }
        _ => None,
    }
}
