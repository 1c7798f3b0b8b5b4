//! Rules that have one name answered with the records of another.

use crate::model::{Name, NameError, NameRef};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rewrite {
    pub rule: Rule,
    /// Later rules see the result. Otherwise the first rule that matches is the last.
    pub continues: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rule {
    Exact { from: Name, to: Name },
    Suffix { from: Suffix, to: Suffix },
}

/// The end of a name's text. As in CoreDNS, `b.test` also matches `ab.test`, and `.b.test` does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Suffix {
    /// The end of the label in front of `parent`. It may be empty.
    partial: Box<[u8]>,
    parent: Name,
}

impl std::str::FromStr for Suffix {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (partial, parent) = text.split_once('.').unwrap_or((text, ""));
        if !partial.is_empty() {
            partial.parse::<Name>()?;
        }
        Ok(Self {
            partial: partial.to_ascii_lowercase().into_bytes().into(),
            parent: match parent {
                "" => Name::root(),
                parent => parent.parse()?,
            },
        })
    }
}

impl Rule {
    /// Nothing if it does not match.
    fn apply(&self, name: NameRef<'_>) -> Option<Result<Name, NameError>> {
        match self {
            Self::Exact { from, to } => (name == from.as_ref()).then(|| Ok(to.clone())),
            Self::Suffix { from, to } => {
                let kept = name.depth_in(from.parent.as_ref())?.checked_sub(1)?;
                let stem = name.labels().nth(kept)?.strip_suffix(&*from.partial)?;
                let joint = [stem, &to.partial].concat();
                let front = name.labels().take(kept).chain([&joint[..]]);
                Some(Name::from_labels(front.chain(to.parent.as_ref().labels())))
            }
        }
    }
}

/// Nothing if no rule matches, and an error if the result is no name.
pub(super) fn apply(rules: &[Rewrite], name: NameRef<'_>) -> Result<Option<Name>, NameError> {
    let mut result: Option<Name> = None;
    for rewrite in rules {
        if let Some(next) = rewrite
            .rule
            .apply(result.as_ref().map_or(name, Name::as_ref))
        {
            result = Some(next?);
            if !rewrite.continues {
                break;
            }
        }
    }
    Ok(result)
}
