//! The manual refers only to what exists, and leaves out no command, flag or page.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::help::Help;
use crate::support::process::bcsdns;
use crate::support::repository;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let below = |path: PathBuf| {
        if path.is_dir() {
            files(&path, extension)
        } else {
            vec![path]
        }
    };
    paths
        .flat_map(below)
        .filter(|path| path.extension().is_some_and(|each| each == extension))
        .collect()
}

#[test]
fn each_guarantee_names_tests_that_exist() {
    let sources = ["src", "tests"]
        .into_iter()
        .flat_map(|folder| files(&repository(folder), "rs"));
    let code = String::from_iter(sources.map(|path| fs::read_to_string(path).unwrap()));
    let page = fs::read_to_string(repository("docs/reliability.md")).unwrap();
    let names = Vec::from_iter(
        page.split("\n## ")
            .nth(1)
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2),
    );
    assert!(names.len() > 20);
    names
        .iter()
        .for_each(|name| assert!(code.contains(&format!("fn {name}")), "{name}"));
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    for page in files(&repository("docs"), "md")
        .into_iter()
        .chain([repository("README.md")])
    {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let anchor_of = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(['`', ':', '?', '\'', ','], "")
                    .replace(' ', "-")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "{page:?}: {link}"
            );
        }
    }
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    for page in files(&repository("docs"), "md") {
        let link = format!("](docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "{link}");
    }
}

#[test]
fn every_command_and_each_of_its_flags_is_on_its_page() {
    let all = Help::of_every_command(&bcsdns);
    assert!(all.len() > 20);
    for Help { command, flags, .. } in all {
        let page = match &*command {
            "serve" | "check" => "docs/running.md",
            _ => "docs/commands.md",
        };
        let [text, commands] =
            [page, "docs/commands.md"].map(|it| fs::read_to_string(repository(it)).unwrap());
        assert!(commands.contains(&format!("bcsdns {command}")), "{command}");
        let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '-'));
        for flag in flags
            .iter()
            .filter(|it| it.starts_with("--") && *it != "--help")
        {
            assert!(words.contains(&&**flag), "{page} lacks {command} {flag}");
        }
    }
}
