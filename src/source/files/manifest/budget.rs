//! Reads values within a bound on their memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::source::quoted;

/// In one object. A mapping counts four times, as the smallest takes 700 bytes.
const MAX_VALUES: usize = 1_000_000;
const MAPPING: usize = 4;

/// What one object has used.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    fn spend<E: de::Error>(&self, values: usize) -> Result<(), E> {
        self.0.update(|used| used + values);
        match self.0.get() > MAX_VALUES {
            true => Err(E::custom(format_args!(
                "the object has over {MAX_VALUES} values"
            ))),
            false => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &Budget {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(1)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {
        $(fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> Visitor<'de> for &Budget {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        self.spend(MAPPING - 1)?;
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(repeated(&key));
            }
            fields.insert(key, map.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}

/// YAML's parser refuses that itself, and JSON's would drop the first value.
pub fn repeated<E: de::Error>(key: &str) -> E {
    E::custom(format_args!("the key {} is there twice", quoted(key)))
}

pub fn from_json(text: &str) -> serde_json::Result<Value> {
    (&Budget::default()).deserialize(&mut serde_json::Deserializer::from_str(text))
}

/// A value with a budget of its own.
pub struct Bounded(pub Value);

impl<'de> de::Deserialize<'de> for Bounded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (&Budget::default()).deserialize(deserializer).map(Self)
    }
}
