//! Builds the API client, and builds it again when its credentials are rotated. Nothing here touches the network.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::liveness::LivenessProbe;
use super::throttle::{ApiLimits, Throttle};
use crate::small_file;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApiAccess {
    /// Without a context, the file's current one.
    Kubeconfig {
        path: PathBuf,
        context: Option<String>,
    },
    InCluster,
    /// Without `tls`, no credentials are sent.
    Endpoint {
        url: String,
        tls: Option<ApiTls>,
    },
}

/// PEM files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authority: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "cannot use the kubeconfig {path:?}: {cause}; it must be a readable file with a current context"
    )]
    Kubeconfig { path: PathBuf, cause: String },
    #[error(
        "cannot use the pod's own API server, as --in-cluster and a Corefile without kubeconfig do: \
         {cause}; run in a pod that has a service account token, or use --kubeconfig"
    )]
    InCluster { cause: String },
    #[error("cannot use the endpoint {url} with the files of tls: {cause}")]
    Endpoint { url: String, cause: String },
}

/// The way to one API server.
pub struct Api {
    origin: Origin,
    state: Mutex<State>,
    pub(super) pulse: LivenessProbe,
    pub(super) throttle: OnceLock<Throttle>,
}

/// What another client is made from.
enum Origin {
    /// The files are read again before each request, so that renewed credentials need no restart.
    Files(ApiAccess),
    Config(Box<Config>),
    #[cfg(test)]
    Nothing,
}

struct State {
    /// The last one that could be made.
    client: Client,
    /// The files that the client was to be made from, and a hash of what they had.
    files: Vec<PathBuf>,
    fingerprint: u64,
    has_dead_connections: bool,
}

impl State {
    /// Whether to make a new client. The caller that is told so does it for all.
    fn take_renewal(&mut self, origin: &Origin) -> bool {
        let has_changed = fingerprint(&self.files) != self.fingerprint;
        if has_changed && let Origin::Files(access) = origin {
            self.files = files_of(access);
            self.fingerprint = fingerprint(&self.files);
        }
        // A certificate from an `exec` command has no file, and kube does not renew it.
        let has_expired = (self.client.valid_until()).is_some_and(|end| end <= Timestamp::now());
        std::mem::take(&mut self.has_dead_connections) || has_changed || has_expired
    }
}

impl Api {
    pub async fn connect(access: ApiAccess) -> Result<Arc<Self>, ConnectError> {
        // The files are read before the client is made, so that no change falls between the two.
        let files = files_of(&access);
        let (seen, client) = (fingerprint(&files), build(&access).await?);
        Ok(Self::new(Origin::Files(access), client, files, seen))
    }

    /// For a configuration that names no file.
    pub fn of(config: Config) -> Result<Arc<Self>, Box<dyn Error + Send + Sync>> {
        let (client, origin) = (client_of(config.clone())?, Origin::Config(config.into()));
        Ok(Self::new(origin, client, Vec::new(), fingerprint(&[])))
    }

    #[cfg(test)]
    pub fn fixed(client: Client) -> Arc<Self> {
        Self::new(Origin::Nothing, client, Vec::new(), fingerprint(&[]))
    }

    fn new(origin: Origin, client: Client, files: Vec<PathBuf>, fingerprint: u64) -> Arc<Self> {
        let state = Mutex::new(State {
            client,
            files,
            fingerprint,
            has_dead_connections: false,
        });
        let pulse = LivenessProbe::default();
        Arc::new(Self {
            origin,
            state,
            pulse,
            throttle: OnceLock::new(),
        })
    }

    /// Holds its lists and watches to `limits`, unless it has some already.
    pub fn limit(&self, limits: ApiLimits) {
        if limits != ApiLimits::default() {
            self.throttle.get_or_init(|| Throttle::new(limits));
        }
    }

    /// It is never held across a wait, so an informer that a sink holds up cannot hold up another.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn client(&self) -> Client {
        if self.state().take_renewal(&self.origin) {
            let renewed = match &self.origin {
                Origin::Files(access) => build(access).await.map_err(Into::into),
                Origin::Config(config) => client_of(Config::clone(config)),
                #[cfg(test)]
                Origin::Nothing => Ok(self.state().client.clone()),
            };
            match renewed {
                Ok(client) => self.state().client = client,
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "keeping the old kubeconfig");
                }
            }
        }
        self.state().client.clone()
    }

    /// After an outage, each idle connection in the client's pool could cost a request its timeout.
    pub(super) fn forget_connections(&self) {
        self.state().has_dead_connections = true;
    }
}

/// kube reads a file to its end, so it must first be seen to have one.
pub fn read_kubeconfig(path: &Path) -> Result<Kubeconfig, Box<dyn Error + Send + Sync>> {
    small_file::read(path)?;
    Ok(Kubeconfig::read_from(path)?)
}

fn files_named_by(file: Kubeconfig) -> impl Iterator<Item = PathBuf> {
    let clusters = file.clusters.into_iter().filter_map(|each| each.cluster);
    let users = (file.auth_infos.into_iter()).filter_map(|each| each.auth_info);
    let of_users = users.flat_map(|it| [it.client_certificate, it.client_key, it.token_file]);
    let named = clusters.map(|it| it.certificate_authority).chain(of_users);
    named.flatten().map(PathBuf::from)
}

