//! Three scenarios of `scripts/cluster`, under real kubelets and kube-proxy.

use std::process::Command;
use std::sync::Mutex;

use crate::support::repository;

/// One at a time, as each needs both cores.
fn play(scenario: &str) {
    static MACHINE: Mutex<()> = Mutex::new(());
    let _alone = MACHINE.lock();
    let mut script = Command::new(repository("scripts/cluster"));
    script
        .arg(scenario)
        .env("BCSDNS_TEST_PROGRAM", env!("CARGO_BIN_EXE_bcsdns"));
    assert!(script.status().unwrap().success());
}

#[test]
#[ignore = "needs root, cgroup v1, containerd and runc: run scripts/e2e"]
fn a_stock_cluster_is_switched_over_and_back_and_loses_no_query() {
    play("switch");
}

#[test]
#[ignore = "needs root, cgroup v1, containerd and runc: run scripts/e2e"]
fn a_friends_pod_resolves_a_hidden_service_and_another_namespaces_cannot() {
    play("isolation");
}

#[test]
#[ignore = "needs root, cgroup v1, containerd and runc: run scripts/e2e"]
fn each_node_answers_from_its_kernel_and_its_credentials_change_no_name() {
    play("kernel");
}
