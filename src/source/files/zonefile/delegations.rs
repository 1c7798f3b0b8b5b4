//! Delegations that lack their glue or hide other records (RFC 1035, section 5.2), and DNAME
//! records that hide some (RFC 6672, section 2.4).

use std::collections::HashSet;

use domain::base::iana::Rtype;

use crate::model::{Name, NameRef, RecordRef};

#[derive(Debug, thiserror::Error)]
pub enum DelegationError {
    #[error("{cut} is delegated to {server}, which has no address")]
    NoGlue { cut: Name, server: Name },
    #[error("the NS record of {cut} hides this {rtype} record")]
    Occluded { cut: Name, rtype: Rtype },
    #[error("the DNAME record of {owner} hides this {rtype} record")]
    Redirected { owner: Name, rtype: Rtype },
}

pub struct Delegations<'a> {
    cuts: HashSet<NameRef<'a>>,
    /// The owners of DNAME records.
    redirected: HashSet<NameRef<'a>>,
    /// The names that NS records give.
    servers: HashSet<NameRef<'a>>,
    with_address: HashSet<NameRef<'a>>,
}

impl<'a> Delegations<'a> {
    pub fn new(origin: &Name, records: impl Iterator<Item = RecordRef<'a>> + Clone) -> Self {
        let (mut cuts, mut servers) = (HashSet::new(), HashSet::new());
        for record in records.clone().filter(|each| rtype(*each) == Rtype::NS) {
            cuts.extend((record.owner != origin.as_ref()).then_some(record.owner));
            servers.extend(NameRef::from_wire(record.rdata));
        }
        let dnames = records.clone().filter(|each| rtype(*each) == Rtype::DNAME);
        let addresses = records.filter(|each| matches!(rtype(*each), Rtype::A | Rtype::AAAA));
        let owners = addresses.map(|each| each.owner);
        Self {
            with_address: owners.filter(|owner| servers.contains(owner)).collect(),
            redirected: dnames.map(|each| each.owner).collect(),
            cuts,
            servers,
        }
    }

    pub fn flaw(&self, record: RecordRef<'_>) -> Option<DelegationError> {
        let (owner, rtype) = (record.owner, rtype(record));
        let cuts = owner.ancestors().filter(|each| self.cuts.contains(each));
        let Some(cut) = cuts.last() else {
            let mut above = owner.ancestors().skip(1);
            let owner = above.find(|each| self.redirected.contains(each))?.to_name();
            // NSEC3 records stand below the apex whatever it has.
            let is_hidden = !matches!(rtype, Rtype::NSEC3 | Rtype::RRSIG);
            return is_hidden.then_some(DelegationError::Redirected { owner, rtype });
        };
        match rtype {
            Rtype::NS if owner == cut => {
                let server = NameRef::from_wire(record.rdata)?;
                let is_lost =
                    server.depth_in(cut).is_some() && !self.with_address.contains(&server);
                is_lost.then(|| DelegationError::NoGlue {
                    cut: cut.to_name(),
                    server: server.to_name(),
                })
            }
            Rtype::DS | Rtype::NSEC | Rtype::RRSIG if owner == cut => None,
            Rtype::A | Rtype::AAAA if self.servers.contains(&owner) => None,
            _ => Some(DelegationError::Occluded {
                cut: cut.to_name(),
                rtype,
            }),
        }
    }
}

fn rtype(record: RecordRef<'_>) -> Rtype {
    Rtype::from_int(record.rtype)
}
