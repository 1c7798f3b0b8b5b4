//! Letters that every match of a regular expression has. Most names lack them, and looking for them
//! in a name as it came costs far less than making its text and running the expression.

use memchr::memmem::Finder;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

use crate::model::NameRef;

/// Only letters count, because they alone are the same in a name's text as on the wire: a digit may
/// be part of a `\DDD`. Without any, every name has the clue.
#[derive(Debug, Clone)]
pub struct Prefilter(Box<Finder<'static>>);

/// The longest run of letters that is in every text which `part` matches.
fn required(part: &Hir) -> Option<&[u8]> {
    match part.kind() {
        HirKind::Literal(text) => {
            let runs = text.0.split(|byte| !byte.is_ascii_alphabetic());
            runs.max_by_key(|run| run.len())
        }
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        HirKind::Concat(parts) => parts.iter().filter_map(required).max_by_key(|it| it.len()),
        _ => None,
    }
}

impl Prefilter {
    /// `expression` is in the syntax of the `regex` crate.
    pub fn of(expression: &str) -> Self {
        let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
        let parsed = parser.parse(expression).ok();
        let letters = parsed.as_ref().and_then(required).unwrap_or_default();
        Self(Box::new(Finder::new(letters).into_owned()))
    }

    pub fn is_in(&self, name: NameRef<'_>) -> bool {
        self.0.find(name.wire()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use crate::plugins::text::{NameText, Pattern, name_of};

    #[test]
    fn a_name_is_ruled_out_by_the_letters_that_it_lacks_and_never_if_it_matches() {
        for (pattern, matching, ruled_out) in [
            (r"(.*)\.dev\.example", "a.dev.example", Some("a.dev.test")),
            (r"^(?P<a>ip)-(x\.)+$", "ip-x", Some("id-x")),
            (r"^(longest\.)?ab\.$", "ab", Some("longest.b")),
            (r"^(?:longest){0,2}ab", "ab", Some("ba")),
            (r"^a\\0341234", r"a\0341234", Some("b")),
            (r"^(one|two)\.$", "two", None),
            (r"(?i)^WEB\.$", "web", None),
            (r"\d+\.$", r"\000", None),
            (r"^\.$", ".", None),
        ] {
            let read: Pattern = pattern.parse().unwrap();
            let name = name_of(matching).unwrap();
            let text = NameText::new(name.as_ref());
            assert!(read.matches(text.as_str()), "{pattern}");
            assert!(read.may_match(name.as_ref()), "{pattern}");
            let other = name_of(ruled_out.unwrap_or("z")).unwrap();
            let expected = ruled_out.is_none();
            assert_eq!(read.may_match(other.as_ref()), expected, "{pattern}");
        }
    }
}
