//! Manifests: YAML or JSON, one object or many, as separate documents or in a list.

mod error;
mod packed;

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use self::error::{Cause, IdentifyError, SyntaxError};
use self::packed::{Budget, Packed};
use super::scan::Contents;
use super::text::MAX_FILE_BYTES;
use crate::model::ObjectId;
use crate::source::field::{Field, FieldError};
use crate::source::{Conversion, Intake, KINDS, Kind, bcs, kubernetes, namespace};

const MAX_ITEMS: usize = 500_000;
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

/// One document: a single object, or the items of a list, each of which knows where it is.
enum Document<Item> {
    Object(Value),
    List(Vec<Item>),
}

impl<'de, Item: Deserialize<'de>> Deserialize<'de> for Document<Item> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor(std::marker::PhantomData))
    }
}

struct DocumentVisitor<Item>(std::marker::PhantomData<Item>);

impl<'de, Item: Deserialize<'de>> Visitor<'de> for DocumentVisitor<Item> {
    type Value = Document<Item>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Document::List(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let all = std::iter::from_fn(|| items.next_element().transpose());
        let all: Vec<_> = all.take(MAX_ITEMS + 1).collect::<Result<_, _>>()?;
        match all.len() > MAX_ITEMS {
            true => Err(de::Error::custom(format_args!(
                "the list has over {MAX_ITEMS} items"
            ))),
            false => Ok(Document::List(all)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut fields, mut list, budget) = (serde_json::Map::new(), None, Budget::default());
        while let Some(key) = map.next_key::<String>()? {
            let is_items = key.eq_ignore_ascii_case("items");
            if fields.contains_key(&key) || (is_items && list.is_some()) {
                return Err(packed::repeated(&key));
            } else if !is_items {
                fields.insert(key, map.next_value_seed(&budget)?);
            } else if let items @ Document::List(_) = map.next_value()? {
                list = Some(items);
            } else {
                return Err(de::Error::custom("items must be a list"));
            }
        }
        Ok(list.unwrap_or(Document::Object(fields.into())))
    }
}

/// Gathers the objects of one file.
struct Collector<'a> {
    file: &'a str,
    intake: &'a Intake,
    contents: Contents,
    /// Of the values that may yet come.
    weight_left: usize,
    unknown: usize,
}

impl Collector<'_> {
    fn collect(
        file: &str,
        bytes: &[u8],
        intake: &Intake,
        parse: impl FnOnce(&mut Collector<'_>, &str) -> Result<(), SyntaxError>,
    ) -> Contents {
        let mut collector = Collector {
            file,
            intake,
            contents: Contents::default(),
            weight_left: 2 * bytes.len() + MAX_REPEATED,
            unknown: 0,
        };
        collector.contents.complete = true;
        let text = str::from_utf8(bytes).map_err(|error| SyntaxError {
            line: 1 + newlines(&bytes[..error.valid_up_to()]),
            cause: Cause::NotUtf8(error),
        });
        match text.and_then(|text| parse(&mut collector, text)) {
            Ok(()) => collector.contents,
            Err(error) => Contents::broken(file, format!("{file}:{error}")),
        }
    }

    fn add_json(&mut self, line: u64, text: &str) -> Result<(), SyntaxError> {
        self.add(
            line,
            &packed::from_json(text).map_err(|error| SyntaxError::json(line, error))?,
        )
    }

    fn add(&mut self, line: u64, value: &Value) -> Result<(), SyntaxError> {
        let (file, stop) = (self.file, |cause| SyntaxError { line, cause });
        let left = self.weight_left.checked_sub(weight(value));
        self.weight_left = left.ok_or_else(|| stop(Cause::FileExpands))?;
        let found = identify(value, self.intake).unwrap_or_else(|cause| {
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
        let id = ObjectId::new(format!("{file}/{id}"));
        if self.contents.objects.contains_key(&id) {
            let repeated = "the file has this object twice, and this one is served";
            conversion.problem.get_or_insert_with(|| repeated.into());
        }
        if value.get("namespace").is_some() {
            conversion.problem.get_or_insert_with(|| {
                "namespace is ignored here; indent it under metadata".into()
            });
        }
        conversion.problem = conversion.problem.map(|p| format!("{file}:{line}: {p}"));
        self.contents.objects.insert(id, conversion);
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

pub fn parse_yaml(file: &str, bytes: &[u8], intake: &Intake) -> Contents {
    Collector::collect(file, bytes, intake, |collector, text| {
        let mut options = serde_saphyr::Options::default();
        // As names, `no`, `007` and `1_0` mean what they say.
        options.strict_booleans = true;
        options.leading_zero_numbers_as_strings = true;
        options.underscored_numbers_as_strings = true;
        // A commit hash such as 12e45678 in some annotation is no reason to refuse a file.
        options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
        options.with_snippet = false;
        // The file's size bounds these. The limits on depth and on what aliases expand to stay as they are.
        if let Some(budget) = &mut options.budget {
            budget.enforce_alias_anchor_ratio = false;
            budget.max_documents = MAX_FILE_BYTES;
            budget.max_events = MAX_FILE_BYTES;
            budget.max_nodes = MAX_FILE_BYTES;
        }
        let mut reader = text.as_bytes();
        for document in serde_saphyr::read_with_options(&mut reader, options) {
            let document: Spanned<Document<Spanned<Packed>>> =
                document.map_err(SyntaxError::yaml)?;
            match document.value {
                Document::Object(value) => collector.add(document.referenced.line(), &value)?,
                Document::List(items) => {
                    for item in items {
                        collector.add_json(item.referenced.line(), &item.value.0)?;
                    }
                }
            }
        }
        Ok(())
    })
}

pub fn parse_json(file: &str, bytes: &[u8], intake: &Intake) -> Contents {
    Collector::collect(file, bytes, intake, |collector, text| {
        // Raw values borrow from the text and come in order, so lines are counted once.
        let (mut counted, mut line) = (0, 1);
        let mut line_of = |value: &RawValue| {
            let offset = value.get().as_ptr().addr() - text.as_ptr().addr();
            line += newlines(&text.as_bytes()[counted..offset]);
            counted = offset;
            line
        };
        for raw in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let raw = raw.map_err(|error| SyntaxError::json(1, error))?;
            let line = line_of(raw);
            match serde_json::from_str(raw.get()).map_err(|error| SyntaxError::json(line, error))? {
                Document::<&RawValue>::Object(value) => collector.add(line, &value)?,
                Document::List(items) => {
                    for item in items {
                        collector.add_json(line_of(item), item.get())?;
                    }
                }
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests;
