//! Converts Namespaces, with the annotations that isolation goes by.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::Intake;
use super::field::{Field, FieldError};
use super::kubernetes::{Reading, required};
use crate::model::{Detail, Fact, Label, NameError, NamespaceRules, Object, quoted};

const KNOWN: [&str; 2] = [NamespaceRules::VISIBLE_TO, NamespaceRules::OUTSIDE_NAMES];

/// The items of a list with commas, or `None` without the annotation. A list that has a mistake
/// counts as empty, so that a mistake never opens anything.
fn list<T: FromStr<Err = NameError> + Ord>(
    annotations: &Field<'_>,
    (key, expected): (&'static str, &str),
    flaws: &mut Vec<FieldError>,
) -> Option<BTreeSet<T>> {
    annotations.keys().find(|it| it.eq_ignore_ascii_case(key))?;
    let read = || -> Result<_, FieldError> {
        let field = annotations.get(key)?;
        let parse = |item: &str| {
            let why = |cause| format!("{}: {cause}; expected {expected}", quoted(item));
            item.parse().map_err(|cause| field.invalid(why(cause)))
        };
        let text = field.text()?;
        let items = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        items.map(parse).collect()
    };
    Some(read().unwrap_or_else(|flaw| {
        flaws.push(flaw);
        BTreeSet::new()
    }))
}

fn rules(annotations: &Field<'_>, flaws: &mut Vec<FieldError>) -> NamespaceRules {
    if let Err(flaw) = annotations.get(NamespaceRules::VISIBLE_TO) {
        flaws.push(flaw);
        return NamespaceRules {
            visible_to: Some(BTreeSet::new()),
            outside_names: Some(BTreeSet::new()),
        };
    }
    let namespaces = "namespaces with commas between them, and until then no other sees this one";
    let domains = "domains with commas between them, and until then its pods get no outside name";
    NamespaceRules {
        visible_to: list(annotations, (KNOWN[0], namespaces), flaws),
        outside_names: list(annotations, (KNOWN[1], domains), flaws),
    }
}

fn is_rule(key: &str) -> bool {
    KNOWN.iter().any(|known| known.eq_ignore_ascii_case(key))
}

/// Whether a key is one of the two, or seems to be meant as one.
fn resembles_a_rule(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let has_a_word = key.contains("visib") || key.contains("outside");
    (key.contains("bcsdns") && has_a_word)
        || KNOWN
            .iter()
            .any(|known| strsim::osa_distance(known, &key) <= 3)
}

/// A rule that is misspelled or in the wrong place leaves the namespace open, so each is reported.
fn stray_rules(metadata: &Field<'_>) -> Vec<FieldError> {
    let inner = ["annotations", "annotation", "labels"].map(|key| (key, metadata.get(key).ok()));
    let inner = inner
        .into_iter()
        .filter_map(|(key, field)| Some((key == "annotations", field?)));
    let mut flaws = Vec::new();
    for (is_the_place, field) in inner.chain([(false, *metadata)]) {
        let is_stray = |key: &&str| resembles_a_rule(key) && !(is_the_place && is_rule(key));
        flaws.extend(
            field
                .keys()
                .filter(is_stray)
                .map(|key| FieldError::StrayRule {
                    path: field.to_string(),
                    key: key.into(),
                    known: KNOWN.join(" and "),
                }),
        );
    }
    flaws
}

/// Whether an object of any kind has either annotation.
pub(super) fn has_rules(root: &Field<'_>) -> bool {
    let has = |metadata: Field<'_>| {
        metadata
            .get("annotations")
            .is_ok_and(|it| it.keys().any(is_rule))
    };
    root.get("metadata").is_ok_and(has)
}

