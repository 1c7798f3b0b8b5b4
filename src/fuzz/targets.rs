//! What must hold of each parser's result. Whatever one accepts is also stored and asked for.

use std::cell::RefCell;

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::Message;
use hickory_server::proto::rr::RecordType;

use crate::model::{Change, Command, Labels, Object, Selector, encode};
use crate::testing::paths::{Paths, assert_equivalent};
use crate::testing::{Rig, config, random, write};
use crate::{replication, source, transport, wire};

/// A, NS, SOA, PTR, MX, TXT, AAAA, SRV and ANY.
const TYPES: [u16; 9] = [1, 2, 6, 12, 15, 16, 28, 33, 255];

/// Checks the replies to a query. Returns whether the front end took it.
type Asker = fn(&mut Paths, &[u8]) -> bool;

fn ask(paths: &mut Paths, packet: &[u8]) -> bool {
    let fast = paths.fast(packet);
    match &fast {
        Some(fast) => assert_equivalent(paths, packet, fast, "the two replies differ"),
        None => paths.slow(packet, Protocol::Udp).iter().for_each(|reply| {
            assert!(reply.len() <= wire::MAX_UDP_PAYLOAD.into());
            assert_eq!(
                Message::from_vec(reply).unwrap().metadata.id.to_be_bytes(),
                packet[..2]
            );
        }),
    }
    fast.is_some()
}

thread_local!(static SAMPLE_SERVER: RefCell<Paths> = {
    let mut rig = Rig::synced(config());
    super::samples::commands().into_iter().for_each(|command| rig.apply(command));
    RefCell::new(Paths::new(rig, 1 << 20))
});

pub fn query(packet: &[u8]) -> bool {
    SAMPLE_SERVER.with_borrow_mut(|paths| ask(paths, packet))
}

/// All that a client sends on one connection, in either version of HTTP.
pub fn https(requests: &[u8]) -> bool {
    SAMPLE_SERVER.with_borrow(|paths| {
        let exchange = transport::fuzz::over_https(paths.pipeline.clone(), requests);
        let responses = paths.rig.runtime().block_on(exchange);
        memchr::memmem::find(&responses, b"\x07cluster\x05local").is_some()
    })
}

pub fn reply(bytes: &[u8]) -> bool {
    let Some(sections) = crate::forward::read_reply(bytes, RecordType::A) else {
        return false;
    };
    let mut message = Message::query();
    (message.answers, message.authorities, message.additionals) =
        (sections.answers, sections.authority, sections.additional);
    let relayed = message.to_vec().unwrap();
    assert!(crate::forward::read_reply(&relayed, RecordType::A).is_some());
    true
}

pub fn corefile(bytes: &[u8]) -> bool {
    // A Corefile names files to read, and must not be led out of its folder.
    let text = source::decode_text(bytes.into()).unwrap_or_default();
    let leads_out = |at: usize| {
        text[at] == b'/'
            && !text[..at]
                .last()
                .is_some_and(|before| before.is_ascii_alphanumeric() || b":/".contains(before))
            && !text[at..].starts_with(b"/dev/null")
    };
    // An expression has ranges, such as 1..9.
    let leads_up = |at: usize| {
        text[at..].starts_with(b"..") && !text[..at].last().is_some_and(u8::is_ascii_digit)
    };
    if (0..text.len()).any(|at| leads_out(at) || leads_up(at) || text[at..].starts_with(b"{$")) {
        return false;
    }
    let folder = tempfile::tempdir().unwrap();
    let config = crate::testing::read_corefile(folder.path(), bytes).ok();
    let Some(config) = config.filter(|config| crate::node::check(config).is_ok()) else {
        return false;
    };
    // A rig has no forwarder and opens no log, so nothing is sent anywhere.
    let mut paths = Paths::new(Rig::synced(config), 1 << 16);
    let names = ["", "ip-1.a.test", "\"; (\\.a.test", "web.x.svc.a.test"];
    for (name, qtype) in itertools::iproduct!(names, [1, 16, 28]) {
        answer(&mut paths, &random::query(name, qtype));
    }
    true
}

/// The text as one word of a Corefile.
fn quoted(bytes: &[u8]) -> String {
    format!(
        "\"{}\"",
        String::from_utf8_lossy(bytes).replace('"', "\\\"")
    )
}

pub fn template(bytes: &[u8]) -> bool {
    let (matches, answer) = (r"^ip-(?P<n>\d+)\. ^(.*)\.a", quoted(bytes));
    let template = format!("template IN ANY a.test {{\nmatch {matches}\nanswer {answer}\n}}");
    corefile(format!(". {{\nmetadata\n{template}\n}}").as_bytes())
}

pub fn expression(bytes: &[u8]) -> bool {
    let view = format!("view v {{\nexpr {}\n}}", quoted(bytes));
    corefile(format!(". {{\nmetadata\n{view}\nwhoami\n}}").as_bytes())
}

