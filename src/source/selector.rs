//! Reads a label selector as kubectl takes it. kube can evaluate one, but not parse it.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use super::quoted;

/// Reads requirements such as `a`, `!a`, `a=b`, `a!=b` and `a notin (b,c)`, separated by commas.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut in_set = false;
    let separates = move |c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    };
    let read = |text: &str| {
        requirement(text.trim()).ok_or_else(|| {
            let expected =
                "expected key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)";
            format!("{}: {expected}", quoted(text.trim()))
        })
    };
    text.split(separates).map(read).collect()
}

fn requirement(text: &str) -> Option<Expression> {
    if let Some((left, right)) = text.split_once("!=") {
        return Some(Expression::NotEqual(key(left)?, value(right)?));
    }
    if let Some((left, right)) = text.split_once("==").or(text.split_once('=')) {
        return Some(Expression::Equal(key(left)?, value(right)?));
    }
    if let Some((left, set)) = text.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').map(value);
        let values: BTreeSet<_> = values.collect::<Option<_>>()?;
        return match left.trim_end().rsplit_once(char::is_whitespace)? {
            (left, "in") => Some(Expression::In(key(left)?, values)),
            (left, "notin") => Some(Expression::NotIn(key(left)?, values)),
            _ => None,
        };
    }
    match text.strip_prefix('!') {
        Some(rest) => key(rest).map(Expression::DoesNotExist),
        None => key(text).map(Expression::Exists),
    }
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
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn every_form_selects_as_in_kubernetes() {
        let labels = [("app", "web"), ("example.org/tier", ""), ("in", "1")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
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
        ] {
            let selector = parse_selector(text).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_requirement_is_quoted() {
        for bad in [
            "", "a b", "=b", "a=b=c", "a in (b", "a on (b)", "in (b)", "a/b/c", "a>1", "é",
        ] {
            let error = parse_selector(&format!("ok, {bad}")).unwrap_err();
            assert!(error.starts_with(&format!("{bad:?}: expected")), "{error}");
        }
    }
}
