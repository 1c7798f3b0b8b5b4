//! Reads a text file as editors save it: UTF-8, with or without a byte order mark, or UTF-16.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

pub const MAX_FILE_BYTES: usize = 64 << 20;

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
    #[error(
        "has NUL bytes, or is UTF-16 that is broken or has no byte order mark; save it as UTF-8"
    )]
    Encoding,
}

pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(ReadError::NotAFile);
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        return Err(ReadError::TooLarge);
    }
    decode(bytes)
}

/// The bytes without a byte order mark, as UTF-8 if they were UTF-16.
pub fn decode(bytes: Vec<u8>) -> Result<Vec<u8>, ReadError> {
    let bytes = match &bytes[..] {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes)?,
        _ => bytes,
    };
    match bytes.trim_ascii() {
        [] => Err(ReadError::Empty),
        text if text.contains(&0) => Err(ReadError::Encoding),
        _ => Ok(bytes),
    }
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Vec<u8>, ReadError> {
    let (pairs, []) = bytes.as_chunks() else {
        return Err(ReadError::Encoding);
    };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map(Into::into).map_err(|_| ReadError::Encoding)
}
