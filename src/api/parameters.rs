//! A request's query string.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::http::{StatusCode, Uri};

use super::Refusal;
use crate::BoxError;
use crate::model::quoted;

const MAX_VALUES: usize = 256;

/// Why a query string is refused.
#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("the parameter {0} is missing")]
    Missing(&'static str),
    #[error("{key}: {}: {source}", quoted(.text))]
    Invalid {
        key: String,
        text: String,
        source: BoxError,
    },
    #[error("{0} can be given only once")]
    Repeated(String),
    #[error("{0} has more than {MAX_VALUES} values")]
    TooManyValues(String),
    #[error("{} is no index or parameter here; there are {known}", quoted(.key))]
    Unknown { key: String, known: String },
    #[error("continue must be as a page gave it")]
    ContinueToken,
    #[error("at takes one time")]
    SeveralTimes,
    #[error("at is for lists; a watch follows the present")]
    TimeInWatch,
}

impl ParameterError {
    pub fn invalid(key: &str, text: &str, cause: impl Into<BoxError>) -> Self {
        Self::Invalid {
            key: key.into(),
            text: text.into(),
            source: cause.into(),
        }
    }
}

impl From<ParameterError> for Refusal {
    fn from(error: ParameterError) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

/// Those that have not been taken yet.
pub struct Parameters(BTreeMap<String, Vec<String>>);

pub fn parse<T: FromStr<Err: Into<BoxError>>>(key: &str, text: &str) -> Result<T, ParameterError> {
    text.parse()
        .map_err(|cause| ParameterError::invalid(key, text, cause))
}

impl Parameters {
    pub fn of(uri: &Uri) -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            all.entry(key.into_owned())
                .or_default()
                .push(value.trim().to_owned());
        }
        Self(all)
    }

    /// Takes the parameter's only value. Returns `None` if the parameter is absent or empty.
    pub fn one<T: FromStr<Err: Into<BoxError>>>(
        &mut self,
        key: &str,
    ) -> Result<Option<T>, ParameterError> {
        match &self.0.remove(key).unwrap_or_default()[..] {
            [_, _, ..] => Err(ParameterError::Repeated(key.into())),
            [text] if !text.is_empty() => parse(key, text).map(Some),
            _ => Ok(None),
        }
    }

    pub fn required<T: FromStr<Err: Into<BoxError>>>(
        &mut self,
        key: &'static str,
    ) -> Result<T, ParameterError> {
        self.one(key)?.ok_or(ParameterError::Missing(key))
    }

    /// Takes a parameter that is `true` or `false`, and by default the latter.
    pub fn switch(&mut self, key: &str) -> Result<bool, ParameterError> {
        Ok(self.one(key)?.unwrap_or(false))
    }

    /// Takes `limit`, which is at least one.
    pub fn limit(&mut self, usual: usize, most: usize) -> Result<usize, ParameterError> {
        let limit = self.one("limit")?.unwrap_or(usual);
        let wrong = || {
            ParameterError::invalid("limit", &limit.to_string(), format!("expected 1 to {most}"))
        };
        (1..=most)
            .contains(&limit)
            .then_some(limit)
            .ok_or_else(wrong)
    }

    /// Takes the parameter's values, which are given by repeating it or between commas. Returns
    /// `None` if the parameter is absent. Text can have a comma of its own, so the whole counts too
    /// wherever it is a value.
    pub fn any<T: FromStr<Err: Into<BoxError>>>(
        &mut self,
        key: &str,
    ) -> Result<Option<Vec<T>>, ParameterError> {
        let (Some(texts), mut values) = (self.0.remove(key), Vec::new()) else {
            return Ok(None);
        };
        for text in texts {
            values.extend(text.contains(',').then(|| text.parse().ok()).flatten());
            for part in text.split(',') {
                values.push(parse(key, part.trim())?);
            }
        }
        let too_many = || ParameterError::TooManyValues(key.into());
        (values.len() <= MAX_VALUES)
            .then_some(Some(values))
            .ok_or_else(too_many)
    }

    /// Fails if any is left. `known` says what would do.
    pub fn finish(self, known: &str) -> Result<(), ParameterError> {
        let unknown = self.0.keys().next();
        unknown.map_or(Ok(()), |key| {
            Err(ParameterError::Unknown {
                key: key.clone(),
                known: known.into(),
            })
        })
    }
}
