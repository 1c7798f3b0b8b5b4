//! Which member clusters are wanted: those of the flags, the KubeCube Clusters and the Secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use kube::ResourceExt;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};

use super::MemberOptions;
use crate::model::{Label, MemberOrigin, NameError, ObjectId, quoted};
use crate::source::api::Reflected;

pub const ID_LABEL: &str = "bcsdns/cluster-id";
/// Each takes six connections.
const MAX_MEMBERS: usize = 256;

pub fn cluster_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "cluster.kubecube.io",
        "v1",
        "Cluster",
    ))
}

/// It has no `Debug`, so that no log can have it.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    File(PathBuf),
    /// A kubeconfig in base64.
    Given(String),
    /// The field that should have had one.
    Missing(&'static str),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Claim {
    pub origin: MemberOrigin,
    pub credentials: Credentials,
}

/// Why a flag or an object adds no member cluster.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("the id {} is invalid: {source}", quoted(.id))]
    InvalidId { id: String, source: NameError },
    #[error("the id {0} is the local cluster's, which is served already")]
    LocalId(Label),
    #[error("the id {id} is a duplicate; {holder} has it, and is served")]
    DuplicateId { id: Label, holder: MemberOrigin },
    #[error("a group has at most {MAX_MEMBERS} member clusters")]
    TooMany,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Claims {
    pub by_id: BTreeMap<Label, Claim>,
    /// The objects that name no member, and why.
    pub problems: BTreeMap<ObjectId, ClaimError>,
    /// The API server has given or refused both lists.
    pub are_answered: bool,
    clusters_are_whole: bool,
    secrets_are_whole: bool,
}

/// Those that are served first and then the oldest, so that no other object of the kind can take a member over.
fn in_order(
    reflected: &Reflected,
    is_served: impl Fn(&DynamicObject) -> bool,
) -> impl Iterator<Item = &DynamicObject> {
    let all = reflected.objects.values().map(|object| &**object);
    all.sorted_by_key(|object| {
        (
            !is_served(object),
            object.creation_timestamp().map(|time| time.0),
        )
    })
}

fn id_of(secret: &DynamicObject) -> &str {
    secret.labels().get(ID_LABEL).map_or("", String::as_str)
}

impl Claims {
    /// `stored` gives the origin that a member has in the records.
    pub fn of(
        options: &MemberOptions,
        clusters: &Reflected,
        secrets: &Reflected,
        stored: impl Fn(&Label) -> Option<MemberOrigin>,
    ) -> Self {
        let stored = |id: &str| stored(&id.parse().ok()?);
        let mut this = Self {
            are_answered: clusters.is_answered && secrets.is_answered,
            clusters_are_whole: clusters.is_whole,
            secrets_are_whole: secrets.is_whole,
            ..Self::default()
        };
        let mut add = |id: &str, origin: MemberOrigin, credentials| {
            let object = ObjectId::new(origin.to_string());
            if let Err(cause) = this.add(
                &options.local_id,
                id,
                Claim {
                    origin,
                    credentials,
                },
            ) {
                this.problems.insert(object, cause);
            }
        };
        let given =
            |object: &DynamicObject, section: &str, field| match object.data[section]["kubeconfig"]
                .as_str()
            {
                Some(text) if !text.is_empty() => Credentials::Given(text.into()),
                _ => Credentials::Missing(field),
            };
        for (id, path) in &options.files {
            add(
                id.as_str(),
                MemberOrigin::Flag,
                Credentials::File(path.clone()),
            );
        }
        let clusters = in_order(clusters, |each| stored(&each.name_any()).is_some());
        // KubeCube has an object for the cluster that it runs in too, which is the local one.
        for cluster in clusters.filter(|each| each.data["spec"]["isMemberCluster"] != false) {
            let name = cluster.name_any();
            add(
                &name,
                MemberOrigin::Cluster(name.clone()),
                given(cluster, "spec", "spec.kubeconfig"),
            );
        }
        for secret in in_order(secrets, |each| {
            stored(id_of(each)) == Some(MemberOrigin::Secret(each.name_any()))
        }) {
            add(
                id_of(secret),
                MemberOrigin::Secret(secret.name_any()),
                given(secret, "data", "the key kubeconfig"),
            );
        }
        this
    }

    fn add(&mut self, local: &Label, id: &str, claim: Claim) -> Result<(), ClaimError> {
        let id: Label = id.parse().map_err(|source| ClaimError::InvalidId {
            id: id.into(),
            source,
        })?;
        if id == *local {
            return Err(ClaimError::LocalId(id));
        }
        if let Some(first) = self.by_id.get(&id) {
            let holder = first.origin.clone();
            return Err(ClaimError::DuplicateId { id, holder });
        }
        if self.by_id.len() >= MAX_MEMBERS {
            return Err(ClaimError::TooMany);
        }
        self.by_id.insert(id, claim);
        Ok(())
    }

    /// Whether every member of this kind of origin is here. A flag that is left out removes nothing.
    pub fn has_all_like(&self, origin: &MemberOrigin) -> bool {
        match origin {
            MemberOrigin::Flag => false,
            MemberOrigin::Cluster(_) => self.clusters_are_whole,
            MemberOrigin::Secret(_) => self.secrets_are_whole,
        }
    }
}
