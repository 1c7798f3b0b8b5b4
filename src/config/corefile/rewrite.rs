//! `rewrite name`.

use super::lexer::Word;
use super::syntax::Line;
use super::{Draft, zones};
use crate::resolve::{Rewrite, Rule};

const USAGE: &str = "expected: rewrite [stop|continue] name [exact|suffix] FROM TO [answer auto]";

pub fn rewrite(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    // A rule may be spread over the lines of a block.
    let words: Vec<&Word> = line
        .args
        .iter()
        .chain(line.options()?.iter().flat_map(Line::words))
        .collect();
    let is = |word: &Word, text: &str| word.text.eq_ignore_ascii_case(text);
    let (continues, words) = match &words[..] {
        [mode, rest @ ..] if is(mode, "continue") || is(mode, "stop") => {
            (is(mode, "continue"), rest)
        }
        all => (false, all),
    };
    let words = match words {
        [field, ..] if !is(field, "name") => {
            return Err(field.says(format_args!("only names can be rewritten; {USAGE}")));
        }
        // The answer always gets the name that was asked.
        [_, rest @ .., answer, auto] if is(answer, "answer") && is(auto, "auto") => rest,
        [_, rest @ ..] => rest,
        [] => words,
    };
    let exact = |from, to| {
        Ok::<_, String>(Rule::Exact {
            from: zones::name(from)?,
            to: zones::name(to)?,
        })
    };
    let rule = match *words {
        [from, to] => exact(from, to)?,
        [kind, from, to] if is(kind, "exact") => exact(from, to)?,
        [kind, from, to] if is(kind, "suffix") => Rule::Suffix {
            from: from.parse()?,
            to: to.parse()?,
        },
        [kind, _, _, ..] if !is(kind, "exact") && !is(kind, "suffix") => {
            return Err(kind.says(format_args!(
                "only exact and suffix rules are read; {USAGE}"
            )));
        }
        [_, _, _, extra, ..] => {
            return Err(extra.says(format_args!(
                "the answer gets the asked name by itself; {USAGE}"
            )));
        }
        _ => return Err(line.name.says(USAGE)),
    };
    draft.block.rules.rewrites.push(Rewrite { rule, continues });
    Ok(())
}
