//! Fifty member clusters, which share one real API server.

use std::time::{Duration, Instant};

use crate::figures::Samples;
use crate::machine::cpu_share;
use crate::real_api::RealApi;
use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::wait_for;
use crate::world::Service;

const MEMBERS: usize = 50;
const SERVICES_EACH: u32 = 200;
const ROUNDS: usize = 3;

pub fn fifty() {
    let api = RealApi::with(SERVICES_EACH);
    let cluster = api.cluster.lock().unwrap();
    let kubeconfig = cluster.whole_kubeconfig("bcsdns");
    let secrets: String = (0..MEMBERS)
        .map(|n| Cluster::member_secret(&format!("m{n}"), &format!("m{n}"), &kubeconfig))
        .collect();
    cluster.apply(&secrets);
    let last = Service(SERVICES_EACH - 1);
    let flags = [
        "--kubeconfig",
        &api.admin_kubeconfig,
        "--watch-clusters",
        "--own-namespace",
        "bcsdns",
        "--workers",
        "1",
    ];

    let [mut sync, mut leader, mut follower, mut idle] = <[Samples; 4]>::default();
    for _ in 0..ROUNDS {
        let (mut group, started) = (Group::new(&flags), Instant::now());
        ["a", "b", "c"]
            .into_iter()
            .for_each(|name| _ = group.start(name, &[]));
        for (node, member) in itertools::iproduct!(group.nodes.values(), 0..MEMBERS) {
            let name = last
                .domain()
                .replace("cluster.local", &format!("m{member}.bcs.com"));
            wait_for(true, || {
                node.ask(&name).contains(&last.addresses()[0].to_string())
            });
        }
        sync.0.push(started.elapsed().as_secs_f64());
        let name = group.settled(3);
        let node = &group.nodes[&name];
        // Long enough for every kind's resync.
        idle.0.push(cpu_share(&node.process, || {
            std::thread::sleep(Duration::from_secs(75))
        }));
        assert_eq!(
            node.metric("bcsdns_cluster_state", &["\"normal\""]),
            (MEMBERS + 1) as f64
        );
        leader.0.push(node.process.memory("VmHWM"));
        follower
            .0
            .push(group.nodes[&group.others(&name)[0]].process.memory("VmHWM"));
    }
    println!("From the first start until three voters serve every member, s: {sync:.1}");
    println!("Peak memory, MB: leader {leader:.0}, follower {follower:.0}");
    println!("The leader's CPU without queries, %: {idle:.1}");
}