pub fn selector(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(selector) = text.parse::<Selector>() else {
        return false;
    };
    let labels = Labels::from_iter([("app", "web"), ("n", "7")]);
    for (more, keeps) in [("app", true), ("!app", false)]
        .into_iter()
        .filter(|_| !text.trim().is_empty())
    {
        let longer: Selector = format!("{text},{more}").parse().unwrap();
        assert_eq!(longer.matches(&labels), keeps && selector.matches(&labels));
    }
    true
}

/// Some of the names that an object gives, in wire form.
fn names_of(object: &Object) -> Vec<Vec<u8>> {
    let wire = |name: &crate::model::Name| name.as_ref().wire().to_vec();
    match (object, object.claim()) {
        (Object::Zone(zone), _) => zone
            .records()
            .iter()
            .take(8)
            .map(|record| record.owner.wire().to_vec())
            .collect(),
        (Object::Domain(entry), _) => vec![wire(&entry.name), wire(&entry.domain)],
        (_, Some(claim)) => {
            let names = ["c.bcs.com", "cluster.local", "clusterset.local"]
                .map(|zone| format!("{}.{}.svc.{zone}", claim.name, claim.namespace));
            names
                .iter()
                .filter_map(|name| name.parse().ok())
                .map(|name| wire(&name))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// A peer or a snapshot is trusted with records' data, so its replies need only be made.
fn answer(paths: &mut Paths, packet: &[u8]) -> bool {
    paths.slow(packet, Protocol::Udp);
    paths.fast(packet).is_some()
}

fn serve(commands: Option<Vec<Command>>, ask: Asker) -> bool {
    let Some(commands) = commands else {
        return false;
    };
    let (mut paths, mut names) = (Paths::new(Rig::synced(config()), 1 << 16), Vec::new());
    for command in commands {
        if let Command::Write(batch) = &command {
            for change in &batch.changes {
                if let Change::Put(object) = change {
                    let Ok(Change::Put(copy)) = rmp_serde::from_slice(&encode(change)) else {
                        panic!("a peer would refuse {object:?}");
                    };
                    // A file may pack one object in several ways, so the bytes can differ.
                    assert_eq!(
                        (copy.id(), copy.to_object()),
                        (object.id(), object.to_object())
                    );
                    names.extend(names_of(&object.to_object()));
                }
            }
        }
        paths.rig.apply(command);
    }
    names.sort_unstable();
    names.dedup();
    for (name, qtype) in itertools::iproduct!(names.iter().take(8), TYPES) {
        let head = &random::query("", qtype)[..];
        ask(
            &mut paths,
            &[
                &head[..wire::HEADER_LEN],
                name,
                &head[wire::HEADER_LEN + 1..],
            ]
            .concat(),
        );
    }
    for source in Vec::from_iter(paths.rig.records().sources().cloned()) {
        paths.rig.apply(Command::Drop(source));
    }
    true
}

/// A master file may have data of rare types that is well formed, and that hickory would not take. Only ANY asks for those.
fn ask_leniently(paths: &mut Paths, packet: &[u8]) -> bool {
    if !packet.ends_with(&[0, 255, 0, 1]) {
        return ask(paths, packet);
    }
    let replies = [paths.fast(packet), paths.slow(packet, Protocol::Udp)];
    assert!(
        replies
            .iter()
            .flatten()
            .all(|reply| crate::forward::read_reply(reply, RecordType::A).is_some())
    );
    replies[0].is_some()
}

fn file(name: &str, bytes: &[u8], ask: Asker) -> bool {
    let mut puts = Vec::new();
    for (id, conversion) in source::parse_file(name, bytes) {
        assert!(conversion.object.is_some() || conversion.problem.is_some());
        assert!(
            !conversion
                .problem
                .is_some_and(|problem| problem.ends_with("the parser failed on this file"))
        );
        puts.extend(conversion.object.map(|object| Change::put(&id, &object)));
    }
    serve((!puts.is_empty()).then(|| vec![write("zones", puts)]), ask)
}

pub fn manifest(bytes: &[u8]) -> bool {
    file("a.yaml", bytes, ask) | file("a.json", bytes, ask)
}

pub fn zone(bytes: &[u8]) -> bool {
    file("t.test.zone", bytes, ask_leniently)
}

pub fn message(body: &[u8]) -> bool {
    serve(replication::fuzz::read_message(body), answer)
}

pub fn snapshot(body: &[u8]) -> bool {
    serve(replication::fuzz::read_snapshot(body), answer)
}

pub fn records(bytes: &[u8]) -> bool {
    serve(replication::fuzz::read_records(bytes), answer)
}

pub fn mirror(body: &[u8]) -> bool {
    serve(replication::fuzz::read_frame(body), answer)
}

/// The body of a frame of the history's file. What it says is undone in the samples' records.
pub fn history(body: &[u8]) -> bool {
    SAMPLE_SERVER.with_borrow(|paths| crate::history::fuzz::undo(body, &paths.rig.records()))
}
