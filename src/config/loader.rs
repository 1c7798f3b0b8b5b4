//! Reads the configuration, at the start and again when its files change.

use super::corefile::{self, Corefile, Files};
use super::{Config, Flags};

const DNS_PORT: u16 = 53;

pub struct Loader {
    flags: Flags,
    /// The one in use.
    corefile: Option<Corefile>,
    files: Files,
}

impl Loader {
    /// Opens no port and no kubeconfig.
    pub fn start(flags: Flags) -> Result<(Self, Config), String> {
        let mut loader = Self {
            flags,
            corefile: None,
            files: Files::default(),
        };
        let (corefile, config) = loader.read()?;
        loader.corefile = corefile;
        Ok((loader, config))
    }

    fn read(&mut self) -> Result<(Option<Corefile>, Config), String> {
        self.files.forget_watched();
        let read = |path| Corefile::read(path, &mut self.files.watched);
        let corefile = self.flags.conf.as_deref().map(read).transpose()?;
        let config = self.interpret(corefile.as_ref())?;
        Ok((corefile, config))
    }

    fn interpret(&mut self, corefile: Option<&Corefile>) -> Result<Config, String> {
        let port = self.flags.default_port.unwrap_or(DNS_PORT);
        let mut config = match corefile {
            Some(corefile) => corefile::interpret(corefile, port, &mut self.files)?,
            None => Config::default(),
        };
        self.flags.apply(&mut config)?;
        let addresses = config.addresses().into_iter().map(|address| address.ip());
        config.names.own_addresses = addresses.filter(|ip| !ip.is_unspecified()).collect();
        config.names.own_addresses.sort_unstable();
        config.names.own_addresses.dedup();
        Ok(config)
    }

    /// Returns once one of the files has changed.
    pub async fn changed(&mut self) {
        self.files.watched.changed().await;
    }

    /// Gives `apply` the configuration as it is now. If that fails, it gets the last good Corefile
    /// with the files that it names as they are now, so that one mistake does not freeze them too.
    pub fn reload(
        &mut self,
        mut apply: impl FnMut(Config) -> Result<(), String>,
    ) -> Result<(), String> {
        let outcome = self.read().and_then(|(corefile, mut config)| {
            let outdated = config.outdated.take();
            apply(config).map(|()| (corefile, outdated))
        });
        match outcome {
            Ok((corefile, outdated)) => {
                self.corefile = corefile;
                outdated.map_or(Ok(()), Err)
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
