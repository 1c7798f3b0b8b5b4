//! CoreDNS's command line, which has no command and one dash before a flag.

use std::ffi::OsString;

/// Each with the words that stand for it.
const FLAGS: [(&str, &[&str]); 5] = [
    ("conf", &["--conf"]),
    ("dns.port", &["--default-port"]),
    ("p", &["--default-port"]),
    ("quiet", &["--log-level", "warn"]),
    ("version", &["--version"]),
];

const OTHERS: [&str; 5] = ["pidfile", "plugins", "log_dir", "logtostderr", "cpu"];

fn ours(word: &OsString) -> Option<Vec<OsString>> {
    let flag = word.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    let (name, value) = flag
        .split_once('=')
        .map_or((flag, None), |(name, value)| (name, Some(value)));
    let Some((_, words)) = FLAGS.iter().find(|(known, _)| *known == name) else {
        // With two dashes, the error names the whole word and not its first letter.
        return OTHERS
            .contains(&name)
            .then(|| vec![format!("--{name}").into()]);
    };
    match (name, value) {
        ("quiet", Some("false")) => return Some(Vec::new()),
        ("quiet", Some(_)) => return ours(&"-quiet".into()),
        _ => {}
    }
    Some(words.iter().copied().chain(value).map(Into::into).collect())
}

/// Makes `-conf FILE` into `serve --conf FILE`, where our own flags may stand beside it.
pub fn translate(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let words: Vec<_> = words.collect();
    let Some((program, given)) = words.split_first() else {
        return words;
    };
    let rest: Vec<_> = given
        .iter()
        .flat_map(|word| ours(word).unwrap_or_else(|| vec![word.clone()]))
        .collect();
    let lacks_command = rest
        .first()
        .is_some_and(|first| first.as_encoded_bytes().starts_with(b"-"));
    let has_corefile = rest
        .iter()
        .any(|word| word == "--conf" || word == "--default-port");
    let serve = (lacks_command && has_corefile).then(|| "serve".into());
    std::iter::once(program.clone())
        .chain(serve)
        .chain(rest)
        .collect()
}
