//! The agent: a thread that loads the program, feeds it, and renews its lease.

mod clients;
mod control;
mod fetcher;
mod filler;
mod interfaces;
mod layout;
mod memory;
mod netlink;
mod program;
mod replies;
mod slots;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::FutureExt;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub use control::Control;

use super::Shared;
use crate::query::Pipeline;
use filler::{COUNTING, CacheFiller};
use interfaces::Interfaces;
use program::{Maps, Program, Refusal};

/// How long the program goes on answering after the server last showed that it works.
const LEASE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_millis(500);
/// Questions gather for this long, so that each does not wake the thread.
const PAUSE: Duration = Duration::from_millis(2);

/// What records are built from, until a reload or a flush outdates them all.
struct Epoch {
    number: u64,
    seed: u64,
    pipeline: Arc<Pipeline>,
    runtime: Handle,
}

impl Shared {
    /// It is `None` once the responder has stopped.
    fn epoch(&self, control: &Control) -> Option<Epoch> {
        // In this order, as a reload replaces the pipeline before it ends the epoch.
        let (number, serving) = (control.epoch(), self.serving.load_full()?);
        Some(Epoch {
            number,
            seed: control.seed(),
            pipeline: Arc::clone(&serving.pipeline),
            runtime: serving.runtime.clone(),
        })
    }
}

/// Renews the lease only while the threads that apply changes and those that fetch names both run.
struct Pulse {
    /// It is `None` in a program without a runtime of its own.
    changes: Option<Handle>,
    sent: Instant,
    echo: Option<JoinHandle<bool>>,
}

impl Pulse {
    fn beat(&mut self, queries: &Handle, control: &Control) {
        if let Some(echo) = self.echo.take_if(|echo| echo.is_finished())
            && echo.now_or_never().is_some_and(|it| it.unwrap_or(false))
        {
            control.lease_until(self.sent + LEASE);
        }
        if self.echo.is_none() && (self.sent.elapsed() >= RENEWAL || !control.has_lease()) {
            let (changes, answered) = (self.changes.as_ref(), queries.spawn(async {}));
            self.sent = Instant::now();
            self.echo = Some(
                changes
                    .unwrap_or(queries)
                    .spawn(answered.map(|it| it.is_ok())),
            );
        }
    }
}

/// Starts the agent's threads, which end when the responder stops.
pub(super) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    let (shared, changes) = (Arc::clone(shared), Handle::try_current().ok());
    let work = move || {
        if let Err(refusal) = run(&shared, changes) {
            shared.note(Some(refusal.to_string()));
        }
    };
    (thread::Builder::new()
        .name("kernel-agent".into())
        .spawn(work))
    .map(drop)
}

fn run(shared: &Arc<Shared>, changes: Option<Handle>) -> Result<(), Refusal> {
    let (program, maps) = Program::load(&shared.settings.addresses)?;
    let Maps {
        control,
        stamps,
        feeds,
    } = maps;
    let control = shared.control.get_or_init(|| control);
    let Some(first) = shared.epoch(control) else {
        return Ok(());
    };
    if !first.pipeline.store.copy_stamps_to(Box::new(stamps)) {
        return Err(Refusal::Other("the store has a responder already".into()));
    }
    drop(first);
    let follow = || {
        let (interfaces, shared) = (Interfaces::new(program)?, Arc::clone(shared));
        let locate = interfaces.locator()?;
        let work = move || {
            shared
                .control
                .get()
                .map(|it| interfaces.follow(&shared, it))
        };
        let thread = thread::Builder::new().name("kernel-links".into());
        thread.spawn(work).map(|_| locate)
    };
    let locate = follow().map_err(|error| Refusal::of(&error))?;
    let mut learner = CacheFiller::new(feeds, control.seed(), locate, shared.metrics.clone());
    let mut pulse = Pulse {
        sent: Instant::now(),
        echo: None,
        changes,
    };
    tracing::info!("the kernel responder is loaded");
    while let Some(epoch) = shared.epoch(control) {
        learner.round(&epoch, control);
        match shared.is_stale.load(Ordering::SeqCst) {
            true => control.lease_until(Instant::now()),
            false => pulse.beat(&epoch.runtime, control),
        }
        thread::sleep(PAUSE);
        if !learner.is_fetching() {
            let timeout = PollTimeout::try_from(COUNTING).unwrap_or(PollTimeout::ZERO);
            // An interrupted wait only makes the next round come sooner.
            let _ = poll(
                &mut [PollFd::new(learner.bell(), PollFlags::POLLIN)],
                timeout,
            );
        }
    }
    learner.count(Instant::now());
    Ok(())
}

#[cfg(test)]
pub mod tests;
