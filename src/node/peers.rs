//! Opens the peer listener, and reads from the flags how this node stands to its group.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;

use super::open::{Home, bind_tcp, eighth_of_descriptors, needed};
use crate::Error;
use crate::config::NodeConfig;
use crate::model::SourceId;
use crate::replication::operator::{OwnObjects, ordinal};
use crate::replication::{Followers, Holder, MirrorOptions, Parents, Peering, Pods, Tls};

const MAX_FOLLOWERS: usize = 4096;
/// That of the StatefulSet's pods, for a mirror that has none of its own.
const USUAL_PEER_PORT: u16 = 7400;

pub struct Peers {
    tls: Option<Arc<Tls>>,
    /// With the address at which others reach it.
    listener: Option<(Arc<TcpListener>, SocketAddr)>,
    pub followers: Arc<Followers>,
    /// It is `None` without `--statefulset`.
    pub own_objects: Option<OwnObjects>,
}

fn contradiction(node: &NodeConfig) -> Option<&'static str> {
    let (is_mirror, in_set) = (node.is_mirror(), node.statefulset.is_some());
    let has_peers = in_set
        || !node.join.is_empty()
        || node.peer_advertise.is_some()
        || node.peer_tls_dir.is_some();
    let rules = [
        (
            is_mirror && (node.learner || !node.join.is_empty()),
            "a mirror is no member of its group; drop --join and --learner",
        ),
        (
            is_mirror && in_set && !node.mirror_group,
            "to follow the pods of --statefulset, a mirror needs --mirror-group",
        ),
        (
            node.mirror_group && !in_set,
            "--mirror-group needs --statefulset, with the name of the group's StatefulSet",
        ),
        (
            node.mirror_siblings && !node.mirror_group,
            "--mirror-siblings needs --mirror-group",
        ),
        (
            node.learner && node.join.is_empty() && !in_set,
            "a learner cannot start a group; name a member with --join",
        ),
        (
            !is_mirror && has_peers && node.peer_listen.is_none(),
            "a member of a group needs --peer-listen",
        ),
        (
            (node.peer_advertise.or(node.peer_listen)).is_some_and(|it| it.ip().is_unspecified()),
            "peers cannot call a wildcard address; give one with --peer-advertise",
        ),
    ];
    (rules.into_iter()).find_map(|(is_broken, why)| is_broken.then_some(why))
}

fn own_objects(node: &NodeConfig, home: &Option<Home>) -> Result<Option<OwnObjects>, Error> {
    let Some(set) = node.statefulset.as_ref().map(ToString::to_string) else {
        return Ok(None);
    };
    let name = node.node_name();
    if !node.learner && !node.is_mirror() && ordinal(&set, &name).is_none() {
        return Err(Error::setting(format!(
            "--statefulset: {name:?} is no pod of {set}; give the pod's name with --node-id, or add --learner"
        )));
    }
    let (api, namespace) = needed(home, "--statefulset")?.clone();
    Ok(Some(OwnObjects {
        api,
        namespace,
        set,
    }))
}

fn tls(node: &NodeConfig) -> Result<Option<Arc<Tls>>, Error> {
    let Some(folder) = &node.peer_tls_dir else {
        let own = node.peer_listen.iter().chain(&node.peer_advertise);
        let mut all = own.chain(&node.join).chain(&node.mirror);
        let exposed = match all.find(|address| !address.ip().is_loopback()) {
            Some(address) => format!("{address} is not on loopback"),
            None if node.mirror_group && node.peer_listen.is_none() => {
                "the pods of --statefulset are not on loopback".into()
            }
            None => return Ok(None),
        };
        let why = "and whoever reaches a peer can rewrite every name";
        return Err(Error::setting(format!(
            "{exposed}, {why}; add --peer-tls-dir"
        )));
    };
    let own = match node.is_mirror() {
        true => Holder::Mirror,
        false => Holder::Member,
    };
    let tls = Tls::load(folder, own, node.statefulset.is_some()).map_err(Error::setting)?;
    if tls.current().is_ok_and(|keys| keys.holder != own) {
        tracing::warn!(
            "this mirror has a member's key, with which every name can be rewritten; \
             `bcsdns certificates --mirrors` makes one that can only follow"
        );
    }
    Ok(Some(Arc::new(tls)))
}

impl Peers {
    pub fn open(node: &NodeConfig, home: &Option<Home>) -> Result<Self, Error> {
        if let Some(why) = contradiction(node) {
            return Err(Error::setting(why));
        }
        let (own_objects, tls) = (own_objects(node, home)?, tls(node)?);
        let bind = |address| {
            let listener = bind_tcp(address, "--peer-listen")?;
            let advertised = node.peer_advertise.unwrap_or(listener.local_addr()?);
            Ok::<_, Error>((Arc::new(listener), advertised))
        };
        Ok(Self {
            listener: node.peer_listen.map(bind).transpose()?,
            // What clients, upstreams and watchers leave is shared with the log and the informers.
            followers: Followers::new((eighth_of_descriptors() / 4).min(MAX_FOLLOWERS)),
            own_objects,
            tls,
        })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.listener.as_ref().map(|(_, address)| *address)
    }

    /// It is `None` for a node that can only be a group of one.
    pub fn of_member(&self, node: &NodeConfig) -> Option<Peering> {
        let (listener, address) = self.listener.clone()?;
        Some(Peering {
            listener,
            address,
            tls: self.tls.clone(),
            followers: Arc::clone(&self.followers),
            join: node.join.clone(),
            is_steered: node.statefulset.is_some(),
            learner: node.learner,
            learner_timeout: node.learner_timeout(),
        })
    }

    pub fn of_mirror(self, node: &NodeConfig, sources: Vec<SourceId>) -> MirrorOptions {
        let (listener, address) = self.listener.unzip();
        let pods = self.own_objects.map(|objects| Pods {
            objects,
            port: address.map_or(USUAL_PEER_PORT, |own| own.port()),
            directory: node.data_dir.clone(),
            trusts_siblings: node.mirror_siblings,
        });
        MirrorOptions {
            name: node.node_name(),
            parents: Parents {
                addresses: node.mirror.clone(),
                pods,
            },
            tls: self.tls,
            listener,
            address,
            sources,
        }
    }
}