pub(super) fn read(root: &Field<'_>, intake: &Intake, flaws: &mut Vec<FieldError>) -> Reading {
    let metadata = root.get("metadata")?;
    let name: Label = required(&metadata.get("name")?)?;
    let rules = rules(&metadata.get("annotations")?, flaws);
    flaws.extend(stray_rules(&metadata));
    let fact = match (
        intake.takes_namespace(&name),
        rules == NamespaceRules::default(),
    ) {
        (true, true) => return Ok(Some(Object::Namespace(name))),
        (false, true) => return Ok(None),
        (true, false) => Fact::AnnotatedNamespace(rules),
        (false, false) => Fact::UnservedNamespace(rules),
    };
    let namespace = name.clone();
    Ok(Some(
        Detail {
            namespace,
            name,
            fact,
        }
        .into(),
    ))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::model::SourceId;
    use crate::source::{KINDS, NAMESPACE};

    /// Both lists, with `-` for one that is not given, and the problem.
    fn read(annotations: &str) -> (String, String) {
        let text = format!("{{metadata: {{name: shop, annotations: {annotations}}}}}");
        let value = serde_saphyr::from_str(&text).unwrap();
        let conversion = (NAMESPACE.convert)(&value, &Intake::default()).unwrap();
        let rules = match conversion.object.unwrap().detail().map(|it| it.fact) {
            Some(Fact::AnnotatedNamespace(rules)) => rules,
            _ => NamespaceRules::default(),
        };
        let friends = rules.visible_to.map(|all| all.iter().join(","));
        let domains = rules.outside_names.map(|all| all.iter().join(","));
        let lists = [friends, domains].map(|each| each.unwrap_or("-".into()));
        (lists.join("|"), conversion.problem.unwrap_or_default())
    }

    #[test]
    fn lists_are_read_as_people_type_them() {
        for (annotations, expected) in [
            ("{}", "-|-"),
            ("{other/visible: a}", "-|-"),
            ("{bcsdns/visible-to: 'b,a'}", "a,b|-"),
            (r#"{bcsdns/visible-to: " B ,\n a,\n"}"#, "a,b|-"),
            ("{bcsdns/visible-to: ''}", "|-"),
            ("{bcsdns/visible-to: null}", "|-"),
            ("{bcsdns/visible-to: 10002}", "10002|-"),
            (
                "{bcsdns/outside-names: 'A.test., b.test'}",
                "-|a.test.,b.test.",
            ),
        ] {
            assert_eq!(read(annotations), (expected.into(), String::new()));
        }
    }

    #[test]
    fn a_list_with_a_mistake_allows_nothing_and_is_reported() {
        for (annotations, expected, cause) in [
            ("{bcsdns/visible-to: 'a,b c'}", "|-", "\"b c\""),
            ("{bcsdns/visible-to: '*'}", "|-", "no other sees"),
            ("{bcsdns/visible-to: 'a;b'}", "|-", "commas"),
            ("{bcsdns/visible-to: [a]}", "|-", "expected text"),
            ("{bcsdns/outside-names: '*.a.test'}", "-|", "no outside"),
            ("{bcsdns/outside-names: 'a.test,.'}", "-|", "no outside"),
            ("bcsdns/visible-to=a", "|", "expected a mapping"),
            ("{bcsdns/visibleTo: a}", "-|-", "has no effect"),
            ("{bcsdns.example/visible-to: a}", "-|-", "has no effect"),
            (
                "{}, labels: {bcsdns/visible-to: a}",
                "-|-",
                "in metadata.labels",
            ),
            (
                "{}, annotation: {bcsdns/visible-to: a}",
                "-|-",
                "has no effect",
            ),
            (
                "null, bcsdns/outside-names: a",
                "-|-",
                "in metadata has no effect",
            ),
        ] {
            let (lists, problem) = read(annotations);
            assert_eq!(lists, expected, "{annotations}");
            assert!(problem.contains(cause), "{annotations}: {problem}");
        }
    }

    #[test]
    fn every_other_watched_kind_is_known_to_be_in_a_namespace() {
        for kind in KINDS {
            let is_known = SourceId::local(kind.plural).has_namespaced_objects();
            assert_eq!(is_known, kind.plural != NAMESPACE.plural, "{}", kind.kind);
        }
    }
}
