//! The deliberate differences from CoreDNS, under the titles that the manual gives them.

use super::{Seen, World};

pub const SAME_RECORDS: &str = "the same records";
pub const SAME_DENIAL: &str = "the same denial";

pub struct Case<'a> {
    pub world: &'a World,
    pub name: &'a str,
    pub qtype: &'a str,
    pub ours: Seen,
    pub theirs: Seen,
}

type Rule = fn(&Case<'_>) -> bool;

pub const DIFFERENCES: [(&str, Rule); 0] = [];

impl Case<'_> {
    /// Nothing for a difference that no rule explains.
    pub fn verdict(&self) -> Option<&'static str> {
        if self.ours == self.theirs {
            return Some([SAME_RECORDS, SAME_DENIAL][usize::from(self.ours.answers.is_empty())]);
        }
        let mut rules = DIFFERENCES.into_iter();
        rules.find_map(|(title, applies)| applies(self).then_some(title))
    }
}
