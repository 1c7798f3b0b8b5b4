//! What `--help` says of a program's commands.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

pub struct Help {
    /// Such as `member list`. It is empty for the program itself.
    pub command: String,
    /// The long and the short ones, with their dashes.
    pub flags: BTreeSet<String>,
    /// The environment variables that stand for flags.
    pub variables: BTreeSet<String>,
}

impl Help {
    pub fn of_every_command(program: &dyn Fn() -> Command) -> Vec<Self> {
        Self::below(program, "")
    }

    fn below(program: &dyn Fn() -> Command, command: &str) -> Vec<Self> {
        let output = program()
            .args(command.split_whitespace())
            .arg("--help")
            .output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        let find = |pattern: &str, text: &str| {
            let pattern = Regex::new(pattern).unwrap();
            let groups = |it: regex::Captures<'_>| {
                Vec::from_iter(it.iter().skip(1).flatten().map(|it| it.as_str().to_owned()))
            };
            BTreeSet::from_iter(pattern.captures_iter(text).flat_map(groups))
        };
        let mut all = vec![Self {
            command: command.into(),
            flags: find(r"(?m)^(?:  (-\w), |      )(--[\w-]+)", &text),
            variables: find(r"\[env:\s+(\w+)=", &text),
        }];
        let list = text.split_once("Commands:\n").unwrap_or_default().1;
        for name in find(r"(?m)^  (\w+)", list.split("\n\n").next().unwrap()) {
            if name != "help" {
                all.extend(Self::below(program, format!("{command} {name}").trim()));
            }
        }
        all
    }
}
