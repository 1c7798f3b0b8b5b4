//! The text of a line: JSON, or a template with CoreDNS's placeholders.

use std::net::IpAddr;

use hickory_server::net::xfer::Protocol;
use serde::Serialize;

use super::entry::Entry;
use crate::metrics::rcode_name;
use crate::wire;

const COMMON: &str = "{remote}:{port} - {>id} \"{type} {class} {name} {proto} {size} {>do} {>bufsize}\" \
                      {rcode} {>rflags} {rsize} {duration}";

/// A value of `None` is written as a dash.
type Placeholder = (&'static str, fn(&Entry) -> Option<String>);

const POD_LABEL: &str = "kubernetes/client-label/";

const PLACEHOLDERS: [Placeholder; 21] = [
    ("{/log/class}", |entry| Some(entry.outcome_class().into())),
    ("{/log/type}", |entry| Some(entry.outcome_type().into())),
    ("{/kubernetes/client-namespace}", |entry| {
        Some(entry.pod.as_ref()?.view().namespace().into())
    }),
    ("{/kubernetes/client-pod-name}", |entry| {
        Some(entry.pod.as_ref()?.view().name().into())
    }),
    ("{type}", Entry::qtype),
    ("{class}", Entry::class),
    ("{name}", |entry| Some(entry.name()?.to_string())),
    ("{proto}", |entry| Some(entry.proto().into())),
    ("{remote}", |entry| Some(host(entry.client.ip()))),
    ("{local}", |entry| Some(host(entry.server?.ip()))),
    ("{port}", |entry| Some(entry.client.port().to_string())),
    ("{size}", |entry| Some(entry.query_size.to_string())),
    ("{rsize}", |entry| Some(entry.reply_size.to_string())),
    ("{rcode}", |entry| Some(rcode_name(entry.rcode()).into())),
    ("{duration}", |entry| {
        Some(format!("{}s", entry.took.as_secs_f64()))
    }),
    ("{when}", |entry| Some(time(entry))),
    ("{>id}", |entry| {
        Some(wire::read_u16(&entry.header, 0)?.to_string())
    }),
    ("{>opcode}", |entry| {
        Some(((entry.header[2] & wire::OPCODE) >> 3).to_string())
    }),
    ("{>do}", |entry| Some(entry.dnssec_ok.to_string())),
    ("{>bufsize}", |entry| match entry.protocol {
        Protocol::Udp => Some(entry.advertised.unwrap_or(0).max(512).to_string()),
        _ => Some(u16::MAX.to_string()),
    }),
    ("{>rflags}", |entry| {
        let bits = wire::read_u16(&entry.header, 2)?;
        let flags = [
            (15, "qr"),
            (10, "aa"),
            (9, "tc"),
            (8, "rd"),
            (7, "ra"),
            (5, "ad"),
            (4, "cd"),
        ];
        let set = flags.into_iter().filter(|(bit, _)| bits >> bit & 1 == 1);
        Some(set.map(|(_, flag)| flag).collect::<Vec<_>>().join(","))
    }),
];

fn host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

fn time(entry: &Entry) -> String {
    humantime::format_rfc3339_micros(entry.at).to_string()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Template(Vec<Part>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// By its place in [`PLACEHOLDERS`].
    Value(usize),
    /// The value of this label of the client's pod.
    PodLabel(String),
    /// Metadata that the log does not have, by its label. It is written as a dash.
    Unknown(String),
}

/// The placeholder that `text` begins with, and what follows it.
fn placeholder(text: &str) -> Option<(Part, &str)> {
    let mut known = PLACEHOLDERS.iter().enumerate();
    let value = known.find_map(|(at, (name, _))| Some((Part::Value(at), text.strip_prefix(name)?)));
    value.or_else(|| {
        let rest = text.strip_prefix("{/")?;
        let (label, rest) = rest.split_at(rest.find(['{', '}'])?);
        let part = match label.strip_prefix(POD_LABEL) {
            Some(key) => Part::PodLabel(key.into()),
            None => Part::Unknown(label.into()),
        };
        Some((part, rest.strip_prefix('}')?))
    })
}

#[derive(Serialize)]
struct Json {
    time: String,
    client: IpAddr,
    port: u16,
    /// `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    proto: &'static str,
    name: Option<String>,
    r#type: Option<String>,
    rcode: &'static str,
    answers: u16,
    truncated: bool,
    size: usize,
    seconds: f64,
}

impl Format {
    /// Braces that make no placeholder are text, so a template can be JSON.
    pub fn template(text: &str) -> Self {
        let text = text.replace("{combined}", "{common} \"{>opcode}\"");
        let (text, mut parts) = (text.replace("{common}", COMMON), Vec::new());
        let mut rest = text.as_str();
        while let Some(first) = rest.chars().next() {
            let (part, after) = placeholder(rest).unzip();
            rest = after.unwrap_or(&rest[first.len_utf8()..]);
            match (part, parts.last_mut()) {
                (Some(part), _) => parts.push(part),
                (None, Some(Part::Text(text))) => text.push(first),
                (None, _) => parts.push(Part::Text(first.into())),
            }
        }
        Self::Template(parts)
    }

    /// The labels of the metadata that it asks for in vain.
    pub fn unknown_labels(&self) -> impl Iterator<Item = &str> {
        let parts = match self {
            Self::Json => &[][..],
            Self::Template(parts) => parts,
        };
        parts.iter().filter_map(|part| match part {
            Part::Unknown(label) => Some(label.as_str()),
            _ => None,
        })
    }

    pub fn line(&self, entry: &Entry) -> String {
        let mut line = Vec::new();
        self.write(entry, &mut line);
        String::from_utf8_lossy(&line).into()
    }

    /// Names are in master-file form, so no client can start a line or end a quotation.
    pub fn write(&self, entry: &Entry, line: &mut Vec<u8>) {
        let Self::Template(parts) = self else {
            let json = Json {
                time: time(entry),
                client: entry.client.ip().to_canonical(),
                port: entry.client.port(),
                pod: entry
                    .pod
                    .as_ref()
                    .map(|pod| format!("{}/{}", pod.view().namespace(), pod.view().name())),
                proto: entry.proto(),
                name: entry.name().map(|name| name.to_string()),
                r#type: entry.qtype(),
                rcode: rcode_name(entry.rcode()),
                answers: entry.answers(),
                truncated: entry.is_truncated(),
                size: entry.reply_size,
                seconds: entry.took.as_micros() as f64 / 1e6,
            };
            // Writing to a vector cannot fail.
            return drop(serde_json::to_writer(line, &json));
        };
        for part in parts {
            match part {
                Part::Text(text) => line.extend(text.bytes()),
                Part::Value(at) => {
                    line.extend(PLACEHOLDERS[*at].1(entry).as_deref().unwrap_or("-").bytes())
                }
                Part::PodLabel(key) => {
                    let value = entry
                        .pod
                        .as_ref()
                        .and_then(|pod| pod.view().labels().get(key));
                    line.extend(value.unwrap_or("-").bytes().flat_map(u8::escape_ascii));
                }
                Part::Unknown(_) => line.push(b'-'),
            }
        }
    }
}
