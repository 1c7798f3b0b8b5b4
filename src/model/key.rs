//! What things are stored under: where an object came from, and which service it describes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{ClaimRef, Label};

/// The cluster that a record belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cluster {
    /// The cluster that this group runs in. Its id is configuration and is not stored, so that
    /// changing `--cluster-id` strands no records.
    Local,
    /// Another cluster, by its id.
    Member(Label),
}

impl Cluster {
    pub fn member(&self) -> Option<&Label> {
        match self {
            Self::Local => None,
            Self::Member(id) => Some(id),
        }
    }
}

/// Whose kinds of object describe a service. A name may have a service of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Platform {
    Bcs,
    Kubernetes,
}

impl Platform {
    pub const ALL: [Self; 2] = [Self::Bcs, Self::Kubernetes];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bcs => "bcs",
            Self::Kubernetes => "kubernetes",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Bcs => Self::Kubernetes,
            Self::Kubernetes => Self::Bcs,
        }
    }
}

impl std::str::FromStr for Platform {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL
            .into_iter()
            .find(|each| each.as_str() == text.trim());
        known.ok_or("expected bcs, kubernetes, or both with a comma")
    }
}

/// One stream of objects that is listed and reconciled as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceId {
    pub cluster: Cluster,
    pub name: SmolStr,
}

impl SourceId {
    pub const FOLDER: &str = "zones";
    pub const CONFIGMAPS: &str = "zone.configmaps";

    pub fn local(name: &str) -> Self {
        Self {
            cluster: Cluster::Local,
            name: name.into(),
        }
    }

    /// Whether its objects come from files, and so may be zones.
    pub fn has_files(&self) -> bool {
        [Self::FOLDER, Self::CONFIGMAPS].contains(&&*self.name)
    }

    /// Whether an API server has its objects, so that each is in a Namespace of its cluster.
    pub fn has_namespaced_objects(&self) -> bool {
        let kinds = ["services", "endpointslices", "bcsservices", "bcsendpoints"];
        kinds.contains(&&*self.name) || super::Aspect::of(self).is_some()
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            Cluster::Local => f.write_str(&self.name),
            Cluster::Member(id) => write!(f, "{id}/{}", self.name),
        }
    }
}

/// What a source calls one of its objects. Unlike the service key inside the object, it stays the
/// same from one version to the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId(SmolStr);

impl ObjectId {
    pub fn new(id: impl AsRef<str>) -> Self {
        Self(SmolStr::new(id))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for ObjectId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Identifies an object among all sources.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    pub source: Arc<SourceId>,
    pub id: ObjectId,
}

impl ObjectKey {
    pub fn new(source: &Arc<SourceId>, id: &str) -> Self {
        let (source, id) = (Arc::clone(source), ObjectId::new(id));
        Self { source, id }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.source, self.id)
    }
}

/// A service's `namespace/name` in its cluster. Sorts by cluster, platform, namespace and name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceKey(Cluster, Platform, Label, Label);

impl ServiceKey {
    pub fn new(cluster: Cluster, platform: Platform, namespace: Label, name: Label) -> Self {
        Self(cluster, platform, namespace, name)
    }

    /// Sorts before every key of the platform in `namespace`, or with none, in the whole cluster.
    pub fn lowest(cluster: Cluster, platform: Platform, namespace: Option<Label>) -> Self {
        let namespace = namespace.unwrap_or(Label::LOWEST);
        Self::new(cluster, platform, namespace, Label::LOWEST)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0
    }

    pub fn platform(&self) -> Platform {
        self.1
    }

    /// Whether it is of this platform, in the local cluster.
    pub fn is_local(&self, platform: Platform) -> bool {
        *self.cluster() == Cluster::Local && self.platform() == platform
    }

    pub fn namespace(&self) -> &Label {
        &self.2
    }

    pub fn name(&self) -> &Label {
        &self.3
    }

    pub fn as_ref(&self) -> ServiceKeyRef<'_> {
        ServiceKeyRef {
            cluster: self.cluster(),
            platform: self.platform(),
            namespace: self.namespace().as_bytes(),
            name: self.name().as_bytes(),
        }
    }
}

impl fmt::Display for ServiceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

/// A [`ServiceKey`] borrowed from a question or from a stored object. They sort alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceKeyRef<'a> {
    pub cluster: &'a Cluster,
    pub platform: Platform,
    pub namespace: &'a [u8],
    pub name: &'a [u8],
}

impl<'a> ServiceKeyRef<'a> {
    pub fn of(cluster: &'a Cluster, claim: ClaimRef<'a>) -> Self {
        Self {
            cluster,
            platform: claim.platform,
            namespace: claim.namespace,
            name: claim.name,
        }
    }

    /// Sorts before every key of the platform in `namespace`, or if that is empty, in the whole cluster.
    pub fn lowest(cluster: &'a Cluster, platform: Platform, namespace: &'a [u8]) -> Self {
        Self {
            cluster,
            platform,
            namespace,
            name: &[],
        }
    }

    pub fn to_key(self) -> ServiceKey {
        let [namespace, name] = [self.namespace, self.name].map(Label::from_stored);
        ServiceKey::new(self.cluster.clone(), self.platform, namespace, name)
    }
}
