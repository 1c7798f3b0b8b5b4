//! Peak memory, and the time from a restart to the first answer.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;

use crate::cpu::{Comparison, ROUND};
use crate::figures::target;
use crate::load;
use crate::machine::{CORES, cpu_share};
use crate::real_api::RealApi;
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::support::server::Home;
use crate::support::wait_for;
use crate::world::{self, SERVICES, Service};

/// Long enough for freed memory to go back to the system.
const SETTLING: Duration = Duration::from_secs(6);
/// It is in no answer that is checked.
const FILLER: Service = Service(999_999);

/// Has `write` give a thousand addresses to [`FILLER`], each time others, until `is_done`.
fn write_until(server: &Server, write: &mut impl FnMut(&[Ipv4Addr]), is_done: impl Fn() -> bool) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    while !is_done() {
        let first = 0x0b00_0000 + NEXT.fetch_add(1, Relaxed);
        let before = server.status("applied");
        write(&Vec::from_iter((first..first + 1000).map(Ipv4Addr::from)));
        wait_for(true, || server.status("applied") > before);
    }
}

/// Returns once bcsdns has taken a snapshot of everything.
pub fn force_snapshot(server: &Server, write: &mut impl FnMut(&[Ipv4Addr])) {
    let applied = server.status("applied");
    write_until(server, write, || server.status("snapshotIndex") > applied);
}

/// Makes the log after the snapshot nearly as long as it gets, which is the worst case for a restart.
pub fn fill_log(server: &Server, write: &mut impl FnMut(&[Ipv4Addr])) {
    let limit = (server.status("snapshotBytes") / 8).max(1 << 20);
    let is_full = || (limit * 8 / 10..limit).contains(&server.status("logBytes"));
    write_until(server, write, is_full);
}

pub fn slice_writer(api: &StandIn) -> impl FnMut(&[Ipv4Addr]) {
    |addresses| api.write(FILLER.slice(0, addresses))
}

/// Restarts the API server, so it comes last.
pub fn beside_coredns(api: &RealApi) {
    let upstream = Server::upstream();
    let forward = upstream.address;
    let bcsdns = Server::bcsdns(&format!(
        "--kubeconfig {} --upstream {forward}",
        api.kubeconfig
    ));
    let coredns = Server::coredns(
        &[CORES.server],
        &api.admin_kubeconfig,
        &format!("cache 30\nforward . {forward}"),
    );
    let mut servers = [bcsdns, coredns].map(|server| server.verified(SERVICES));
    let cases = [world::hits(SERVICES), world::outside_names(1000)].concat();
    let ask_all = |servers: &[Server]| {
        for server in servers {
            server.cost(|address| load::udp(address, &cases, ROUND * 3));
        }
    };
    ask_all(&servers);
    let one_resync = || std::thread::sleep(Duration::from_secs(60));
    let mut idle = [0.0; 2];
    idle[0] = cpu_share(&servers[0].process, || {
        idle[1] = cpu_share(&servers[1].process, one_resync)
    });
    let mut method = "POST";
    force_snapshot(&servers[0], &mut |addresses| {
        api.write(
            std::mem::replace(&mut method, "PUT"),
            &FILLER.slice(0, addresses),
        );
    });

    // A write that no watch has seen, so that each must list again.
    let (mut cluster, lists, late) = (
        api.cluster.lock().unwrap(),
        servers[0].lists(),
        Service(SERVICES),
    );
    cluster.start_elsewhere();
    for object in [late.service(), late.slice(0, &late.addresses())] {
        cluster.apply(&object.to_string());
    }
    cluster.start();
    for server in &servers {
        load::await_address(
            server.address,
            &late.domain(),
            late.addresses()[0],
            Duration::from_millis(100),
        );
    }
    assert!(servers[0].lists() >= lists + 2);
    ask_all(&servers);

    println!(
        "| Server | Peak memory, MB | CPU without queries, % | Restart, ms |\n|---|---|---|---|"
    );
    let mut peaks = Vec::new();
    for (server, idle) in servers.iter_mut().zip(idle) {
        let (peak, [restarts, _]) = (server.process.memory("VmHWM"), server.restarts());
        println!(
            "| {} | {peak:.1} | {idle:.2} | {restarts:.0} |",
            server.name
        );
        peaks.push(peak);
    }
    println!();
    target("Peak memory", peaks[0], 35.0);
}

const SIZES: [u32; 2] = [10 * SERVICES, SERVICES];

