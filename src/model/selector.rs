//! Label selectors, as kubectl takes them. kube cannot parse one, and matches only a map.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::{LabelsRef, quoted};

/// The default selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Test {
    Exists,
    Absent,
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Above(i64),
    Below(i64),
}

/// Holds the first requirement that does not parse.
#[derive(Debug, thiserror::Error)]
#[error(
    "{}: expected key, !key, key=value, key!=value, key>1, key<1, key in (a,b) or key notin (a,b)",
    quoted(.0)
)]
pub struct SelectorError(String);

impl Selector {
    pub fn matches<'a>(&self, labels: impl Into<LabelsRef<'a>>) -> bool {
        let labels = labels.into();
        self.0
            .iter()
            .all(|(key, test)| match (test, labels.get(key)) {
                (Test::Absent | Test::NotIn(_), None) | (Test::Exists, Some(_)) => true,
                (_, None) | (Test::Absent, _) => false,
                (Test::In(set), Some(value)) => set.contains(value),
                (Test::NotIn(set), Some(value)) => !set.contains(value),
                (Test::Above(bound), Some(value)) => {
                    value.parse().is_ok_and(|number: i64| number > *bound)
                }
                (Test::Below(bound), Some(value)) => {
                    value.parse().is_ok_and(|number: i64| number < *bound)
                }
            })
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// Reads requirements such as `a`, `!a`, `a=b`, `a!=b` and `a notin (b,c)`, separated by commas.
    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let separates = move |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let read =
            |text: &str| requirement(text.trim()).ok_or_else(|| SelectorError(text.trim().into()));
        text.split(separates)
            .map(read)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn requirement(text: &str) -> Option<(String, Test)> {
    let (left, test) = if let Some((left, right)) = text.split_once("!=") {
        (left, Test::NotIn([value(right)?].into()))
    } else if let Some((left, right)) = text.split_once("==").or(text.split_once('=')) {
        (left, Test::In([value(right)?].into()))
    } else if let Some((left, right)) = text.split_once('>') {
        (left, Test::Above(value(right)?.parse().ok()?))
    } else if let Some((left, right)) = text.split_once('<') {
        (left, Test::Below(value(right)?.parse().ok()?))
    } else if let Some((left, set)) = text.split_once('(') {
        let values = set
            .strip_suffix(')')?
            .split(',')
            .map(value)
            .collect::<Option<_>>()?;
        match left.trim_end().rsplit_once(char::is_whitespace)? {
            (left, "in") => (left, Test::In(values)),
            (left, "notin") => (left, Test::NotIn(values)),
            _ => return None,
        }
    } else {
        text.strip_prefix('!')
            .map_or((text, Test::Exists), |rest| (rest, Test::Absent))
    };
    Some((key(left)?, test))
}

fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    text.splitn(2, '/').all(is_word).then(|| text.into())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_word(text)).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Labels;

    #[test]
    fn every_form_selects_as_in_kubernetes() {
        let labels = [("app", "web"), ("example.org/tier", ""), ("in", "1")];
        let labels = Labels::from_iter(labels);
        for (text, expected) in [
            ("", true),
            ("app", true),
            ("App", false),
            ("!app", false),
            ("! db", true),
            ("app = web,example.org/tier=", true),
            ("app==db", false),
            ("app!=db, db!=x", true),
            ("app in (db, web), in in(1)", true),
            ("app notin (db,web)", false),
            ("db notin (a), db in (a)", false),
            ("in>0, in < 2", true),
            ("in>1", false),
            ("app>0", false),
            ("db<9", false),
        ] {
            let selector = Selector::from_str(text).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_requirement_is_quoted() {
        for bad in [
            "", "a b", "=b", "a=b=c", "a in (b", "a on (b)", "in (b)", "a/b/c", "a>b", "a>=1", "é",
        ] {
            let error = Selector::from_str(&format!("ok, {bad}"))
                .unwrap_err()
                .to_string();
            assert!(error.starts_with(&format!("{bad:?}: expected")), "{error}");
        }
    }
}
