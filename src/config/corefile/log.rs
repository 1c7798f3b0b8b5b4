//! `log` and `errors`.

use std::path::Path;
use std::sync::Arc;

use super::syntax::Line;
use super::{Draft, zones};
use crate::model::Zones;
use crate::serve::{Classes, Format, LogOutput, LogRule};

/// bcs-dns takes `log NAME FILE FORMAT`, and CoreDNS `log NAMES... FORMAT`.
fn output(text: &str, follows_root: bool) -> Option<LogOutput> {
    match text {
        "stdout" => Some(LogOutput::Stdout),
        "stderr" => Some(LogOutput::Stderr),
        _ if follows_root || text.contains('/') || text.ends_with(".log") => {
            Some(LogOutput::File(text.into()))
        }
        _ => None,
    }
}

pub fn log(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let (format, mut names) = match line.args.split_last() {
        Some((last, names)) if last.text.contains('{') => {
            if last.text.replace("{/kubernetes/client-", "").contains("{/") {
                draft.warn(
                    last,
                    "the only metadata is the client's pod, so other {/…} is written as it stands",
                );
            }
            (last.text.as_str(), names)
        }
        _ => ("{common}", &line.args[..]),
    };
    let mut destination = None;
    if let Some((last, rest @ ([] | [_]))) = names.split_last() {
        destination = output(&last.text, rest.iter().any(|name| name.text == "."));
        names = if destination.is_some() { rest } else { names };
    }
    let mut classes = Classes::default();
    for option in line.options()? {
        match option.key() {
            "class" => {
                for class in option.args("CLASS...")? {
                    match class.text.as_str() {
                        "all" => classes = Classes::ALL,
                        "success" => classes.success = true,
                        "denial" => classes.denial = true,
                        "error" => classes.error = true,
                        _ => {
                            return Err(
                                class.unknown("class", &["all", "success", "denial", "error"])
                            );
                        }
                    }
                }
            }
            "log_dir" => {
                let folder = &option.arg("DIRECTORY")?.text;
                let stream =
                    output(folder, false).filter(|each| !matches!(each, LogOutput::File(_)));
                destination = stream.or(Some(LogOutput::File(Path::new(folder).join("query.log"))));
            }
            _ => return Err(option.unknown_option(line, "class log_dir")),
        }
    }
    let prefix = if destination.is_none() { "[INFO] " } else { "" };
    draft.block.logs.push(LogRule {
        names: zones::zones(names, &Zones::all())?,
        classes: if classes == Classes::default() {
            Classes::ALL
        } else {
            classes
        },
        format: Arc::new(Format::template(&format!("{prefix}{format}"))),
        output: destination.unwrap_or(LogOutput::Stdout),
    });
    Ok(())
}

pub fn errors(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    if let Some(output) = line.args("[stdout]")?.first() {
        draft.warn(
            output,
            "errors go to standard error, with the rest of the log",
        );
    }
    for option in line.options()? {
        match option.key() {
            "consolidate" | "stacktrace" => draft.warn(
                &option.name,
                "it has no effect: errors are summed up each second",
            ),
            _ => return Err(option.unknown_option(line, "consolidate stacktrace")),
        }
    }
    draft.block.logs_errors = true;
    Ok(())
}
