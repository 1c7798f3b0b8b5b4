//! The command line, and all that belongs to a process rather than a server: logs and signals.

mod address;
mod admin;
mod cache;
mod certificates;
mod check;
mod client;
mod compare;
mod coredns;
mod domain;
mod explain;
mod get;
mod history;
mod input;
mod progress;
mod serve;
mod top;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::Flags;
use crate::source;

/// Its message says what is wrong and what to do.
type Failure = crate::BoxError;

/// A cluster DNS server that keeps answering while the control plane is down
#[derive(Parser)]
#[command(name = "bcsdns", version)]
#[command(after_help = "As for CoreDNS, `bcsdns -conf FILE` serves a Corefile.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer DNS queries
    Serve {
        /// The least severe messages to log: error, warn, info, debug or trace
        #[arg(long, env = "BCSDNS_LOG_LEVEL", value_name = "LEVEL")]
        #[arg(default_value = "info")]
        log_level: tracing::Level,
        /// The form of the log on standard error
        #[arg(long, env = "BCSDNS_LOG_FORMAT", value_name = "FORMAT")]
        #[arg(default_value = "text")]
        log_format: LogFormat,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// List what is wrong with a Corefile and a zones folder, without starting anything
    Check(check::Check),
    /// Show a running server's group and sources
    Status(client::Target),
    /// List or watch a running server's services or pods
    Get(get::Get),
    /// Show the answer for a name, and why it is so
    Explain(explain::Explain),
    /// Show how the answer for a name has changed, and by which objects
    History(history::History),
    /// Show the clients or the names with the most queries in the last minutes
    Top(top::Top),
    /// Show or flush the cached replies of upstreams
    Cache(cache::Cache),
    /// Ask two DNS servers for every name that a running server knows, and list those that differ
    Compare(compare::Compare),
    /// Add, list, delete or import custom domains
    Domain(domain::Domain),
    /// List or change the members of a running group
    Member {
        #[command(subcommand)]
        command: admin::MemberCommand,
        #[command(flatten)]
        target: client::Target,
    },
    /// Save the records to a file, or start a new group from one
    Snapshot {
        #[command(subcommand)]
        command: admin::SnapshotCommand,
        #[command(flatten)]
        target: client::Target,
    },
    /// Write new certificates for --peer-tls-dir, unless the folder has some
    Certificates {
        folder: std::path::PathBuf,
        /// Also write the certificates of the group's mirrors, to this folder
        #[arg(long, value_name = "DIR")]
        mirrors: Option<std::path::PathBuf>,
    },
    /// Print the BcsService and BcsEndpoint definitions, for `kubectl apply -f -`
    Crds,
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Runs the `bcsdns` program.
pub fn main() -> ExitCode {
    let result = match parse().command {
        Command::Serve {
            flags,
            log_level,
            log_format,
        } => {
            start_logging(log_level, log_format);
            serve::run(*flags)
        }
        Command::Check(check) => check.run(),
        Command::Status(target) => target.status(),
        Command::Member { command, target } => target.member(&command),
        Command::Snapshot { command, target } => target.snapshot(&command),
        Command::Get(get) => get.run(),
        Command::Explain(explain) => explain.run(),
        Command::History(history) => history.run(),
        Command::Top(top) => top.run(),
        Command::Cache(cache) => cache.run(),
        Command::Compare(compare) => return compare.run(),
        Command::Domain(domain) => domain.run(),
        Command::Certificates { folder, mirrors } => {
            certificates::write(&folder, mirrors.as_deref())
        }
        Command::Crds => print_crds(),
        Command::Completions { shell } => print_completions(shell),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if is_broken_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    say(format_args!("error: {error}"));
    ExitCode::FAILURE
}

/// A reader such as `head` has what it wanted.
fn is_broken_pipe(error: &Failure) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error. If that is closed, the exit code is all there is to say.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Such as "1 name" and "2 names".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An empty variable counts as unset, as templates often leave one so.
fn parse() -> Cli {
    fn without_empty_variables(command: clap::Command) -> clap::Command {
        let command =
            command.mut_args(
                |argument| match argument.get_env().and_then(std::env::var_os) {
                    Some(value) if value.is_empty() => argument.env(None),
                    _ => argument,
                },
            );
        command.mut_subcommands(without_empty_variables)
    }
    let matches = without_empty_variables(Cli::command())
        .get_matches_from(coredns::translate(std::env::args_os()));
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn print_crds() -> Result<(), Failure> {
    Ok(io::stdout().write_all(source::crds()?.as_bytes())?)
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "bcsdns", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn start_logging(level: tracing::Level, format: LogFormat) {
    // Libraries warn of each bad packet and each failed request, which any client could turn into
    // a flood. What matters of that is reported once, by this crate.
    let libraries = match level {
        tracing::Level::TRACE => LevelFilter::DEBUG,
        _ => LevelFilter::OFF,
    };
    // kube's client quotes replies that it cannot use, and those may be Secrets.
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("kube_runtime", LevelFilter::OFF);
    let registry = tracing_subscriber::registry().with(filter.with_target("bcsdns", level));
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let layer = layer.with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
        LogFormat::Text => (registry.with(layer.with_ansi(io::stderr().is_terminal()))).init(),
    }
}
