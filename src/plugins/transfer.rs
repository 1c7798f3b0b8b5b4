//! `transfer`: lets secondaries copy the zones of the block's other plugins. The transport sends
//! the records, and the node sends NOTIFY messages.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{RData, RecordType};

use super::{Registration, Setup, unsynced};
use crate::config::corefile::{Directive, Line, Parser, Word, zones};
use crate::config::{ConfigError, Diagnostic};
use crate::metrics::Responder;
use crate::query::{
    Answer, BlockOptions, Cause, Contents, MAX_TRANSFER_QUERY_BYTES, Outcome, Plugin, Query,
    Secondary, Serial, TransferRule, Transfers, is_transfer, zone_record,
};

pub const PLUGIN: Registration =
    Registration::new(Directive::new(&["transfer"], read).repeating(), build);

const DNS_PORT: u16 = 53;

const NEEDS_TCP: Cause = Cause {
    text: "a zone is transferred over TCP",
    ..Cause::NOT_SERVED
};
const NOT_ALLOWED: Cause = Cause {
    text: "this client may not transfer this zone",
    ..Cause::MAY_NOT_FORWARD
};
const NO_ZONE: Cause = Cause {
    text: "this is not the top of a zone that can be transferred",
    ..Cause::NO_BLOCK
};

struct Transfer(Transfers);

fn secondary(word: &Word) -> Result<SocketAddr, Diagnostic> {
    let bare = word.text.trim_matches(['[', ']']).parse();
    let address = bare.map(|ip| SocketAddr::new(ip, DNS_PORT));
    (address.or_else(|_| word.text.parse())).map_err(|_| {
        word.says("expected * or an IP address, with or without a port; acl can allow a network")
    })
}

fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let (mut is_open, mut addresses, mut source) = (false, Vec::new(), None);
    for option in line.options()? {
        match option.key() {
            "to" => {
                for word in option.args("ADDRESS...")? {
                    match word.text.as_str() {
                        "*" => is_open = true,
                        _ => addresses.push(secondary(word)?),
                    }
                }
            }
            "source" if source.is_some() => return Err(option.name.says("it can stand only once")),
            "source" => source = Some(option.arg("ADDRESS")?.parse::<IpAddr>()?),
            _ => return Err(option.unknown_option(line, "to source")),
        }
    }
    if !is_open && addresses.is_empty() {
        return Err(line.name.says("it needs a block with: to ADDRESS..."));
    }
    let secondary = |address| Secondary { address, source };
    let rule = TransferRule {
        zones: zones(&line.args, &parser.zones)?,
        secondaries: addresses.into_iter().map(secondary).collect(),
        place: line.name.place(),
        is_open,
    };
    let serial = Arc::clone(parser.files.kept.get_or_insert_default::<Arc<Serial>>());
    let transfers = parser
        .settings::<BlockOptions>()
        .transfers
        .get_or_insert_default();
    transfers.rules.push(rule);
    transfers.serial = serial;
    Ok(())
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    let options = setup.settings::<BlockOptions>();
    if let Some(transfers) = options.and_then(|options| options.transfers.clone()) {
        transfers.serial.outdate();
        setup.add(Transfer(transfers));
    }
    Ok(())
}

fn refusal(query: &Query<'_>, cause: Cause) -> Outcome<'static> {
    query.explain(format_args!("It is refused: {}.", cause.text));
    let refusal = Answer::failure(Responder::Unnamed, ResponseCode::Refused);
    refusal.because(cause).into()
}

impl Plugin for Transfer {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    /// It answers every question for a transfer, so no later plugin sees one.
    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        if !is_transfer(query.qtype) {
            return Outcome::Pass;
        }
        query.cache_for(Duration::ZERO);
        // A program with its own listeners could send only the first message.
        if query.listener().is_none() || query.client().packet().len > MAX_TRANSFER_QUERY_BYTES {
            return refusal(query, Cause::NOT_SERVED);
        }
        if query.client().protocol() == Protocol::Udp && !query.is_traced() {
            return refusal(query, NEEDS_TCP);
        }
        // The zone that is sent is the one that the client named, so a rewritten name is no proof.
        let rule = self.0.rule_for(query.name).filter(|_| query.is_original);
        let Some(rule) = rule.filter(|rule| rule.allows(query.client().address())) else {
            return refusal(query, NOT_ALLOWED);
        };
        query.store().require_services();
        let soa = match query.zone_contents() {
            Some(Contents::File(zone)) => zone_record(query.name, zone.soa()),
            Some(Contents::Services(zone)) => zone_record(query.name, zone.soa()),
            None if query.store().synced().zones => return refusal(query, NO_ZONE),
            None | Some(Contents::Unsynced) => return unsynced::failure(query, Responder::Unnamed),
        };
        query.explain(format_args!(
            "The transfer at {} lets the client copy the zone over TCP.",
            rule.place
        ));
        Outcome::Answer(Answer {
            begins_transfer: true,
            ..Answer::new([soa])
        })
    }

    /// Gives a zone of services the serial that its secondaries go by.
    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        if (query.qtype == RecordType::SOA || answer.begins_transfer)
            && let Some(RData::SOA(soa)) = answer.records.first_mut().map(|it| &mut it.data)
            && self.0.rule_for(query.name).is_some()
            && let Some(Contents::Services(_)) = query.zone_contents()
        {
            query.cache_for(Duration::ZERO);
            soa.serial = query.serial(&self.0);
        }
    }
}