/// The files that a client is made from: with a kubeconfig, all that it names.
fn files_of(access: &ApiAccess) -> Vec<PathBuf> {
    let path = match access {
        ApiAccess::Kubeconfig { path, .. } => path,
        ApiAccess::InCluster => {
            let folder = Path::new(SERVICE_ACCOUNT);
            return vec![folder.join("token"), folder.join("ca.crt")];
        }
        ApiAccess::Endpoint { tls, .. } => {
            let files = tls.iter().cloned();
            return Vec::from_iter(files.flat_map(|it| [it.certificate, it.key, it.authority]));
        }
    };
    let named = files_named_by(read_kubeconfig(path).unwrap_or_default());
    std::iter::once(path.clone()).chain(named).collect()
}

fn fingerprint(files: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (files.iter()).for_each(|file| small_file::read(file).ok().hash(&mut hasher));
    hasher.finish()
}

/// With one context, it need not be named.
pub fn choose_only_context(file: &mut Kubeconfig) {
    if let ([only], None | Some("")) = (&file.contexts[..], file.current_context.as_deref()) {
        file.current_context = Some(only.name.clone());
    }
}

/// kube's own message for another kind of proxy would quote its password.
#[derive(Debug, thiserror::Error)]
#[error("its proxy must begin with http:// or https://; SOCKS is not supported")]
pub struct UnsupportedProxy;

pub fn check_proxy(config: &Config) -> Result<(), UnsupportedProxy> {
    let is_usable = config
        .proxy_url
        .as_ref()
        .is_none_or(|url| matches!(url.scheme_str(), Some("http" | "https")));
    is_usable.then_some(()).ok_or(UnsupportedProxy)
}

fn client_of(mut config: Config) -> Result<Client, Box<dyn Error + Send + Sync>> {
    check_proxy(&config)?;
    // kube would read these files again only once a minute, and would not trim the token.
    config.root_cert_file = None;
    if let Some(path) = config.auth_info.token_file.take() {
        match small_file::read_to_string(Path::new(&path)) {
            Ok(token) if !token.trim().is_empty() => config.auth_info.token = Some(token.into()),
            _ if config.auth_info.token.is_some() => {}
            Ok(_) => return Err(format!("its token file {path:?} is empty").into()),
            Err(error) => {
                return Err(format!("cannot read its token file {path:?}: {error}").into());
            }
        }
    }
    // kube panics on a token that no header can hold, and one from a file often ends with a newline.
    if let Some(token) = &mut config.auth_info.token {
        *token = token.expose_secret().trim().into();
        if !token
            .expose_secret()
            .bytes()
            .all(|byte| byte.is_ascii_graphic())
        {
            return Err("its token has spaces, or characters outside ASCII".into());
        }
    }
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // kube would retry for minutes, and hide an outage from the status and the metrics.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

/// A kubeconfig that says the same.
fn kubeconfig_of(url: &str, tls: Option<&ApiTls>) -> serde_json::Result<Kubeconfig> {
    let file = |pick: fn(&ApiTls) -> &PathBuf| tls.map(|tls| pick(tls).to_string_lossy());
    let cluster = json!({"server": url, "certificate-authority": file(|tls| &tls.authority)});
    let user = json!({
        "client-certificate": file(|tls| &tls.certificate),
        "client-key": file(|tls| &tls.key),
    });
    serde_json::from_value(json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }))
}

async fn build(access: &ApiAccess) -> Result<Client, ConnectError> {
    let client = async {
        for file in files_of(access) {
            match small_file::read(&file) {
                Err(cause) if cause.kind() == ErrorKind::FileTooLarge => {
                    return Err(format!("cannot read {file:?}: {cause}").into());
                }
                // Another context's file may be missing, and kube says so of one that it needs.
                _ => {}
            }
        }
        let config = match access {
            ApiAccess::Kubeconfig { path, context } => {
                let options = KubeConfigOptions {
                    context: context.clone(),
                    ..Default::default()
                };
                let mut file = read_kubeconfig(path)?;
                choose_only_context(&mut file);
                Config::from_custom_kubeconfig(file, &options).await?
            }
            // By the address in the environment: the API server's name may be ours to resolve.
            ApiAccess::InCluster => Config::incluster_env()?,
            ApiAccess::Endpoint { url, tls } => {
                let file = kubeconfig_of(url, tls.as_ref())?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
        };
        match config.auth_info.exec {
            // kube runs the command and waits for it, which would stop all else on this thread.
            Some(_) => spawn_blocking(|| client_of(config)).await?,
            None => client_of(config),
        }
    };
    client.await.map_err(|error| {
        // A syntax error goes on to quote the file, credentials and all.
        let cause = error.to_string().lines().next().unwrap_or("").to_owned();
        match access.clone() {
            ApiAccess::Kubeconfig { path, .. } => ConnectError::Kubeconfig { path, cause },
            ApiAccess::InCluster => ConnectError::InCluster { cause },
            ApiAccess::Endpoint { url, .. } => ConnectError::Endpoint { url, cause },
        }
    })
}
