//! Keys with values, in one allocation: a map would take five times the memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

const END: char = '\0';

/// Each key and each value is followed by a NUL. Clones share their memory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels(Option<Arc<str>>);

impl Labels {
    pub(super) fn text(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.text().split_terminator(END);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find_map(|(each, value)| (each == key).then_some(value))
    }

    pub fn bytes(&self) -> usize {
        self.text().len()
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
