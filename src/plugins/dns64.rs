//! `dns64`: a name without an IPv6 address gets its IPv4 ones, inside a NAT64 prefix (RFC 6147).

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{RData, Record, RecordType};
use ipnet::Ipv6Net;

use super::{Registration, Setup};
use crate::config::corefile::{Directive, Line, Parser, Word};
use crate::config::{ConfigError, Diagnostic};
use crate::metrics::CounterFamily;
use crate::query::{Answer, BlockOptions, Counter, Networks, Plugin, Query};

pub const PLUGIN: Registration = Registration::new(Directive::new(&["dns64"], read), build);

const WELL_KNOWN: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);
/// The longest TTL of a made record, if the denial of AAAA has no SOA record (section 5.1.7).
const MAX_TTL: u32 = 600;
/// This byte of an address is always zero (RFC 6052, section 2.2).
const RESERVED_BYTE: usize = 8;
const TRANSLATED: CounterFamily = CounterFamily {
    name: "coredns_dns64_requests_translated_total",
    help: "Queries whose AAAA records were made from A records.",
    labels: &["server"],
};

#[derive(Clone)]
struct Settings {
    prefix: Ipv6Net,
    /// Names that have AAAA records of their own are translated too.
    translates_all: bool,
    /// It is `None` if clients of both families are served.
    clients: Option<Networks>,
}

struct Dns64(Settings, Counter);

fn prefix(word: &Word) -> Result<Ipv6Net, Diagnostic> {
    let is_usable =
        |it: &Ipv6Net| (32..=96).contains(&it.prefix_len()) && it.prefix_len().is_multiple_of(8);
    let prefix = word
        .text
        .parse()
        .ok()
        .filter(is_usable)
        .map(|it| it.trunc());
    prefix.ok_or_else(|| word.says("expected an IPv6 prefix of 32 to 96 bits, in steps of 8"))
}

fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let mut chosen = line
        .args("[PREFIX]")?
        .first()
        .map_or(Ok(WELL_KNOWN), prefix)?;
    let (mut translates_all, mut allows_ipv4) = (false, false);
    for option in line.options()? {
        match option.key() {
            "prefix" => chosen = prefix(option.arg("PREFIX")?)?,
            "translate_all" => translates_all = option.flag()?,
            "allow_ipv4" => allows_ipv4 = option.flag()?,
            _ => return Err(option.unknown_option(line, "prefix translate_all allow_ipv4")),
        }
    }
    let ipv6 = (!allows_ipv4).then(|| {
        parser
            .settings::<BlockOptions>()
            .watch(&[Ipv6Net::default().into()])
    });
    parser.block.settings.insert(Settings {
        prefix: chosen,
        translates_all,
        clients: ipv6.transpose().map_err(|cause| line.name.says(cause))?,
    });
    Ok(())
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    if let Some(settings) = setup.settings::<Settings>() {
        setup.add(Dns64(settings.clone(), setup.counter(&TRANSLATED)?));
    }
    Ok(())
}

fn embedded(prefix: Ipv6Net, address: Ipv4Addr) -> Ipv6Addr {
    let mut bytes = prefix.addr().octets();
    let places = (usize::from(prefix.prefix_len() / 8)..).filter(|at| *at != RESERVED_BYTE);
    places
        .zip(address.octets())
        .for_each(|(at, byte)| bytes[at] = byte);
    bytes.into()
}

fn has(records: &[Record], rtype: RecordType) -> bool {
    records.iter().any(|record| record.record_type() == rtype)
}

impl Plugin for Dns64 {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        let Self(settings, translated) = self;
        let is_wanted = query.qtype == RecordType::AAAA
            && !query.is_nested()
            && !query.is_unfinished()
            && answer.rcode != ResponseCode::NXDomain
            && (settings.translates_all || !has(&answer.records, RecordType::AAAA))
            && (settings.clients.as_ref()).is_none_or(|ipv6| query.client().is_in(ipv6));
        if !is_wanted {
            return;
        }
        let mut made = query.look_up(query.name, RecordType::A).into_owned();
        if has(&made.records, RecordType::A) {
            let mut authority = answer.authority_mut().iter();
            let soa = authority.find(|record| record.record_type() == RecordType::SOA);
            let max_ttl = soa.map_or(MAX_TTL, |soa| soa.ttl);
            for record in &mut made.records {
                if let RData::A(address) = record.data {
                    record.data = RData::AAAA(embedded(settings.prefix, address.0).into());
                    record.ttl = record.ttl.min(max_ttl);
                }
            }
            query.explain(format_args!(
                "Its AAAA records are made from its A records, in {}.",
                settings.prefix
            ));
            query.count(translated, &[]);
        } else if made.rcode != ResponseCode::ServFail
            || (!answer.records.is_empty() && !query.is_unfinished())
        {
            // The AAAA reply stands. A denial does not if the A lookup failed, as addresses may well exist.
            return;
        }
        made.authentic = false;
        *answer = made;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_embedded_as_in_the_examples_of_rfc_6052() {
        for (prefix, expected) in [
            ("2001:db8::/32", "2001:db8:c000:221::"),
            ("2001:db8:100::/40", "2001:db8:1c0:2:21::"),
            ("2001:db8:122::/48", "2001:db8:122:c000:2:2100::"),
            ("2001:db8:122:300::/56", "2001:db8:122:3c0:0:221::"),
            ("2001:db8:122:344::/64", "2001:db8:122:344:c0:2:2100:0"),
            ("2001:db8:122:344::/96", "2001:db8:122:344::c000:221"),
        ] {
            let made = super::embedded(prefix.parse().unwrap(), [192, 0, 2, 33].into());
            assert_eq!(made.to_string(), expected);
        }
    }
}
