//! Reads the fields of an object one at a time, so that a bad one is named and harms no other.
//!
//! It is as lenient as the Go programs that write these objects: a missing field, `null` and the
//! zero value are one thing, and a field's name may be in any letter case.

mod error;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;
use serde_json::Value;

pub use error::FieldError;

use crate::BoxError;
use crate::model::{Labels, quoted};

#[derive(Clone, Copy)]
pub struct Field<'a> {
    value: &'a Value,
    parent: Option<&'a Field<'a>>,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Root,
    Key(&'static str),
    Index(usize),
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            parent: None,
            step: Step::Root,
        }
    }

    fn child(&'a self, step: Step, value: &'a Value) -> Self {
        let parent = Some(self);
        Self {
            value,
            parent,
            step,
        }
    }

    pub fn get(&'a self, key: &'static str) -> Result<Self, FieldError> {
        let value = match self.value {
            Value::Null => None,
            Value::Object(map) => map.get(key).or_else(|| {
                let other_case = map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
                other_case.map(|(_, value)| value)
            }),
            _ => return Err(self.unexpected("a mapping")),
        };
        Ok(self.child(Step::Key(key), value.unwrap_or(&Value::Null)))
    }

    pub fn items(&'a self) -> Result<impl Iterator<Item = Self>, FieldError> {
        let items = match self.value {
            Value::Null => &[][..],
            Value::Array(items) => items,
            _ => return Err(self.unexpected("a list")),
        };
        let items = items.iter().enumerate();
        Ok(items.map(|(index, value)| self.child(Step::Index(index), value)))
    }

    /// Those of a mapping, also where the value is empty.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(|(key, _)| key.as_str())
    }

    /// The text under each key of a mapping, sorted. Keys keep their case.
    pub fn labels(&self) -> Result<Labels, FieldError> {
        let text = |value: &'a Value| {
            value
                .as_str()
                .map_or_else(|| Cow::from(value.to_string()), Cow::from)
        };
        match self.value {
            Value::Null => Ok(Labels::default()),
            Value::Object(map) => Ok(map.iter().map(|(k, v)| (k, text(v))).sorted().collect()),
            _ => Err(self.unexpected("a mapping")),
        }
    }

    /// Reads a boolean, also when it is quoted. Returns `None` if the field is empty.
    pub fn boolean(&self) -> Result<Option<bool>, FieldError> {
        match self.value {
            Value::Null => Ok(None),
            Value::Bool(value) => Ok(Some(*value)),
            Value::String(text) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
            Value::String(text) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
            _ => Err(self.unexpected("true or false")),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.value.is_null() || self.value.as_object().is_some_and(|map| map.is_empty())
    }

    /// A string without the space around it. YAML reads an unquoted `10002` as a number.
    pub fn text(&self) -> Result<Cow<'a, str>, FieldError> {
        match self.value {
            Value::Null => Ok("".into()),
            Value::String(text) => Ok(text.trim().into()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string().into()),
            _ => Err(self.unexpected("text")),
        }
    }

    /// The same with the space around it.
    pub fn whole_text(&self) -> Result<Cow<'a, str>, FieldError> {
        self.value
            .as_str()
            .map_or_else(|| self.text(), |text| Ok(text.into()))
    }

    /// Parses the field's text. Returns `None` if the field is empty.
    pub fn parse<T: FromStr<Err: Into<BoxError>>>(&self) -> Result<Option<T>, FieldError> {
        let text = self.text()?;
        let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
        parsed.map_err(|error| self.invalid(error))
    }

    /// Also when it is quoted, or written as `80.0`. Zero if the field is empty.
    pub fn integer(&self) -> Result<i64, FieldError> {
        match self.value.as_f64() {
            Some(number) if number.fract() == 0.0 => Ok(number as i64),
            Some(_) => Err(self.unexpected("a whole number")),
            None => Ok(self.parse()?.unwrap_or(0)),
        }
    }

    pub fn missing(&self) -> FieldError {
        FieldError::Missing {
            path: self.to_string(),
        }
    }

    pub fn invalid(&self, cause: impl Into<BoxError>) -> FieldError {
        FieldError::Invalid {
            path: self.to_string(),
            text: self.text().unwrap_or_default().into(),
            source: cause.into(),
        }
    }

    fn unexpected(&self, expected: &'static str) -> FieldError {
        let found = match self.value {
            Value::Null => "nothing".into(),
            Value::Bool(_) | Value::Number(_) => self.value.to_string(),
            Value::String(text) => quoted(text),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "a mapping".into(),
        };
        FieldError::Unexpected {
            path: self.to_string(),
            expected: expected.into(),
            found,
        }
    }
}

impl Display for Field<'_> {
    /// The path, such as `spec.eps[2].containerIP`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parent = self.parent.filter(|parent| parent.parent.is_some());
        match (parent, self.step) {
            (_, Step::Root) => f.write_str("the document"),
            (Some(parent), Step::Key(key)) => write!(f, "{parent}.{key}"),
            (Some(parent), Step::Index(index)) => write!(f, "{parent}[{index}]"),
            (None, Step::Key(key)) => f.write_str(key),
            (None, Step::Index(index)) => write!(f, "[{index}]"),
        }
    }
}
