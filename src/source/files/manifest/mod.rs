//! Manifests: YAML or JSON, one object or many, as separate documents or in a list.

mod budget;
mod error;
mod stream;

use std::io::{self, Read};

use serde_json::Value;

use self::error::{Cause, IdentifyError, SyntaxError};
use super::scan::{Contents, FileReader};
use super::text::{Input, ReadError};
use crate::source::field::{Field, FieldError};
use crate::source::{Conversion, Intake, KINDS, Kind, bcs, kubernetes, namespace};

/// What aliases may add to a file, in values. The parser has the same limit for each document.
const MAX_REPEATED: usize = 1_000_000;
/// Documents that are none of our objects. Each is reported.
const MAX_UNKNOWN: usize = 10_000;

/// At most the bytes that it takes to write a value without aliases.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 2,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| key.len() / 2 + weight(value))
            .sum(),
        _ => 0,
    }
}

/// Gathers the objects of one file.
struct Collector {
    file: String,
    reader: FileReader,
    contents: Contents,
    /// Of the values that may yet come.
    weight_left: usize,
    unknown: usize,
}

/// Keeps a reader's error, which a parser would report as a mistake in the text.
struct Checked<R>(R, io::Result<()>);

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            self.1 = Err(error);
            io::ErrorKind::Other.into()
        })
    }
}

/// Returns the length of the text, or where it stops being UTF-8.
fn measure(input: Input<'_>) -> Result<Result<usize, SyntaxError>, ReadError> {
    // `rest` begins with the first byte that is not known to be of a whole character.
    let (mut length, mut line, mut rest) = (0, 1, Vec::new());
    input.read_through(|piece| {
        length += piece.len();
        if str::from_utf8(&rest)
            .err()
            .is_none_or(|it| it.error_len().is_none())
        {
            rest.extend_from_slice(piece);
            let sound = str::from_utf8(&rest).map_or_else(|it| it.valid_up_to(), str::len);
            line += newlines(rest.drain(..sound).as_slice());
        }
    })?;
    let cause = str::from_utf8(&rest).err().map(Cause::NotUtf8);
    Ok(cause.map_or(Ok(length), |cause| Err(SyntaxError { line, cause })))
}

impl Collector {
    fn collect(
        file: &str,
        input: Input<'_>,
        reader: &FileReader,
        parse: impl FnOnce(&mut dyn Read) -> Result<(), SyntaxError>,
    ) -> Result<Contents, ReadError> {
        let (length, mut text) = (measure(input)?, Checked(input.open()?, Ok(())));
        let collector = length.map(|length| Self {
            file: file.into(),
            reader: reader.clone(),
            contents: Contents {
                complete: true,
                ..Contents::default()
            },
            weight_left: 2 * length + MAX_REPEATED,
            unknown: 0,
        });
        let collected = collector.and_then(|it| stream::collect(it, || parse(&mut text)));
        text.1?;
        Ok(match collected {
            Ok(collector) => collector.map(|it| it.contents).unwrap_or_default(),
            Err(error) => Contents::broken(file, format!("{file}:{error}")),
        })
    }

    fn add(&mut self, line: u64, value: &Value) -> Result<(), SyntaxError> {
        let (file, stop) = (&self.file, |cause| SyntaxError { line, cause });
        let left = self.weight_left.checked_sub(weight(value));
        self.weight_left = left.ok_or_else(|| stop(Cause::FileExpands))?;
        let found = identify(value, &self.reader.intake).unwrap_or_else(|cause| {
            // It may be one of the objects that we hold from this file, so none of them may go.
            self.contents.complete &= !cause.may_be_ours();
            self.unknown += 1;
            (format!("line {line}"), Some(Conversion::rejected(cause)))
        });
        if self.unknown > MAX_UNKNOWN {
            return Err(stop(Cause::TooManyUnknown));
        }
        let (id, Some(mut conversion)) = found else {
            return Ok(());
        };
        let id = format!("{file}/{id}");
        if self.contents.has(&id) {
            let repeated = "the file has this object twice, and this one is served";
            conversion.problem.get_or_insert_with(|| repeated.into());
        }
        if value.get("namespace").is_some() {
            conversion.problem.get_or_insert_with(|| {
                "namespace is ignored here; indent it under metadata".into()
            });
        }
        let FileReader { held, source, .. } = &self.reader;
        let object = conversion.packed(&id).map(|it| held.shared(source, it));
        let problem = conversion.problem.map(|p| format!("{file}:{line}: {p}"));
        self.contents.add(&id, object, problem);
        Ok(())
    }
}

/// The document's `kind/namespace/name`, and its conversion unless it is not to be served.
fn identify(value: &Value, intake: &Intake) -> Result<(String, Option<Conversion>), IdentifyError> {
    let root = Field::root(value);
    let (kind, api_version) = (root.get("kind")?.text()?, root.get("apiVersion")?.text()?);
    // BCS and other APIs have a kind `Service` too.
    let named = |each: &&Kind| {
        each.kind.eq_ignore_ascii_case(&kind)
            && (each.kind != kubernetes::SERVICE.kind
                || api_version.eq_ignore_ascii_case(each.version))
    };
    let known = KINDS.into_iter().find(named);
    let known = known.map(|kind| (kind, (kind.convert)(value, intake)));
    let bare = || bcs::bare(value).map(|(kind, conversion)| (kind, Some(conversion)));
    let spec = root.get("spec")?;
    let Some((known, conversion)) = known.or_else(bare) else {
        let group = api_version.split('/').next();
        let has = |key| spec.get(key).is_ok_and(|field| !field.is_empty());
        return Err(IdentifyError::UnknownKind {
            kind: kind.to_string(),
            api_version: api_version.to_string(),
            resembles_ours: kind.is_empty()
                || matches!(&*api_version, "" | bcs::INNER_VERSION)
                || KINDS.iter().any(|each| Some(each.group) == group)
                || namespace::has_rules(&root)
                || ["clusterIP", "clusterIPs", "externalName"]
                    .into_iter()
                    .any(has),
        });
    };

    let part = |key| -> Result<String, FieldError> {
        let outer = root.get("metadata")?.get(key)?.text()?.into_owned();
        match outer.is_empty() {
            true => Ok(spec.get("metadata")?.get(key)?.text()?.into_owned()),
            false => Ok(outer),
        }
    };
    let (namespace, name) = (part("namespace")?, part("name")?);
    if name.is_empty() {
        return Err(root.get("metadata")?.get("name")?.missing().into());
    }
    Ok((format!("{}/{namespace}/{name}", known.kind), conversion))
}

fn newlines(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
}

pub fn parse_yaml(
    file: &str,
    input: Input<'_>,
    reader: &FileReader,
) -> Result<Contents, ReadError> {
    Collector::collect(file, input, reader, |text| stream::yaml(text))
}

pub fn parse_json(
    file: &str,
    input: Input<'_>,
    reader: &FileReader,
) -> Result<Contents, ReadError> {
    Collector::collect(file, input, reader, |text| stream::json(text))
}

#[cfg(test)]
mod tests;
