//! Keys with values, in one allocation: a map would take five times the memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

const END: char = '\0';

/// Each key and each value is followed by a NUL. Clones share their memory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels(Option<Arc<str>>);

/// Borrowed [`Labels`].
#[derive(Debug, Clone, Copy, Default)]
pub struct LabelsRef<'a>(&'a str);

impl<'a> LabelsRef<'a> {
    pub(super) fn from_stored(text: &'a str) -> Self {
        Self(text)
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut parts = self.0.split_terminator(END);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter()
            .find_map(|(each, value)| (each == key).then_some(value))
    }
}

impl<'a> From<&'a Labels> for LabelsRef<'a> {
    fn from(labels: &'a Labels) -> Self {
        Self(labels.as_stored().unwrap_or_default())
    }
}

impl Labels {
    pub(super) fn from_stored(text: Option<&str>) -> Self {
        Self(text.map(Into::into))
    }

    pub(super) fn as_stored(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        LabelsRef::from(self).iter()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        LabelsRef::from(self).get(key)
    }

    pub fn bytes(&self) -> usize {
        LabelsRef::from(self).0.len()
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        for (key, value) in pairs {
            for part in [key.as_ref(), value.as_ref()] {
                text.extend(part.chars().map(|each| {
                    if each == END {
                        char::REPLACEMENT_CHARACTER
                    } else {
                        each
                    }
                }));
                text.push(END);
            }
        }
        Self((!text.is_empty()).then(|| text.into()))
    }
}