/// Returns the CPU of a hit at the larger size over that at the smaller.
fn compare_hits(servers: &mut [Server; 2]) -> f64 {
    for (server, size) in servers.iter_mut().zip(SIZES) {
        server.name = format!("{size} services");
    }
    let cases = SIZES.map(world::hits);
    Comparison::heading();
    let hits = Comparison::run("Hits", &servers.each_ref(), |index, at| {
        load::udp(at, &cases[index], ROUND)
    });
    println!(
        "\n| Services | Peak memory, MB | At rest | Of that, the program's files | Restart to an answer, ms | Until all is loaded | Peak \
         through a restart, MB |\n|---|---|---|---|---|---|---|"
    );
    hits.over(1)
}

/// Prints a row, and returns the peak and the median restart. `await_sources` returns once a restarted
/// server has read them.
fn measure(
    server: &mut Server,
    write: &mut impl FnMut(&[Ipv4Addr]),
    await_sources: impl Fn(&Server),
) -> (f64, f64) {
    std::thread::sleep(SETTLING);
    let [peak, resting] = ["VmHWM", "VmRSS"].map(|key| server.process.memory(key));
    let program = server.process.memory("RssFile");
    fill_log(server, write);
    let [answers, loaded] = server.restarts();
    await_sources(server);
    let (name, again) = (&server.name, server.process.memory("VmHWM"));
    println!(
        "| {name} | {peak:.1} | {resting:.1} | {program:.1} | {answers:.0} | {loaded:.0} | {again:.1} |"
    );
    (peak, answers.median())
}

fn judge(figures: &[(f64, f64)], peaks: [f64; 2]) {
    println!();
    for ((size, (peak, _)), limit) in SIZES.iter().zip(figures).zip(peaks) {
        target(&format!("Peak memory at {size}"), *peak, limit);
    }
    let limit = (3.0 * figures[1].1).max(300.0);
    target(&format!("Restart at {}", SIZES[0]), figures[0].1, limit);
}

pub fn ten_times_the_size() {
    let apis = SIZES.map(StandIn::with);
    let mut servers = apis.each_ref().map(|api| api.follower(""));
    let (hits, mut figures) = (compare_hits(&mut servers), Vec::new());
    for (server, api) in servers.iter_mut().zip(&apis) {
        force_snapshot(server, &mut slice_writer(api));
        let lists = server.lists();
        api.expire_watches();
        wait_for(lists + 2, || server.lists());
        figures.push(measure(server, &mut slice_writer(api), |server| {
            wait_for(2, || server.lists())
        }));
    }
    judge(&figures, [100.0, 35.0]);
    target("CPU per hit over that at a tenth", hits, 1.2);
}

/// Writes the BCS services in four files, as a list and as separate documents, in JSON and in YAML.
fn write_manifests(folder: &Home, services: u32) {
    let files = ["list.json", "each.json", "list.yaml", "each.yaml"];
    for (first, file) in (0..).zip(files) {
        let own = (first..services).step_by(files.len()).map(Service);
        let mut objects = own.flat_map(|it| [it.bcs_service(), it.bcs_endpoint(&it.addresses())]);
        let text = match file {
            "list.json" => format!("{{\"items\": [{}]}}", objects.join(",\n")),
            "list.yaml" => format!("items:\n- {}\n", objects.join("\n- ")),
            "each.yaml" => objects.join("\n---\n"),
            _ => objects.join("\n"),
        };
        folder.write(file, text);
    }
}

pub fn from_files() {
    let folders = SIZES.map(|_| Home::new());
    let start = |at: usize| {
        write_manifests(&folders[at], SIZES[at]);
        Server::bcsdns(&format!("--zones {}", folders[at].path().display())).verified(SIZES[at])
    };
    let (mut servers, mut figures) = ([0, 1].map(start), Vec::new());
    compare_hits(&mut servers);
    let loads = |server: &Server| server.process.output().matches(" loaded ").count();
    for ((server, folder), size) in servers.iter_mut().zip(&folders).zip(SIZES) {
        let mut write = |addresses: &[Ipv4Addr]| {
            folder.write("filler.json", FILLER.bcs_endpoint(addresses).to_string());
        };
        force_snapshot(server, &mut write);
        // Every file is read again. The filler's change shows when that is done.
        write_manifests(folder, size);
        let last = Ipv4Addr::new(192, 0, 2, 9);
        write(&[last]);
        load::await_address(
            server.address,
            &FILLER.domain(),
            last,
            Duration::from_millis(100),
        );
        figures.push(measure(server, &mut write, |server| {
            wait_for(true, || loads(server) > 0)
        }));
    }
    judge(&figures, [75.0, 30.0]);
}
