//! When the sources run, and where they write: to the log while this node [leads](super::leading),
//! and straight to the state while the log is [late](super::alone).

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::{Log, Node, alone, leading, mirroring};
use crate::model::SourceId;
use crate::replication::{OpenError, Recovery, Replica};
use crate::source::{Members, Source};

/// Keeps a failure that repeats from becoming a stream of lists.
pub(super) const PAUSE_BETWEEN_LISTS: Duration = Duration::from_millis(500);

/// In the order of [`Node::reports`], which has that of the member clusters after them.
pub type Sources = Arc<[Box<dyn Source>]>;

/// All that keeps a node's records current.
pub struct Feeders {
    pub sources: Sources,
    pub members: Members,
    /// The node was told to join a group.
    pub joins: bool,
    /// It is `None` while the data directory is in use.
    pub recovery: Option<Recovery>,
    /// Is marked as changed when the data directory comes back, or gets a new log.
    pub recovered: watch::Sender<()>,
}

impl Feeders {
    /// Runs until it is dropped. The large futures are boxed, as a debug build copies each into the
    /// stack frames of all that contain it.
    pub async fn run(mut self, node: Arc<Node>) {
        let feed = async {
            let replica = match &node.log {
                Log::Member(replica) => replica,
                Log::Mirror(mirror) => {
                    return Box::pin(mirroring::follow(&node, mirror, &self.sources)).await;
                }
            };
            loop {
                match Box::pin(self.feed_one_log(&node, replica.load_full())).await {
                    Ok(next) => replica.store(Arc::new(next)),
                    // The old log has stopped, so the sources are followed alone.
                    Err(error) => tracing::error!(error = error.to_string(), "there is no log"),
                }
                self.recovery.take_if(|_| node.log.has_directory());
                self.recovered.send_replace(());
            }
        };
        tokio::join!(
            node.settle(),
            node.feed_followers(),
            node.watch_freshness(),
            feed
        );
    }

    /// Feeds the node's replica until another takes its place, and returns that.
    async fn feed_one_log(
        &mut self,
        node: &Node,
        replica: Arc<Replica>,
    ) -> Result<Replica, OpenError> {
        let mended = async {
            match self.recovery.as_mut() {
                Some(way_back) => (way_back.mended(&replica).await, way_back),
                None => pending().await,
            }
        };
        let superseded = async {
            match &node.operator {
                Some(operator) => Box::pin(operator.run(&replica)).await,
                None => pending().await,
            }
        };
        let following = async {
            Box::pin(follow(
                node,
                &replica,
                &self.sources,
                &self.members,
                self.joins,
            ))
            .await;
            pending::<Infallible>().await
        };
        let reset = || node.reports.iter().for_each(|report| report.reset());
        tokio::select! {
            (directory, way_back) = mended => {
                reset();
                way_back.switch(&replica, directory).await
            }
            successor = superseded => {
                reset();
                replica.give_way(successor).await
            }
            never = following => match never {},
        }
    }
}

async fn follow(node: &Node, replica: &Replica, sources: &Sources, members: &Members, joins: bool) {
    // Files alone say nothing of what else the group serves, which must not be denied.
    let needs_log = joins && !sources.iter().any(|source| source.is_versioned());
    let each = sources.iter().zip(&node.reports);
    let each = each.filter(|(source, _)| source.can_be_followed_alone());
    let each = each.map(|(it, report)| alone::follow(node, replica, &**it, report, needs_log));
    let of_members = members.options.are_wanted();
    let of_members = of_members.then(|| alone::follow_members(replica, members));
    tokio::join!(
        leading::lead(node, replica, sources, members),
        join_all(each),
        join_all(of_members),
        alone::release_held(node, replica, sources),
    );
}

/// Whether this node has all of `wanted`, and could read them now.
pub async fn can_read(sources: Sources, wanted: Vec<SourceId>) -> bool {
    let probe = async |id: &SourceId| match sources.iter().find(|source| source.id() == *id) {
        Some(source) => source.probe().await,
        None => false,
    };
    let probes = join_all(wanted.iter().map(probe)).await;
    probes.into_iter().all(|readable| readable)
}
