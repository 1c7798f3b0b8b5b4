//! The command line, and all that belongs to a process rather than a server: logs and signals.

mod admin;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::app::{App, StartError};
use crate::config::Config;
use crate::source::{self, Folder};

/// Threads for everything but queries.
const CONTROL_THREADS: usize = 2;
/// How long work that is still on a thread, such as a snapshot, may delay the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A cluster DNS server that keeps answering while the control plane is down
#[derive(Parser)]
#[command(name = "bcsdns", version)]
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
        config: Box<Config>,
    },
    /// Read a zones folder and list what is wrong with it
    Check {
        /// The folder
        #[arg(long, env = "BCSDNS_ZONES", value_name = "DIR")]
        zones: PathBuf,
    },
    /// Show a running server's group and sources
    Status(admin::Target),
    /// List or change the members of a running group
    Member {
        #[command(subcommand)]
        command: admin::MemberCommand,
        #[command(flatten)]
        target: admin::Target,
    },
    /// Save the records to a file, or start a new group from one
    Snapshot {
        #[command(subcommand)]
        command: admin::SnapshotCommand,
        #[command(flatten)]
        target: admin::Target,
    },
    /// Print the BcsService and BcsEndpoint definitions, for `kubectl apply -f -`
    Crds,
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
            config,
            log_level,
            log_format,
        } => {
            start_logging(log_level, log_format);
            serve(&config)
        }
        Command::Check { zones } => check(&zones),
        Command::Status(target) => target.status(),
        Command::Member { command, target } => target.member(&command),
        Command::Snapshot { command, target } => target.snapshot(&command),
        Command::Crds => print_crds(),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // If standard error is closed, the exit code is all there is to say.
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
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
    let matches = without_empty_variables(Cli::command()).get_matches();
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn print_crds() -> Result<(), StartError> {
    Ok(io::stdout().write_all(source::crds()?.as_bytes())?)
}

fn check(zones: &Path) -> Result<(), StartError> {
    let (usable, problems) = Folder::open(zones, Default::default())?.check()?;
    let mut out = io::stdout().lock();
    for problem in &problems {
        writeln!(
            out,
            "{}",
            problem.cause.replace(char::is_control, "\u{fffd}")
        )?;
    }
    match problems.len() {
        0 => Ok(writeln!(out, "no problems; usable objects: {usable}")?),
        count => Err(format!("problems: {count}; usable objects: {usable}").into()),
    }
}

fn start_logging(level: tracing::Level, format: LogFormat) {
    // Libraries warn of each bad packet and each failed request, which any client could turn into
    // a flood. What matters of that is reported once, by this crate.
    let libraries = match level {
        tracing::Level::TRACE => LevelFilter::DEBUG,
        _ => LevelFilter::OFF,
    };
    let filter = Targets::new().with_default(libraries);
    let registry = tracing_subscriber::registry().with(filter.with_target("bcsdns", level));
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let layer = layer.with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
        LogFormat::Text => (registry.with(layer.with_ansi(io::stderr().is_terminal()))).init(),
    }
}

fn serve(config: &Config) -> Result<(), StartError> {
    crate::tuning::limit_heaps(config.workers());
    // The soft limit is often 1,024 for the sake of select(2). Without a raise we only take fewer
    // connections.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    let registry = prometheus::Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(CONTROL_THREADS)
        .thread_name("control")
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // Operators send this to make name servers reload. Here it is needless, but not fatal.
        let _hangup = signal(SignalKind::hangup())?;
        let mut stop =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

        let app = App::start(config, registry).await?;
        stop().await;
        app.drain();
        tracing::info!(lameduck = ?config.lameduck, "shutting down");
        // A second signal ends the wait.
        let _ = tokio::time::timeout(config.lameduck, stop()).await;
        app.shutdown().await;
        Ok(())
    });
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}
