//! Reads the configuration, at the start and again when its files change.

use std::path::PathBuf;

use prometheus::Registry;

use super::last_good::{self, LastGoodWriter};
use super::{Embedding, Server};
use crate::config::corefile::{self, Corefile, Files};
use crate::config::{Config, ConfigError};
use crate::{BoxError, plugins};

const DNS_PORT: u16 = 53;

pub struct Loader {
    path: Option<PathBuf>,
    default_port: u16,
    /// The flags' settings, which come before the Corefile's.
    overrides: Config,
    /// The one in use.
    corefile: Option<Corefile>,
    files: Files,
    writer: Option<LastGoodWriter>,
}

impl Loader {
    /// It reads the Corefile at `path`, if there is one, and opens no port and no kubeconfig.
    pub fn new(path: Option<PathBuf>, default_port: Option<u16>, overrides: Config) -> Self {
        Self {
            path,
            default_port: default_port.unwrap_or(DNS_PORT),
            overrides,
            corefile: None,
            files: Files::default(),
            writer: None,
        }
    }

    /// What a Corefile says by itself.
    pub fn read_alone(path: PathBuf) -> Result<Config, ConfigError> {
        let read = Self::new(Some(path), None, Config::default()).read();
        read.map(|(_, config)| config)
    }

    /// Starts a server with the Corefile as it is, or if that fails, with the last good one.
    /// `registry` makes an empty registry for each attempt.
    pub async fn start(
        &mut self,
        registry: impl Fn() -> prometheus::Result<Registry>,
    ) -> Result<Server, BoxError> {
        let start = async |config| {
            Ok::<_, BoxError>(Server::start(config, registry()?, Embedding::default()).await?)
        };
        let cause = match self.read() {
            Ok((corefile, config)) => {
                self.corefile = corefile;
                match start(config).await {
                    Ok(server) => return Ok(server),
                    Err(cause) => cause,
                }
            }
            Err(cause) => cause.into(),
        };
        let Some(config) = self.recall() else {
            return Err(cause);
        };
        let Ok(server) = start(config).await else {
            return Err(cause);
        };
        tracing::warn!("started with the last good Corefile, from the data directory");
        server.note_reload(Err(ConfigError::Setup(cause)));
        Ok(server)
    }

    /// Makes the kept Corefile the one in use, unless that is the one that has just failed.
    fn recall(&mut self) -> Option<Config> {
        let (path, texts) = (
            self.path.as_ref()?,
            last_good::read(&self.overrides.node.data_dir)?,
        );
        let is_other = (self.corefile.as_ref()).is_none_or(|failed| failed.texts != texts);
        let corefile = Corefile::recall(path, &texts).ok().filter(|_| is_other)?;
        let config = self.interpret(Some(&corefile)).ok();
        self.corefile = Some(corefile);
        config
    }

    /// Keeps the Corefile that is in use for the next start, if the data directory is in use.
    pub async fn keep(&mut self, server: &Server) {
        let own = &server.config.node;
        // A mirror has no lock, and makes no directory unless it is a pod.
        let is_mirrors = own.is_mirror()
            && (own.mirror_group || own.data_dir.is_dir())
            && !own.data_dir.join("format").exists();
        if let Some(corefile) = &self.corefile
            && (is_mirrors || server.node.log.has_directory())
        {
            let start = || LastGoodWriter::start(server.config.node.data_dir.clone());
            let writer = self.writer.get_or_insert_with(start);
            writer.keep(corefile.texts.clone()).await;
        }
    }

    fn read(&mut self) -> Result<(Option<Corefile>, Config), ConfigError> {
        self.files.watched = Default::default();
        let read = |path| Corefile::read(path, &mut self.files.watched);
        let corefile = self.path.as_deref().map(read).transpose()?;
        let config = self.interpret(corefile.as_ref())?;
        Ok((corefile, config))
    }

    fn interpret(&mut self, corefile: Option<&Corefile>) -> Result<Config, ConfigError> {
        let interpret = |corefile| {
            corefile::interpret(
                corefile,
                &plugins::directives(),
                self.default_port,
                &mut self.files,
            )
        };
        let own = corefile.map(interpret).transpose()?;
        Ok(self.overrides.clone().or(own.unwrap_or_default()))
    }

    /// Returns once one of the files has changed.
    pub async fn changed(&mut self) {
        self.files.watched.changed().await;
    }

    /// Gives `apply` the configuration as it is now. If that fails, it gets the last good Corefile
    /// with the files that it names as they are now, so that one mistake does not freeze them too.
    pub fn reload(
        &mut self,
        mut apply: impl FnMut(Config) -> Result<(), ConfigError>,
    ) -> Result<(), ConfigError> {
        let outcome = self.read().and_then(|(corefile, mut config)| {
            let outdated = config.outdated.take();
            apply(config).map(|()| (corefile, outdated))
        });
        match outcome {
            Ok((corefile, outdated)) => {
                self.corefile = corefile;
                outdated.map_or(Ok(()), |cause| Err(cause.into()))
            }
            Err(cause) => {
                let last = self.corefile.take();
                // If this fails too, what runs now stays, and `cause` is the first thing to mend.
                let _ = self.interpret(last.as_ref()).and_then(apply);
                self.corefile = last;
                Err(cause)
            }
        }
    }
}
