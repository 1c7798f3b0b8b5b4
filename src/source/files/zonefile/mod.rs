//! Master files (RFC 1035, section 5): their directives, and what a record takes from the lines
//! before it.
//!
//! A record that cannot be read is left out and reported. A file is rejected only if its structure
//! is broken, so that the meaning of its other lines is in doubt.

mod data;
mod delegations;
mod error;
mod flaws;
mod generate;
mod lexer;
mod record;
mod single;
mod unread;
mod whole;
mod words;

use std::io::BufRead;
use std::path::{Component, Path, PathBuf};

use domain::base::iana::Rtype;

use self::error::{Cause, Flaw, IncludeError, Located, ZoneError};
use self::flaws::Flaws;
use self::generate::{Budget, Generator};
use self::lexer::Entry;
use self::record::{Body, CLASS_IN, RecordError};
pub use self::single::parse_record;
pub use self::unread::Unread;
use self::whole::Placed;
use self::words::Origin;
use super::scan::{Contents, Fingerprint, fingerprint};
use super::text::{self, Input, ReadError};
use crate::model::{Name, Object, RecordList, ZoneRecord};
use crate::source::Conversion;

const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 1024;
/// A file with more records that cannot be read is no master file.
const MAX_MISTAKES: usize = 100_000;

/// Where a zone's name comes from. It is the origin until a `$ORIGIN`.
pub enum ZoneName {
    /// The file's name suggests it, and the SOA record decides.
    Suggested(Option<Name>),
    /// The file is served as this zone, or as one within it.
    Given(Name),
}

#[derive(Clone, Copy)]
struct Place {
    /// The index in [`Parser::files`].
    file: u32,
    line: u32,
}

impl Place {
    /// Files and lines are far fewer than 2³².
    fn new(file: usize, line: usize) -> Self {
        let (file, line) = (file as u32, line as u32);
        Self { file, line }
    }
}

#[derive(Default)]
struct Parser<'a> {
    folder: Option<&'a Path>,
    /// The zone's file, then each file as it is included.
    files: Vec<String>,
    includes: Vec<(PathBuf, Fingerprint)>,
    included_bytes: usize,
    generated: Budget,
    /// In the order of the text.
    records: RecordList,
    placed: Vec<Placed>,
    /// A short line can make a long record, so the size of the text does not bound this.
    record_bytes: usize,
    flaws: Flaws,
    unread: Unread,
    mistakes: usize,
    default_ttl: Option<u32>,
    last_ttl: Option<u32>,
}

/// What an included file cannot change for the file that includes it.
#[derive(Clone)]
struct Scope {
    file: usize,
    depth: usize,
    origin: Origin,
    owner: Option<Name>,
}

/// A file that `$INCLUDE` names.
struct Include {
    written: String,
    path: PathBuf,
    scope: Scope,
}

/// The text is parsed as it is read, so only its records take memory. It begins again if an included
/// file is written to meanwhile.
pub fn parse(
    folder: Option<&Path>,
    file: &str,
    input: Input<'_>,
    name: ZoneName,
) -> Result<Contents, ReadError> {
    for _ in 1..text::ATTEMPTS {
        let contents = parse_once(folder, file, input, &name)?;
        if !contents.retry {
            return Ok(contents);
        }
    }
    parse_once(folder, file, input, &name)
}

fn parse_once(
    folder: Option<&Path>,
    file: &str,
    input: Input<'_>,
    name: &ZoneName,
) -> Result<Contents, ReadError> {
    let (_, mut text) = input.open_checked()?;
    let (origin, wanted) = match name {
        ZoneName::Suggested(name) => (name.clone(), None),
        ZoneName::Given(name) => (Some(name.clone()), Some(name)),
    };
    let mut parser = Parser {
        folder,
        files: vec![file.to_owned()],
        ..Parser::default()
    };
    let scope = Scope {
        file: 0,
        depth: 0,
        origin: Origin::new(origin),
        owner: None,
    };
    let read = parser.read(&mut text, scope);
    let conversion = read.and_then(|()| parser.finish(wanted));
    Ok(Contents {
        complete: true,
        retry: conversion.as_ref().is_err_and(|it| it.cause.is_passing()),
        includes: parser.includes,
        unread: parser.unread,
        ..Contents::of_one(file, conversion.unwrap_or_else(Conversion::rejected))
    })
}

