//! What 5,000 mirrors cost their group and their parents, and how soon a change reaches the last.
//!
//! Ten are real processes, in two levels. The leaves are light clients of the real protocol, which
//! take a snapshot and read every frame, but keep no records. Nothing is pinned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncReadExt, BufReader};

use crate::figures::{Samples, target};
use crate::machine::cpu_time;
use crate::propagation::voters;
use crate::real_api::RealApi;
use crate::support::mirrors::follow;
use crate::support::server::Server;
use crate::support::wait_for;
use crate::world::namespace;

const MIRRORS: usize = 5000;
const TOPS: usize = 2;
const PARENTS: usize = 10;
const LEAVES: usize = MIRRORS - PARENTS;
const PACE: Duration = Duration::from_millis(100);
const WRITES: usize = 300;
const ROUNDS: usize = 4;
/// A write makes a Service whose name is this and its number in six digits.
const MARK: &str = "mark-";

/// When the leaves got each write.
struct Arrivals {
    began: Instant,
    has_snapshot: AtomicUsize,
    /// By write: how many leaves have it, and in µs when the last got it.
    writes: Vec<(AtomicUsize, AtomicU64)>,
}

impl Arrivals {
    fn micros(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}

async fn read_as_a_leaf(opened: std::io::BufReader<std::net::TcpStream>, all: Arc<Arrivals>) {
    let (early, stream) = (opened.buffer().to_vec(), opened.into_inner());
    stream.set_nonblocking(true).unwrap();
    let stream = early.chain(tokio::net::TcpStream::from_std(stream).unwrap());
    let (mut stream, mut is_level) = (BufReader::with_capacity(2048, stream), false);
    loop {
        let mut frame = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut frame).await.unwrap();
        if !is_level {
            is_level = frame[10..].starts_with(b"Level");
            all.has_snapshot.fetch_add(is_level.into(), Relaxed);
            continue;
        }
        let digits = |at: usize| str::from_utf8(&frame[at + MARK.len()..][..6]).unwrap();
        let numbers =
            memchr::memmem::find_iter(&frame, MARK).map(|at| digits(at).parse::<usize>().unwrap());
        for number in itertools::Itertools::unique(numbers) {
            let (count, last) = &all.writes[number];
            last.fetch_max(all.micros(), Relaxed);
            count.fetch_add(1, Relaxed);
        }
    }
}

/// The share of a core that each server used, in per cent, and when each write was sent.
fn write(api: &RealApi, round: usize, servers: &[&Server], all: &Arrivals) -> (Vec<f64>, Vec<u64>) {
    let used = || servers.iter().map(|it| cpu_time(&it.process));
    let (before, began) = (Vec::from_iter(used()), Instant::now());
    let sent = Vec::from_iter((0..WRITES).map(|number| {
        let due = began + PACE * number as u32;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let name = format!("{MARK}{:06}", round * WRITES + number);
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": namespace(0)},
            "spec": {"type": "ExternalName", "externalName": "example.org"},
        });
        let sent_at = all.micros();
        api.write("POST", &service);
        sent_at
    }));
    let elapsed = began.elapsed();
    assert!(elapsed < PACE * WRITES as u32 * 21 / 20, "the writes lag");
    let shares =
        (used().zip(before)).map(|(now, then)| 100.0 * (now - then).div_duration_f64(elapsed));
    (shares.collect(), sent)
}

pub fn tree(api: &RealApi) {
    let (group, name) = voters(api);
    let leader = &group.nodes[&name];
    let all = Arc::new(Arrivals {
        began: Instant::now(),
        has_snapshot: AtomicUsize::new(0),
        writes: (0..ROUNDS * WRITES).map(|_| Default::default()).collect(),
    });
    let before = write(api, 0, &[leader], &all).0[0];

    let (mut parents, flags) = (Vec::<Server>::new(), ["--workers", "1"]);
    for number in 0..PARENTS {
        let above = match number < TOPS {
            true => group.peers(),
            false => vec![&*parents[number % TOPS].peer],
        };
        parents.push(group.mirror(&format!("m{number}"), &above, &flags).ready());
    }
    let parent = &parents[PARENTS - 1];
    let alone = write(api, 1, &[parent], &all).0[0];
    let (memory_alone, began) = (parent.process.memory("VmRSS"), Instant::now());

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
    for number in 0..LEAVES {
        let opened = follow(&parents[number % PARENTS].peer).unwrap();
        runtime.spawn(read_as_a_leaf(opened, Arc::clone(&all)));
    }
    wait_for(LEAVES, || all.has_snapshot.load(Relaxed));
    let joining = began.elapsed().as_secs_f64();
    let (shares, sent) = write(api, 2, &[leader, parent], &all);
    let times = (all.writes[2 * WRITES..].iter().zip(sent)).map(|((count, last), sent)| {
        wait_for(LEAVES, || count.load(Relaxed));
        (last.load(Relaxed) - sent) as f64 / 1e3
    });
    let (times, each) = (Samples(times.collect()), (LEAVES / PARENTS) as f64);
    let memory = parent.process.memory("VmRSS") - memory_alone;
    drop((runtime, parents));
    let after = write(api, 3, &[leader], &all).0[0];
    assert_eq!(group.settled(3), name, "the leader changed");

    println!("| What | Result |\n|---|---|");
    let (with, p99) = (shares[0], times.quantile(0.99));
    println!(
        "| The leader's CPU before, with the mirrors, and after | {before:.2}%, {with:.2}%, {after:.2}% |"
    );
    println!("| Write to the last mirror, ms | {times:.0}, with a p99 of {p99:.0} |");
    println!("| A mirror's CPU and memory without followers | {alone:.2}%, {memory_alone:.0} MB |");
    let (cpu, kb) = ((shares[1] - alone) / each, memory * 1e3 / each);
    println!("| What each follower adds to its parent | {cpu:.4}% of a core, {kb:.0} kB |");
    println!("| Until all leaves have their snapshot | {joining:.0} s |\n");
    target(
        "The leader's CPU over that without mirrors",
        2.0 * with / (before + after),
        1.5,
    );
    target("The slowest change, ms", times.quantile(1.0), 1000.0);
}
