//! Other clusters whose services this group serves. Their credentials are not here.

use serde::{Deserialize, Serialize};

use super::{Label, ObjectId, SourceId, Timestamp};

/// What the leader has found out about a member cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberCluster {
    pub id: Label,
    pub origin: MemberOrigin,
    pub health: Health,
    /// Why it is not normal.
    pub reason: Option<String>,
    /// Every kind has been listed once, so a name that is not held does not exist.
    pub has_synced: bool,
    /// When it last answered while every kind was followed.
    pub heartbeat: Option<Timestamp>,
    /// When it last stopped being normal.
    pub lost_at: Option<Timestamp>,
}

/// What names a member. Of two with one id, the lesser counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MemberOrigin {
    Flag,
    /// A KubeCube Cluster of this name.
    Cluster(String),
    Secret(String),
}

impl std::fmt::Display for MemberOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag => f.write_str("--member-cluster"),
            Self::Cluster(name) => write!(f, "cluster/{name}"),
            Self::Secret(name) => write!(f, "secret/{name}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It has not been listed yet.
    Processing,
    Normal,
    /// It cannot be followed, and its last records are served.
    Abnormal,
    /// The same, because its kubeconfig is unusable.
    InitFailed,
}

impl Health {
    pub const ALL: [Self; 4] = [
        Self::Processing,
        Self::Normal,
        Self::Abnormal,
        Self::InitFailed,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Processing => "processing",
            Self::Normal => "normal",
            Self::Abnormal => "abnormal",
            Self::InitFailed => "initFailed",
        }
    }
}

impl MemberCluster {
    /// The source that has one object for each member. With the dot, it is no library source's name.
    pub fn source() -> SourceId {
        SourceId::local("member.clusters")
    }

    pub fn object_id(id: &Label) -> ObjectId {
        ObjectId::new(id.as_str())
    }

    /// All that answers depend on. The heartbeat of a normal member is not among it.
    pub fn bearing(&self) -> (Health, bool, Option<Timestamp>, Option<Timestamp>) {
        let last_heard = self.heartbeat.filter(|_| self.health != Health::Normal);
        (self.health, self.has_synced, last_heard, self.lost_at)
    }
}
