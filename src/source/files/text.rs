//! Reads a text file as editors save it: UTF-8, with or without a byte order mark, or UTF-16.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub const MAX_FILE_BYTES: usize = 64 << 20;
const PIECE_BYTES: u64 = 64 << 10;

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
}

/// Where some text is.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

impl<'a> Input<'a> {
    /// The bytes without a byte order mark, as UTF-8 if they were UTF-16.
    pub fn open(self) -> Result<impl Read + 'a, ReadError> {
        let raw: Box<dyn Read> = match self {
            Self::Bytes(bytes) => Box::new(bytes),
            Self::File(path) => match fs::metadata(path)? {
                // Opening a pipe would wait for its writer.
                file if !file.is_file() => return Err(ReadError::NotAFile),
                file if file.len() > MAX_FILE_BYTES as u64 => return Err(ReadError::TooLarge),
                _ => Box::new(File::open(path)?),
            },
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

    pub fn read(self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        (self.read_through(|piece| bytes.extend_from_slice(piece))).map(|()| bytes)
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    Input::File(path).read()
}

pub fn decode(bytes: Vec<u8>) -> Result<Vec<u8>, ReadError> {
    Input::Bytes(&bytes).read()
}
