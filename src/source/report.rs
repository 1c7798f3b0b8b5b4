//! What is wrong with a source and its objects. Each thing is logged once, when it first appears.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::metrics::SourceMetrics;
use crate::model::{ObjectId, SourceId};

/// This much of a secret is taken for the whole.
const HIDDEN_FROM: usize = 12;

pub struct Report {
    pub source: SourceId,
    pub(super) metrics: SourceMetrics,
    /// Credentials, which an API server or a proxy may repeat in an error.
    secrets: Arc<[String]>,
    state: Mutex<State>,
}

/// One of the tasks that read a source. A leader whose log is late has two at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reader(u64);

#[derive(Default)]
struct State {
    /// An error that belongs to no reader. Any reader's news replaces it.
    error: Option<String>,
    /// Each one that is at work, and what is wrong with it.
    readers: BTreeMap<Reader, Option<String>>,
    absent: bool,
    problems: BTreeMap<ObjectId, String>,
}

impl State {
    fn error(&self) -> Option<&String> {
        self.readers.values().flatten().chain(&self.error).next()
    }
}

/// An object or file that cannot be used, wholly or in part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub object: ObjectId,
    pub cause: String,
}

impl Report {
    pub fn new(source: SourceId, metrics: SourceMetrics) -> Self {
        Self {
            source,
            metrics,
            secrets: [].into(),
            state: Mutex::default(),
        }
    }

    pub(super) fn hiding(self, secrets: Arc<[String]>) -> Self {
        Self { secrets, ..self }
    }

    /// An error's text, without credentials.
    pub(super) fn words_for(&self, error: &dyn std::error::Error) -> String {
        let hide = |text: String, secret: &String| {
            // The text may have been cut short inside a long one.
            let start = secret.get(..HIDDEN_FROM).unwrap_or(secret);
            match text.find(start) {
                Some(at) => format!("{}[credentials]", &text[..at]),
                None => text,
            }
        };
        self.secrets.iter().fold(error.to_string(), hide)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the source cannot be read now, if it cannot.
    pub fn error(&self) -> Option<String> {
        self.state().error().cloned()
    }

    /// Whether the API server lacks this kind.
    pub fn is_absent(&self) -> bool {
        self.state().absent
    }

    pub fn problems(&self, limit: usize) -> Vec<Problem> {
        let problem = |(object, cause): (&ObjectId, &String)| Problem {
            object: object.clone(),
            cause: cause.clone(),
        };
        let state = self.state();
        state.problems.iter().take(limit).map(problem).collect()
    }

    /// Forgets everything, as this node no longer reads the source.
    pub fn reset(&self) {
        let mut state = self.state();
        *state = State {
            readers: state.readers.keys().map(|reader| (*reader, None)).collect(),
            ..State::default()
        };
        self.metrics.problems.set(0);
    }

    pub fn failed(&self, error: &dyn std::error::Error) {
        self.tell(None, Some(error));
    }

    pub fn recovered(&self) {
        self.tell(None, None);
    }

    pub(super) fn add_reader(&self) -> Reader {
        let readers = &mut self.state().readers;
        let reader = Reader(readers.last_key_value().map_or(0, |(last, _)| last.0 + 1));
        readers.insert(reader, None);
        reader
    }

    /// Its error ends with it, because nobody else would take that back.
    pub(super) fn remove_reader(&self, reader: Reader) {
        self.state().readers.remove(&reader);
    }

    pub(super) fn tell(&self, reader: Option<Reader>, error: Option<&dyn std::error::Error>) {
        let (mut state, error) = (self.state(), error.map(|error| self.words_for(error)));
        self.metrics.failures.inc_by(error.is_some().into());
        let before = state.error().cloned();
        state.error = None;
        match reader {
            Some(reader) => drop(state.readers.insert(reader, error)),
            None => state.error = error,
        }
        let now = state.error().cloned();
        drop(state);
        match now {
            _ if now == before => {}
            Some(error) => {
                tracing::error!(source = %self.source, error, "cannot follow the source; retrying");
            }
            None => tracing::info!(source = %self.source, "following the source again"),
        }
    }

    /// There is no `advice` for a kind that another program installs along with its objects.
    pub(super) fn absent(&self, advice: Option<&str>) {
        if !std::mem::replace(&mut self.state().absent, true) {
            let news = "the API server lacks this kind, so it is skipped until it appears";
            match advice {
                Some(advice) => tracing::warn!(source = %self.source, "{news}; {advice}"),
                None => tracing::info!(source = %self.source, "{news}"),
            }
        }
    }

    pub(super) fn present(&self) {
        if std::mem::take(&mut self.state().absent) {
            tracing::info!(source = %self.source, "the kind has appeared");
        }
    }

    pub fn set_problem(&self, id: &str, cause: Option<&str>) {
        let mut state = self.state();
        match cause {
            None => drop(state.problems.remove(id)),
            Some(cause) if state.problems.get(id).is_some_and(|known| known == cause) => {}
            Some(cause) => {
                tracing::warn!(source = %self.source, object = id, cause, "rejected");
                self.metrics.rejections.inc();
                state.problems.insert(ObjectId::new(id), cause.to_owned());
            }
        }
        self.metrics.problems.set(state.problems.len() as i64);
    }

    pub fn retain_problems(&self, mut keep: impl FnMut(&str) -> bool) {
        let mut state = self.state();
        state.problems.retain(|id, _| keep(id.as_str()));
        self.metrics.problems.set(state.problems.len() as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::ControlMetrics;

    #[test]
    fn an_error_is_its_readers_own_and_ends_with_it() {
        let metrics = ControlMetrics::register(&prometheus::Registry::new()).unwrap();
        let (id, error) = (
            SourceId::local("services"),
            std::io::Error::other("throttled"),
        );
        let report = Report::new(id.clone(), metrics.source(&id, false));
        let [leading, alone] = [(); 2].map(|()| report.add_reader());
        report.tell(Some(alone), Some(&error));
        assert_eq!(report.error().as_deref(), Some("throttled"));
        report.remove_reader(alone);
        assert_eq!(report.error(), None);

        let alone = report.add_reader();
        report.tell(Some(leading), Some(&error));
        report.tell(Some(alone), None);
        report.remove_reader(alone);
        assert_eq!(report.error().as_deref(), Some("throttled"));
        report.remove_reader(leading);
        assert_eq!(report.error(), None);
    }
}
