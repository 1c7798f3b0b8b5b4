//! The tables of answers that the manifests in `tests/cases` must give.

use super::dns::outcome;

pub const MANIFEST: &str = include_str!("../../cases/bcs.yaml");
pub const FLAGS: [&str; 2] = ["--cluster-id", "10002"];
pub const BCS: &str = include_str!("../../cases/bcs.expect");

pub const KUBERNETES_MANIFEST: &str = include_str!("../../cases/kubernetes.yaml");
pub const KUBERNETES: &str = include_str!("../../cases/kubernetes.expect");

/// The rows for which `ask`, given a name and a type, has another outcome.
pub fn mismatches(table: &str, ask: impl Fn(&str, &str) -> String) -> Vec<String> {
    let rows: Vec<_> = table.lines().filter(|r| !r.starts_with('#')).collect();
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
