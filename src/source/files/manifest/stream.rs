//! Parses YAML and JSON as it is read, and hands on each object at once. So neither a file's text nor
//! a list's items are ever all in memory.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, BufReader, Read};
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use super::budget::{self, Bounded, Budget};
use super::error::SyntaxError;
use super::{Collector, newlines};
use crate::source::files::text::MAX_FILE_BYTES;

thread_local! {
    /// Where objects go, and why the last could not. The YAML parser takes types and no seeds, so a
    /// list's items cannot be given this in any other way.
    static TARGET: RefCell<Option<(Collector, Option<SyntaxError>)>> = const { RefCell::new(None) };
    /// The line that the JSON parser has come to.
    static LINE: Cell<u64> = const { Cell::new(1) };
}

/// Gives `collector` all that `parse` finds.
pub fn collect(
    collector: Collector,
    parse: impl FnOnce() -> Result<(), SyntaxError>,
) -> Result<Option<Collector>, SyntaxError> {
    TARGET.set(Some((collector, None)));
    let parsed = parse();
    let (collector, failure) = TARGET.take().unzip();
    failure.flatten().map_or(parsed, Err).map(|()| collector)
}

fn add(line: u64, value: &Value) -> Result<(), SyntaxError> {
    TARGET.with_borrow_mut(|target| target.iter_mut().try_for_each(|it| it.0.add(line, value)))
}

/// Stops the parser with an error of its own type, in place of which [`collect`] returns this.
fn stop<E: de::Error>(error: SyntaxError) -> E {
    let own = E::custom(&error);
    TARGET.with_borrow_mut(|target| target.as_mut().map(|it| it.1.insert(error)).map(drop));
    own
}

/// An item of a list, which has been added by the time that it is read.
struct YamlItem;
struct JsonItem;

impl<'de> Deserialize<'de> for YamlItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let item = Spanned::<Bounded>::deserialize(deserializer)?;
        add(item.referenced.line(), &item.value.0).map_err(stop)?;
        Ok(Self)
    }
}

impl<'de> Deserialize<'de> for JsonItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let line = LINE.get() - newlines(text.get().as_bytes());
        let value = budget::from_json(text.get()).map_err(|error| SyntaxError::json(line, error));
        value.and_then(|value| add(line, &value)).map_err(stop)?;
        Ok(Self)
    }
}

/// One document: a single object, or the items of a list.
enum Document<Item> {
    /// In JSON, it begins on this line.
    Object(Value, u64),
    List(PhantomData<Item>),
}

impl<'de, Item: Deserialize<'de>> Deserialize<'de> for Document<Item> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor(PhantomData))
    }
}

struct DocumentVisitor<Item>(PhantomData<Item>);

impl<'de, Item: Deserialize<'de>> Visitor<'de> for DocumentVisitor<Item> {
    type Value = Document<Item>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Document::List(PhantomData))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        while items.next_element::<Item>()?.is_some() {}
        Ok(Document::List(PhantomData))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut fields, mut list, room) = (serde_json::Map::new(), None, Budget::default());
        let line = LINE.get();
        while let Some(key) = map.next_key::<String>()? {
            let is_items = key.eq_ignore_ascii_case("items");
            if fields.contains_key(&key) || (is_items && list.is_some()) {
                return Err(budget::repeated(&key));
            } else if !is_items {
                fields.insert(key, map.next_value_seed(&room)?);
            } else if let items @ Document::List(_) = map.next_value()? {
                list = Some(items);
            } else {
                return Err(de::Error::custom("items must be a list"));
            }
        }
        Ok(list.unwrap_or(Document::Object(fields.into(), line)))
    }
}

pub fn yaml(text: impl Read) -> Result<(), SyntaxError> {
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
    for document in serde_saphyr::read_with_options(&mut BufReader::new(text), options) {
        let document: Spanned<Document<YamlItem>> = document.map_err(SyntaxError::yaml)?;
        if let Document::Object(value, _) = document.value {
            add(document.referenced.line(), &value)?;
        }
    }
    Ok(())
}

/// The JSON parser reads one byte at a time, so this knows where it is.
struct CountingLines<R> {
    text: R,
    /// A line ends only with the next read, since the parser looks one byte past a number.
    ended: u64,
}

impl<R: Read> Read for CountingLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        LINE.set(LINE.get() + self.ended);
        self.ended = newlines(&buffer[..length]);
        Ok(length)
    }
}

pub fn json(text: impl Read) -> Result<(), SyntaxError> {
    LINE.set(1);
    let text = BufReader::new(text);
    let parser = serde_json::Deserializer::from_reader(CountingLines { text, ended: 0 });
    for document in parser.into_iter::<Document<JsonItem>>() {
        if let Document::Object(value, line) = document.map_err(|it| SyntaxError::json(1, it))? {
            add(line, &value)?;
        }
    }
    Ok(())
}
