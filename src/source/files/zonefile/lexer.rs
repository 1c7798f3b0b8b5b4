//! Splits a master file into entries and their words (RFC 1035, section 5.1).

use std::fmt::Write;
use std::io::{self, BufRead, Read};

/// The largest record fits even if each of its bytes is escaped.
const MAX_ENTRY_BYTES: usize = 1 << 20;

/// A directive or a record, which parentheses may spread over several lines.
#[derive(Debug, Default)]
pub struct Entry {
    pub line: usize,
    /// It starts with a space, so its owner is the previous record's.
    pub indented: bool,
    /// Quotes and escapes are kept, and bytes outside printable ASCII are escaped.
    pub words: Vec<String>,
    /// The first word with a byte outside ASCII that was neither quoted nor escaped.
    pub first_not_ascii: Option<usize>,
    /// The text ends in its last line, without a line break, as that of a half-saved file may.
    pub is_unfinished: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LexError {
    #[error("the record takes over 1 MiB; is a parenthesis never closed?")]
    TooLong,
    #[error("a parenthesis is never closed")]
    UnclosedParenthesis,
    #[error("a parenthesis is closed that was not opened")]
    UnopenedParenthesis,
    #[error("a quote is never closed")]
    UnclosedQuote,
    #[error("a line ends with a carriage return alone; save with LF or CRLF")]
    BareCarriageReturn,
    #[error("a line ends with a backslash")]
    TrailingBackslash,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// It holds one entry at a time. An error comes with its line, and nothing after it is of use.
pub fn entries(mut text: impl BufRead) -> impl Iterator<Item = Result<Entry, (usize, LexError)>> {
    let (mut read, mut line) = (Vec::new(), 0);
    std::iter::from_fn(move || {
        let (mut entry, mut open, mut size) = (Entry::default(), 0, 0);
        loop {
            line += 1;
            read.clear();
            let mut bounded = (&mut text).take(MAX_ENTRY_BYTES as u64 + 1);
            match bounded.read_until(b'\n', &mut read) {
                Ok(0) => break,
                Ok(_) => {}
                Err(cause) => return Some(Err((line, cause.into()))),
            }
            let text = read.strip_suffix(b"\n").unwrap_or(&read);
            entry.is_unfinished = text.len() == read.len();
            if open == 0 {
                (entry.line, size) = (line, 0);
                entry.indented = matches!(text.first(), Some(b' ' | b'\t'));
            }
            size += text.len();
            if size > MAX_ENTRY_BYTES {
                return Some(Err((entry.line, LexError::TooLong)));
            }
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if let Err(cause) = split_line(text, &mut entry, &mut open) {
                return Some(Err((line, cause)));
            }
            if open == 0 && !entry.words.is_empty() {
                return Some(Ok(entry));
            }
        }
        (open > 0).then_some(Err((entry.line, LexError::UnclosedParenthesis)))
    })
}

fn split_line(line: &[u8], entry: &mut Entry, open: &mut usize) -> Result<(), LexError> {
    if line.contains(&b'\r') {
        return Err(LexError::BareCarriageReturn);
    }
    let (mut word, mut quoted) = (String::new(), false);
    let finish = |word: &mut String, entry: &mut Entry| {
        (entry.words).extend((!word.is_empty()).then(|| word.split_off(0)));
    };
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => match bytes.next().ok_or(LexError::TrailingBackslash)? {
                next if next.is_ascii_graphic() => word.extend(['\\', next.into()]),
                next => escape(&mut word, next),
            },
            b'"' => {
                word.push('"');
                quoted = !quoted;
                if !quoted {
                    finish(&mut word, entry);
                }
            }
            b';' if !quoted => break,
            b' ' | b'\t' | b'(' | b')' if !quoted => {
                finish(&mut word, entry);
                *open += usize::from(byte == b'(');
                let closed = open.checked_sub(usize::from(byte == b')'));
                *open = closed.ok_or(LexError::UnopenedParenthesis)?;
            }
            b' '..=b'~' => word.push(byte.into()),
            _ => {
                if !quoted {
                    entry.first_not_ascii.get_or_insert(entry.words.len());
                }
                escape(&mut word, byte);
            }
        }
    }
    finish(&mut word, entry);
    match quoted {
        true => Err(LexError::UnclosedQuote),
        false => Ok(()),
    }
}

fn escape(word: &mut String, byte: u8) {
    // Writing to a string cannot fail.
    let _ = write!(word, "\\{byte:03}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_without_an_end_is_refused_after_its_first_mebibyte() {
        let endless = io::BufReader::new(b"a A 192.0.2.1\n".chain(io::repeat(b'x')));
        let mut entries = entries(endless);
        assert_eq!(entries.next().unwrap().unwrap().words.len(), 3);
        assert!(matches!(entries.next(), Some(Err((2, LexError::TooLong)))));
    }

    #[test]
    fn a_read_that_fails_is_not_taken_for_the_end_of_the_file() {
        let folder = std::fs::File::open(std::env::temp_dir()).unwrap();
        let mut entries = entries(io::BufReader::new(
            b"a A 192.0.2.1\nb A 192.0.2.1".chain(folder),
        ));
        assert!(!entries.next().unwrap().unwrap().is_unfinished);
        assert!(matches!(entries.next(), Some(Err((2, LexError::Io(_))))));
    }
}
