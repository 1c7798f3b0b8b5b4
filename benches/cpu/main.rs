//! CPU per UDP query, beside Knot DNS on the same names. Run it with `benches/run`.
//!
//! Each server has one worker on one core, and the load comes from another core. Rounds alternate
//! between the servers, so that a slow minute of the machine falls on both.

mod load;
mod servers;

use std::error::Error;
use std::net::Ipv4Addr;
use std::time::Duration;

use hickory_server::proto::op::{Message, Query, ResponseCode};
use hickory_server::proto::rr::{Name, RecordType};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use servers::Server;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ZONE: &str = "local.bcs.com";
const SERVICES: u32 = 10_000;
const ABSENT_NAMES: u32 = 200_000;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(4);
/// The run fails if a hit costs more than this many of Knot's.
const MAX_RATIO: f64 = 1.25;

struct Service {
    name: String,
    namespace: String,
    addresses: [Ipv4Addr; 3],
}

impl Service {
    fn new(number: u32) -> Self {
        Self {
            name: format!("service-{number}"),
            namespace: format!("team-{}", number % 100),
            addresses: [0, 1, 2].map(|n| Ipv4Addr::from(0x0a00_0000 + number * 4 + n)),
        }
    }

    fn domain(&self) -> String {
        format!("{}.{}.svc.{ZONE}.", self.name, self.namespace)
    }

    fn query(&self) -> Result<Vec<u8>> {
        let mut message = Message::query();
        message.add_query(Query::query(
            Name::from_ascii(self.domain())?,
            RecordType::A,
        ));
        Ok(message.to_vec()?)
    }
}

fn main() -> Result<()> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let (server_core, own_core) = cores.next().zip(cores.next()).ok_or("needs two cores")?;
    let mut own = CpuSet::new();
    own.set(own_core)?;
    sched_setaffinity(Pid::from_raw(0), &own)?;

    let services: Vec<_> = (0..SERVICES).map(Service::new).collect();
    let absent: Vec<_> = (SERVICES..SERVICES + ABSENT_NAMES)
        .map(Service::new)
        .collect();
    let servers = [
        Server::bcsdns(&services, server_core)?,
        Server::knot(&services, server_core)?,
    ];
    for server in &servers {
        server.verify(&services)?;
    }

    println!("| Load | Server | µs of CPU per query: median (range) | Queries a second |");
    println!("|---|---|---|---|");
    let hits = compare("hits", &servers, &services, ResponseCode::NoError)?;
    let denials = compare("denials", &servers, &absent, ResponseCode::NXDomain)?;
    println!("\nbcsdns over Knot: {hits:.2} for hits, {denials:.2} for denials");
    match hits <= MAX_RATIO {
        true => Ok(()),
        false => Err(format!("a hit costs more than {MAX_RATIO} of Knot's").into()),
    }
}

/// Prints a row for each server, and returns the first's median cost over the second's.
fn compare(
    title: &str,
    servers: &[Server; 2],
    names: &[Service],
    expected: ResponseCode,
) -> Result<f64> {
    let mut queries = names
        .iter()
        .map(Service::query)
        .collect::<Result<Vec<_>>>()?;
    fastrand::Rng::with_seed(1).shuffle(&mut queries);
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (server, rounds) in servers.iter().zip(&mut rounds) {
            let before = server.cpu_time()?;
            let replies = load::run(server.address, &queries, expected, ROUND)? as f64;
            let micros = (server.cpu_time()? - before).as_secs_f64() * 1e6;
            rounds.push((micros / replies, replies / ROUND.as_secs_f64()));
        }
    }
    let mut medians = Vec::new();
    for (server, rounds) in servers.iter().zip(&mut rounds) {
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((median, rate), low, high) = (rounds[ROUNDS / 2], rounds[0].0, rounds[ROUNDS - 1].0);
        let name = &server.name;
        println!("| {title} | {name} | {median:.2} ({low:.2} to {high:.2}) | {rate:.0} |");
        medians.push(median);
    }
    Ok(medians[0] / medians[1])
}
