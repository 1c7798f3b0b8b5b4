//! Reads a text file as editors save it: UTF-8, with or without a byte order mark, or UTF-16.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub const MAX_FILE_BYTES: usize = 64 << 20;
const PIECE_BYTES: u64 = 64 << 10;
/// How often a file is read in a row, if it is written to each time.
pub const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// This is how a file looks while `command > file` runs.
    #[error("the file is empty; to remove its records, delete it or leave a comment in it")]
    Empty,
    #[error("not a regular file")]
    NotAFile,
    #[error("larger than {} MiB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("has NUL bytes, or is UTF-16 without a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("it keeps changing while it is read; replace it by renaming a new file over it")]
    Changing,
}

impl ReadError {
    /// Whether it can pass without a further change of the file.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Changing)
    }
}

/// Where some text is.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    File(&'a File),
    Bytes(&'a [u8]),
}

impl<'a> Input<'a> {
    /// The bytes without a byte order mark, as UTF-8 if they were UTF-16.
    pub fn open(self) -> Result<impl Read + 'a, ReadError> {
        let raw: Box<dyn Read> = match self {
            Self::Bytes(bytes) => Box::new(bytes),
            Self::File(mut file) => file.rewind().map(|()| Box::new(file))?,
        };
        let mut builder = DecodeReaderBytesBuilder::new();
        let builder = builder.utf8_passthru(true).strip_bom(true);
        Ok(builder.build(raw.take(MAX_FILE_BYTES as u64 + 1)))
    }

    /// Gives `take` all the text, piece by piece, and checks that it is text.
    pub fn read_through(self, mut take: impl FnMut(&[u8])) -> Result<(), ReadError> {
        let (mut text, mut piece) = (self.open()?, Vec::new());
        let (mut length, mut is_blank) = (0, true);
        while (&mut text).take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
            length += piece.len();
            if piece.contains(&0) {
                return Err(ReadError::Encoding);
            } else if length > MAX_FILE_BYTES {
                return Err(ReadError::TooLarge);
            }
            is_blank &= piece.trim_ascii().is_empty();
            take(&piece);
            piece.clear();
        }
        if is_blank {
            Err(ReadError::Empty)
        } else {
            Ok(())
        }
    }

    /// Checks that it is text, and returns its length and a reader from its start.
    pub fn open_checked(self) -> Result<(usize, impl BufRead + 'a), ReadError> {
        let mut length = 0;
        self.read_through(|piece| length += piece.len())?;
        Ok((length, BufReader::new(self.open()?)))
    }

    pub fn read(self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        (self.read_through(|piece| bytes.extend_from_slice(piece))).map(|()| bytes)
    }
}

/// What `read` makes of a file, unless somebody wrote to it meanwhile. A large one takes seconds, and
/// one that is cut short in that time would pass for whole.
pub fn read_once<T>(
    path: &Path,
    read: impl FnOnce(Input<'_>) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(ReadError::NotAFile);
    }
    let file = File::open(path)?;
    let state = || (file.metadata()).and_then(|it| Ok((it.len(), it.modified()?)));
    let before = state()?;
    if before.0 > MAX_FILE_BYTES as u64 {
        return Err(ReadError::TooLarge);
    }
    let outcome = read(Input::File(&file));
    match state()? == before {
        true => outcome,
        false => Err(ReadError::Changing),
    }
}

/// Like [`read_once`], but it begins again after a write.
pub fn read_with<T>(
    path: &Path,
    mut read: impl FnMut(Input<'_>) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let mut attempts = (0..ATTEMPTS).map(|_| read_once(path, &mut read));
    let undisturbed = attempts.find(|outcome| !matches!(outcome, Err(ReadError::Changing)));
    undisturbed.unwrap_or(Err(ReadError::Changing))
}

pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    read_with(path, |input| input.read())
}

pub fn decode(bytes: Vec<u8>) -> Result<Vec<u8>, ReadError> {
    Input::Bytes(&bytes).read()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_short_while_it_is_read_is_read_again_and_one_that_is_replaced_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let (path, other) = (folder.path().join("a"), folder.path().join("b"));
        let read = |meanwhile: &mut dyn FnMut()| {
            fs::write(&path, "first").unwrap();
            read_with(&path, |input| {
                let text = input.read();
                meanwhile();
                text
            })
        };
        let emptied = read(&mut || fs::write(&path, "").unwrap());
        assert!(matches!(
            emptied,
            Err(ReadError::Empty | ReadError::Changing)
        ));
        let mut length = 10;
        let growing = read(&mut || {
            length += 1;
            fs::write(&path, "x".repeat(length)).unwrap();
        });
        assert!(growing.is_err_and(|error| error.is_passing()));
        let replaced = read(&mut || {
            fs::write(&other, "second").unwrap();
            fs::rename(&other, &path).unwrap();
        });
        assert_eq!(replaced.unwrap(), b"first");
    }
}
