//! The table of answers that `tests/cases/bcs.yaml` must give.

use super::dns::outcome;

pub const MANIFEST: &str = include_str!("../../cases/bcs.yaml");
pub const FLAGS: [&str; 2] = ["--cluster-id", "10002"];
const EXPECTED: &str = include_str!("../../cases/bcs.expect");

/// The rows for which `ask`, given a name and a type, has another outcome.
pub fn mismatches(ask: impl Fn(&str, &str) -> String) -> Vec<String> {
    let rows: Vec<_> = EXPECTED.lines().filter(|r| !r.starts_with('#')).collect();
    assert!(rows.len() > 20);
    let check = |row: &&str| {
        let words: Vec<_> = row.split_whitespace().collect();
        let data = words[3..].join(" ");
        let expected = outcome(words[2], data.split(" | ").map(Into::into).collect());
        let seen = ask(words[0], words[1]);
        (seen != expected).then(|| format!("{row}: got {seen}"))
    };
    rows.iter().filter_map(check).collect()
}
