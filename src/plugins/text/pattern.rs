//! Regular expressions as Go writes them. Matching takes time in proportion to the text.

use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

use super::prefilter::Prefilter;
use crate::model::NameRef;

/// The longest expression, which is also CoreDNS's, and the most that it may take once compiled.
const MAX_TEXT_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("a regular expression may have {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("the regular expression takes over {} MiB; use smaller counts", MAX_COMPILED_BYTES >> 20)]
    TooLarge,
    #[error("bad regular expression: {0}")]
    Syntax(String),
    #[error("it has {{{0}}}, and the regular expression has no such group")]
    NoGroup(usize),
}

#[derive(Debug, Clone)]
pub struct Pattern {
    /// As it was written.
    pub text: String,
    regex: Regex,
    clue: Prefilter,
}

/// Whether `rest`, which follows a `{`, makes that a count such as `{2,5}`.
fn is_count(rest: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    rest.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        !least.is_empty() && is_number(least) && is_number(most)
    })
}

/// Escapes what is plain text to Go, and a sign to the `regex` crate.
fn from_go(mut rest: &str) -> String {
    let mut done = String::new();
    // Inside brackets: whether the last item is one character, which a range can begin with.
    let mut class: Option<bool> = None;
    let mut ends_range = false;
    while let Some(next) = rest.chars().next() {
        let after = &rest[next.len_utf8()..];
        let (mut length, mut is_literal, mut is_single) = (next.len_utf8(), false, true);
        match (next, class) {
            ('\\', None) if after.starts_with('Q') => {
                let (quoted, then) = after[1..].split_once(r"\E").unwrap_or((&after[1..], ""));
                (done, rest) = (done + &regex::escape(quoted), then);
                continue;
            }
            ('\\', _) if after.starts_with(['<', '>']) => {
                rest = after;
                continue;
            }
            ('\\', _) => {
                let has_braces = after.starts_with("x{");
                let end = after.find('}').filter(|_| has_braces).map(|end| end + 1);
                length += end
                    .or(after.chars().next().map(char::len_utf8))
                    .unwrap_or(0);
                is_single = !after.starts_with(['d', 'D', 's', 'S', 'w', 'W']);
            }
            ('{', None) => is_literal = !is_count(after),
            ('[', None) => {
                length += usize::from(after.starts_with('^'));
                let has_bracket = rest[length..].starts_with(']');
                length += usize::from(has_bracket);
                (class, is_single) = (Some(false), has_bracket);
            }
            ('[', Some(_)) => match after.find(":]").filter(|_| after.starts_with(':')) {
                Some(end) => (length, is_single) = (end + 3, false),
                None => is_literal = true,
            },
            (']', Some(_)) => class = None,
            ('-', Some(true)) if !after.starts_with(']') => {
                done.push('-');
                (rest, class, ends_range) = (after, Some(false), true);
                continue;
            }
            ('-' | '&' | '~', Some(_)) => is_literal = true,
            _ => {}
        }
        done.extend(is_literal.then_some('\\'));
        done += &rest[..length];
        rest = &rest[length..];
        let begins_range = !std::mem::take(&mut ends_range) && is_single;
        class = class.map(|_| begins_range);
    }
    done
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(PatternError::TooLong);
        }
        let expression = from_go(text);
        let regex = RegexBuilder::new(&expression)
            .unicode(false)
            .size_limit(MAX_COMPILED_BYTES)
            .build();
        let regex = regex.map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => PatternError::TooLarge,
            // The lines before the last draw the expression.
            other => {
                let message = other.to_string();
                let last = message.lines().next_back().unwrap_or_default();
                PatternError::Syntax(last.trim_start_matches("error: ").into())
            }
        })?;
        Ok(Self {
            text: text.into(),
            regex,
            clue: Prefilter::of(&expression),
        })
    }
}

/// Whether `at` is inside a `\DDD` of a name's text.
fn splits_escape(name: &str, at: usize) -> bool {
    name.as_bytes()[at.saturating_sub(3)..at].contains(&b'\\')
}

impl Pattern {
    /// A quick look. If it says no, the name's text does not match.
    pub fn may_match(&self, name: NameRef<'_>) -> bool {
        self.clue.is_in(name)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.regex.is_match(text.as_bytes())
    }