impl Parser<'_> {
    fn at<C>(&self, place: Place, cause: C) -> Located<C> {
        Located {
            file: self.files[place.file as usize].clone(),
            line: place.line as usize,
            cause: Box::new(cause),
        }
    }

    fn flaw(&mut self, place: Place, flaw: impl Into<Flaw>) {
        self.flaws.add(self.at(place, flaw.into()));
    }

    /// Reports a line that cannot be read, with what is known of the record that was meant.
    fn mistake(
        &mut self,
        place: Place,
        flaw: impl Into<Flaw>,
        owner: Option<Name>,
        rtype: Option<Rtype>,
    ) -> Result<(), Cause> {
        self.flaw(place, flaw);
        self.unread.add(owner, rtype);
        self.mistakes += 1;
        match self.mistakes > MAX_MISTAKES {
            true => Err(Cause::TooManyMistakes),
            false => Ok(()),
        }
    }

    fn read(&mut self, text: &mut dyn BufRead, mut scope: Scope) -> Result<(), ZoneError> {
        let file = scope.file;
        for entry in lexer::entries(text) {
            let entry =
                entry.map_err(|(line, cause)| self.at(Place::new(file, line), cause.into()))?;
            let place = Place::new(file, entry.line);
            let is_directive = entry.words.first().is_some_and(|w| w.starts_with('$'));
            let included = match is_directive {
                true => self.directive(&entry.words, place, &mut scope),
                false => self.record(&entry, place, &mut scope).map(|()| None),
            };
            if let Some(include) = included.map_err(|cause| self.at(place, cause))? {
                self.read_included(include, place)?;
            }
        }
        Ok(())
    }

    fn read_included(&mut self, include: Include, place: Place) -> Result<(), ZoneError> {
        let read = text::read_once(&include.path, |input| {
            let (length, mut text) = input.open_checked()?;
            self.included_bytes += length;
            let fits = self.included_bytes <= text::MAX_FILE_BYTES;
            Ok(fits.then(|| self.read(&mut text, include.scope)))
        });
        let source = match read {
            Ok(Some(outcome)) => return outcome,
            Ok(None) => IncludeError::TooLarge,
            Err(error) => IncludeError::Read(error),
        };
        let path = include.written;
        Err(self.at(place, Cause::Include { path, source }))
    }

    /// Returns the file to read next, if the directive includes one.
    fn directive(
        &mut self,
        words: &[String],
        place: Place,
        scope: &mut Scope,
    ) -> Result<Option<Include>, Cause> {
        let origin = |word: &str| (scope.origin.resolve(word)).map(|name| Origin::new(Some(name)));
        let is_first = self.placed.is_empty() && !scope.origin.is_root();
        match (words[0].to_ascii_uppercase().as_str(), &words[1..]) {
            // Read as relative, a first origin without its final dot would repeat the zone's name.
            ("$ORIGIN", [word]) if is_first && !word.ends_with('.') && word != "@" => {
                if !scope.origin.notice_missing_dot(word) {
                    return Err(Cause::RelativeOrigin(word.clone()));
                }
            }
            ("$ORIGIN", [word]) => scope.origin = origin(word)?,
            ("$TTL", [ttl]) => self.default_ttl = Some(words::ttl(ttl)?),
            ("$INCLUDE", [path]) => return self.include(path, scope.origin.clone(), scope),
            ("$INCLUDE", [path, word]) => return self.include(path, origin(word)?, scope),
            ("$GENERATE", arguments) => self.generate(arguments, place, scope.clone())?,
            (known @ ("$ORIGIN" | "$TTL" | "$INCLUDE"), _) => {
                return Err(Cause::DirectiveArguments(known.into()));
            }
            (other, _) => return Err(Cause::UnknownDirective(other.into())),
        }
        Ok(None)
    }

    fn include(
        &mut self,
        path: &str,
        origin: Origin,
        parent: &Scope,
    ) -> Result<Option<Include>, Cause> {
        let path = path.trim_matches('"');
        let refuse = |source| Cause::Include {
            path: path.into(),
            source,
        };
        let folder = self
            .folder
            .ok_or_else(|| refuse(IncludeError::InConfigMap))?;
        let whole_folder = std::path::absolute(folder.join(".")).unwrap_or_default();
        let relative = Path::new(path).strip_prefix(whole_folder);
        let relative = relative.unwrap_or(Path::new(path));
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !relative.components().all(inside) {
            return Err(refuse(IncludeError::OutsideFolder));
        }
        if parent.depth == MAX_INCLUDE_DEPTH || self.files.len() > MAX_INCLUDES {
            return Err(refuse(IncludeError::TooMany));
        }
        self.files.push(path.to_owned());
        (self.includes).push((path.into(), fingerprint(&folder.join(path))));
        let scope = Scope {
            file: self.files.len() - 1,
            depth: parent.depth + 1,
            origin,
            owner: parent.owner.clone(),
        };
        Ok(Some(Include {
            written: path.into(),
            path: folder.join(path),
            scope,
        }))
    }

    fn generate(&mut self, words: &[String], place: Place, mut scope: Scope) -> Result<(), Cause> {
        let lines = match Generator::new(words, &mut self.generated) {
            Ok(lines) => lines,
            Err(cause) => return self.mistake(place, cause, None, None),
        };
        for line in lines {
            for entry in lexer::entries((line + "\n").as_bytes()) {
                match entry {
                    Ok(entry) => self.record(&entry, place, &mut scope)?,
                    Err((_, cause)) => return self.mistake(place, cause, None, None),
                }
            }
        }
        Ok(())
    }

    fn record(&mut self, entry: &Entry, place: Place, scope: &mut Scope) -> Result<(), Cause> {
        let (written, rest) = entry.words.split_at(usize::from(!entry.indented));
        let body = Body::read(rest);
        let rtype = body.as_ref().ok().map(|body| body.rtype);
        let owner = match written {
            [] => scope.owner.clone().ok_or(RecordError::NoOwner),
            [word, ..] => {
                if rtype == Some(Rtype::SOA) {
                    scope.origin.notice_missing_dot(word);
                }
                record::owner(entry, &scope.origin)
            }
        };
        scope.owner = owner.as_ref().ok().cloned();

        match owner.and_then(|owner| self.complete(owner, &body?, entry, &scope.origin)) {
            Ok(record) => {
                self.record_bytes += record.owner.as_ref().wire().len() + record.rdata.len();
                if self.record_bytes > Object::MAX_BYTES {
                    return Err(Cause::TooLarge);
                }
                self.placed
                    .push(Placed::add(&mut self.records, (&record).into(), place));
            }
            Err(cause @ (RecordError::Class | RecordError::ProvidersType(_))) => {
                self.flaw(place, cause);
            }
            Err(cause) if rtype == Some(Rtype::SOA) => return Err(cause.into()),
            Err(cause) => {
                // With a space too many or too few at its start, a line has the wrong owner.
                let is_shifted = rtype.is_none()
                    && (written.first()).is_none_or(|word| record::can_follow_owner(word));
                let is_sure = !is_shifted && !entry.is_unfinished;
                let owner = scope.owner.clone().filter(|_| is_sure);
                return self.mistake(place, cause, owner, rtype);
            }
        }
        Ok(())
    }

    /// Reads the record's data, and finds its TTL.
    fn complete(
        &mut self,
        owner: Name,
        body: &Body<'_>,
        entry: &Entry,
        origin: &Origin,
    ) -> Result<ZoneRecord, RecordError> {
        if body.class != CLASS_IN {
            return Err(RecordError::Class);
        }
        self.last_ttl = body.ttl.or(self.last_ttl);
        let rdata = body.rdata(entry, origin)?;

        // Without $TTL, RFC 1035 repeats the last TTL given. As in BIND, an SOA record without one sets it.
        let minimum = rdata.last_chunk().filter(|_| body.rtype == Rtype::SOA);
        let minimum = minimum.copied().map(u32::from_be_bytes).map(words::as_ttl);
        self.default_ttl = self
            .default_ttl
            .or(minimum.filter(|_| self.last_ttl.is_none()));
        let ttl = body.ttl.or(self.default_ttl).or(self.last_ttl);
        Ok(ZoneRecord {
            owner,
            rtype: body.rtype.to_int(),
            rdata,
            ttl: ttl.ok_or(RecordError::NoTtl)?,
        })
    }
}

#[cfg(test)]
mod tests;
