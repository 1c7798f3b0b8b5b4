//! Keys with values, in one allocation: a map would take five times the memory.

use serde::{Deserialize, Serialize};

const END: char = '\0';

/// Each key and each value is followed by a NUL.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.split_terminator(END);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find_map(|(each, value)| (each == key).then_some(value))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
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
        // A copy of the right size, as shrinking in place leaves holes in the heap.
        Self(text.as_str().into())
    }
}
