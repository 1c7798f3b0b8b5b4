//! The deliberate differences from CoreDNS, under the titles that the manual gives them.

use std::collections::BTreeSet;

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

/// Each says what both must have answered, so that it excuses nothing else.
pub const DIFFERENCES: [(&str, Rule); 9] = [
    ("TXT for an absent name", |case| {
        case.qtype == "TXT" && case.ours.is("NXDOMAIN") && case.theirs.is("NOERROR")
    }),
    ("A name that lacks only the type", |case| {
        let exists = case.name.starts_with("_tcp.")
            || (case.name.starts_with("dns-version.") && case.qtype != "TXT")
            || (case.name.ends_with(".arpa") && case.qtype != "PTR");
        exists && case.ours.is("NOERROR") && case.theirs.is("NXDOMAIN")
    }),
    ("Addresses at an SRV name, and SRV at a pod's", |case| {
        let misplaced = match case.qtype {
            "A" | "AAAA" => case.name.starts_with('_'),
            "SRV" => case.name.ends_with(".pod.cluster.local"),
            _ => false,
        };
        misplaced && case.ours.is("NOERROR") && !case.theirs.answers.is_empty()
    }),
    ("A port and protocol without underscores", |case| {
        case.name.starts_with("http.tcp.") && case.only_they_have_it()
    }),
    ("Wildcards under the cluster domain", |case| {
        let is_wildcard = |label| matches!(label, "*" | "any");
        case.name.split('.').any(is_wildcard) && case.only_they_have_it()
    }),
    ("SRV weights", |case| {
        let unweighted = |seen: &Seen| -> BTreeSet<String> {
            let without = |line: &String| {
                let words: Vec<_> = line.split(' ').collect();
                [&words[..3], &words[4..]].concat().join(" ")
            };
            seen.answers.iter().map(without).collect()
        };
        let only_srv = |seen: &Seen| seen.answers.iter().all(|line| line.contains(" SRV "));
        [&case.ours, &case.theirs]
            .iter()
            .all(|seen| seen.rcode == "NOERROR" && only_srv(seen))
            && unweighted(&case.ours) == unweighted(&case.theirs)
            && case.ours.additional == case.theirs.additional
    }),
    ("An ExternalName whose target lacks the type", |case| {
        let lacks = |line: &String| line.contains(" CNAME ") || case.qtype == "SRV";
        case.has_cname() && case.ours.answers.iter().all(lacks) && case.theirs.is("NOERROR")
    }),
    ("An ExternalName whose target is absent", |case| {
        case.has_cname()
            && case.ours.rcode == "NXDOMAIN"
            && case.ours.answers == case.theirs.answers
    }),
    ("Names below an ExternalName", |case| {
        let mut above = case
            .name
            .match_indices('.')
            .map(|(at, _)| &case.name[at + 1..]);
        above.any(|name| case.target_of(name).is_some()) && case.only_they_have_it()
    }),
];

impl Seen {
    /// With this code, and no records.
    fn is(&self, rcode: &str) -> bool {
        self.rcode == rcode && self.answers.is_empty()
    }
}

impl Case<'_> {
    fn only_they_have_it(&self) -> bool {
        self.ours.is("NXDOMAIN") && self.theirs.rcode == "NOERROR"
    }

    fn target_of(&self, service: &str) -> Option<&str> {
        self.world.services.get(service)?[0]["spec"]["externalName"].as_str()
    }

    /// Whether the name is an ExternalName, and we gave its CNAME record.
    fn has_cname(&self) -> bool {
        self.target_of(self.name).is_some_and(|target| {
            let record = format!("{}. CNAME {}.", self.name, target.trim_end_matches('.'));
            self.ours.answers.contains(&record)
        })
    }

    /// Nothing for a difference that no rule explains.
    pub fn verdict(&self) -> Option<&'static str> {
        if self.ours == self.theirs {
            return Some([SAME_RECORDS, SAME_DENIAL][usize::from(self.ours.answers.is_empty())]);
        }
        let mut rules = DIFFERENCES.into_iter();
        rules.find_map(|(title, applies)| applies(self).then_some(title))
    }
}
