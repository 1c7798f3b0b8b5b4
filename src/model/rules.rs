//! What a Namespace's annotations say about who sees its names, and which names its pods see.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Label, Name, NameRef};

/// A Namespace that has either annotation is stored as a [detail](super::Detail) with these. The
/// rules thus arrive in the same step as the Namespace, from whichever source has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceRules {
    /// The other namespaces whose pods see its names. It is `None` if every client does.
    pub visible_to: Option<BTreeSet<Label>>,
    /// The outside domains that its pods may look up. It is `None` if they may look up any.
    pub outside_names: Option<BTreeSet<Name>>,
}

impl NamespaceRules {
    pub const VISIBLE_TO: &str = "bcsdns/visible-to";
    pub const OUTSIDE_NAMES: &str = "bcsdns/outside-names";

    pub fn allow_outside(&self, name: NameRef<'_>) -> bool {
        (self.outside_names.as_ref())
            .is_none_or(|domains| name.ancestors().any(|each| domains.contains(each.wire())))
    }
}