    /// The whole match in a name's text, and then each group. A match that would cut an escaped byte
    /// in two is none, as the backslash could then escape whatever a template puts after it.
    pub fn groups<'t>(&self, name: &'t str) -> Option<Vec<&'t str>> {
        // Most names do not match, and this finds that out without allocating.
        if !self.matches(name) {
            return None;
        }
        let group = |found: Option<regex::bytes::Match<'_>>| {
            let range = found.map_or(0..0, |found| found.range());
            let is_whole = !splits_escape(name, range.start) && !splits_escape(name, range.end);
            name.get(range).filter(|_| is_whole)
        };
        self.regex
            .captures(name.as_bytes())?
            .iter()
            .map(group)
            .collect()
    }

    /// `template` with the groups of a match in any text, where `${1}` is the first.
    pub fn expand(&self, text: &str, template: &str) -> Option<String> {
        let (groups, mut expanded) = (self.regex.captures(text.as_bytes())?, Vec::new());
        groups.expand(template.as_bytes(), &mut expanded);
        Some(String::from_utf8_lossy(&expanded).into())
    }

    /// The name of each group, in the order of [`Self::groups`].
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.regex.capture_names()
    }
}

/// A pattern, and the text that takes the place of a whole name that matches it.
#[derive(Debug, Clone)]
pub struct Substitution {
    pub pattern: Pattern,
    /// Each piece of text, and the group that follows it.
    pieces: Vec<(String, Option<usize>)>,
}

impl Substitution {
    /// In `replacement`, `{1}` stands for the first group.
    pub fn new(pattern: Pattern, replacement: &str) -> Result<Self, PatternError> {
        let piece = |text: &str| {
            let inside = text
                .strip_suffix('}')
                .and_then(|text| text.rsplit_once('{'));
            match inside.and_then(|(before, group)| Some((before, group.parse().ok()?))) {
                Some((_, group)) if group >= pattern.regex.captures_len() => {
                    Err(PatternError::NoGroup(group))
                }
                Some((before, group)) => Ok((before.into(), Some(group))),
                None => Ok((text.into(), None)),
            }
        };
        let pieces = replacement
            .split_inclusive('}')
            .map(piece)
            .collect::<Result<_, _>>()?;
        Ok(Self { pattern, pieces })
    }

    /// Returns `None` if the name does not match.
    pub fn apply(&self, name: &str) -> Option<String> {
        let groups = self.pattern.groups(name)?;
        let pieces = self.pieces.iter();
        let texts =
            pieces.flat_map(|(text, group)| [text.as_str(), group.map_or("", |at| groups[at])]);
        Some(texts.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_plain_text_to_go_is_plain_text_here() {
        for (pattern, matching, other) in [
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            (r"^[a-c-e]$", "-", "d"),
            (r"^[a-z0-9-]{1,63}$", "a-1", "a_1"),
            (r"^[]a[]+$", "][a", "b"),
            (r"^[^]a]$", "b", "]"),
            (r"^[a&&b~~]+$", "a&~b", "c"),
            (r"^[[:digit:]-]+$", "1-2", "a"),
            (r"^[+--]$", ",", "a"),
            (r"^a{,2}{x}$", "a{,2}{x}", "aa"),
            (r"^\Qa.b\E\.$", "a.b.", "axb."),
            (r"^\<\x{41}$", "<A", "A"),
            (r"(?i)^(?P<a>A)\d{2}$", "a12", "a1"),
        ] {
            let read: Pattern = pattern.parse().unwrap();
            assert!(read.matches(matching) && !read.matches(other), "{pattern}");
        }
    }

    #[test]
    fn a_group_never_has_part_of_an_escaped_byte() {
        let groups = |pattern: &str| pattern.parse::<Pattern>().unwrap().groups(r"a\034b.");
        assert_eq!(groups(r"^a(.*)b"), Some(vec![r"a\034b", r"\034"]));
        for pattern in [r"^(..)", r"^(....)", r"(\d+)b"] {
            assert_eq!(groups(pattern), None, "{pattern}");
        }
    }
}
