//! A group whose members run different releases.
//!
//! An earlier release cannot serve a zone from [pages](crate::model::pages). So the leader writes
//! pages only once every member has said that it can, and before it admits one that cannot, it writes
//! the zones whole again. A member never goes back under its id, as an earlier release refuses its
//! data directory.

use std::time::{Duration, Instant};

use super::membership::ManageError;
use super::peer::Client;
use super::types::Member;
use super::{Core, lock};

/// For so long after an earlier release has asked to join, zones stay whole. It asks again far sooner.
const HOLD_TIME: Duration = Duration::from_secs(60);

impl Core {
    /// On the leader. It is `None` while some member has not answered.
    pub(super) fn takes_zone_pages(&self) -> Option<bool> {
        if lock(&self.earlier_release_asked_at).is_some_and(|at| at.elapsed() < HOLD_TIME) {
            return Some(false);
        }
        let members = self.metrics().membership_config;
        let others = members.nodes().filter(|(id, _)| **id != self.peers.node);
        let answers = Vec::from_iter(others.map(|(id, _)| self.peers.book.takes_zone_pages(*id)));
        match answers.contains(&Some(false)) {
            true => Some(false),
            false => (!answers.contains(&None)).then_some(true),
        }
    }

    /// Fails unless a node that asks to join can serve all that the group has.
    pub(super) async fn check_release_of(&self, member: &Member) -> Result<(), ManageError> {
        let has_pages = || self.state.applied().records.has_zone_pages();
        let Some(address) = member.address.filter(|_| has_pages()) else {
            return Ok(());
        };
        let cause = match Client::new(&self.peers).takes_zone_pages(address).await {
            Some(true) => return Ok(()),
            Some(false) => {
                *lock(&self.earlier_release_asked_at) = Some(Instant::now());
                "this node runs an earlier release, and can join once the leader has written its \
                 large zones again in the form that this release reads"
            }
            None => "the leader cannot reach this node",
        };
        Err(ManageError::Unavailable(cause.into()))
    }
}
