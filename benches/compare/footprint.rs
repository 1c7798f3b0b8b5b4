//! Peak memory, and the time from a restart to the first answer.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::Value;

use crate::cpu::{Comparison, ROUND};
use crate::figures::target;
use crate::load;
use crate::machine::{CORES, cpu_share};
use crate::real_api::RealApi;
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::support::wait_for;
use crate::world::{self, SERVICES, Service};

/// Rewrites a slice of no Service until bcsdns has taken a snapshot of everything.
fn force_snapshot(server: &Server, mut write: impl FnMut(bool, Value)) {
    let applied = server.status("applied");
    for round in 0.. {
        let addresses = Vec::from_iter((0..1000).map(|n| Ipv4Addr::from(0x0b00_0000 + round + n)));
        let before = server.status("applied");
        write(round == 0, Service(999_999).slice(0, &addresses));
        wait_for(true, || server.status("applied") > before);
        if server.status("snapshotIndex") > applied {
            return;
        }
    }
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
    force_snapshot(&servers[0], |new, slice| {
        api.write(if new { "POST" } else { "PUT" }, &slice)
    });

    // A write that no watch has seen, so that each must list again.
    let (mut cluster, lists, late) = (
        api.cluster.lock().unwrap(),
        servers[0].lists(),
        Service(SERVICES),
    );
    cluster.start_elsewhere();
    for object in [
        late.service(),
        late.slice(0, &late.addresses()),
        late.endpoints(),
    ] {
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
    let mut figures = Vec::new();
    for (server, idle) in servers.iter_mut().zip(idle) {
        let (peak, restarts) = (server.process.memory("VmHWM"), server.restarts());
        println!(
            "| {} | {peak:.1} | {idle:.2} | {restarts:.0} |",
            server.name
        );
        figures.push((peak, restarts.median()));
    }
    println!();
    target("Peak memory", figures[0].0, 50.0);
    target("Restart", figures[0].1, 300.0);
}

pub fn ten_times_the_size() {
    let sizes = [10 * SERVICES, SERVICES];
    let apis = sizes.map(StandIn::with);
    let mut servers = apis.each_ref().map(|api| api.follower(""));
    for (server, size) in servers.iter_mut().zip(sizes) {
        server.name = format!("{size} services");
    }
    let cases = sizes.map(world::hits);
    Comparison::heading();
    let hits = Comparison::run("Hits", &servers.each_ref(), |index, at| {
        load::udp(at, &cases[index], ROUND)
    });

    println!("\n| Services | Peak memory, MB | Restart, ms |\n|---|---|---|");
    let mut figures = Vec::new();
    for (server, api) in servers.iter_mut().zip(&apis) {
        force_snapshot(server, |_, slice| api.write(slice));
        let lists = server.lists();
        api.expire_watches();
        wait_for(lists + 2, || server.lists());
        let (peak, restarts) = (server.process.memory("VmHWM"), server.restarts());
        println!("| {} | {peak:.1} | {restarts:.0} |", server.name);
        figures.push((peak, restarts.median()));
        // Its list would disturb the other's restarts.
        wait_for(2, || server.lists());
    }
    println!();
    target("CPU per hit over that at a tenth", hits.over(1), 1.3);
    target(
        "Memory over that at a tenth",
        figures[0].0 / figures[1].0,
        10.0,
    );
    target(
        "Restart over that at a tenth",
        figures[0].1 / figures[1].1,
        10.0,
    );
}
