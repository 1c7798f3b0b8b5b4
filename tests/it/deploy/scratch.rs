//! A group without volumes comes back by itself, and no query to a ready pod fails meanwhile.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::container::{items, text};
use super::installation::Installation;
use crate::support::{domains, eventually, isolated, wait_for};

const SCRATCH: &str = "
namespace: bcsdns
resources: [../base]
configMapGenerator:
- {name: bcsdns-flags, behavior: merge, literals: [BCSDNS_SCRATCH=true]}
patches:
- target: {kind: StatefulSet}
  patch: |
    - {op: remove, path: /spec/volumeClaimTemplates}
    - {op: add, path: /spec/template/spec/volumes/-, value: {name: data, emptyDir: {}}}
";
/// As the manifests of earlier releases have it.
const WITH_A_LEARNER: &str = "
namespace: bcsdns
resources: [../scratch]
components: [../components/node-local]
patches:
- patch: |
    apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: bcsdns-node}
    spec:
      template:
        spec:
          containers:
          - name: bcsdns
            env:
            - {name: BCSDNS_LEARNER, value: 'true'}
            - {name: BCSDNS_MIRROR_GROUP, $patch: delete}
            - {name: BCSDNS_MIRROR_SIBLINGS, $patch: delete}
          volumes: [{name: peers, secret: {secretName: bcsdns-peers}}]
";
/// Its account may touch no object of the first release.
const SECOND_RELEASE: &str = "
namePrefix: second-
resources: [../scratch]
labels: [{pairs: {app.kubernetes.io/name: second}, includeSelectors: true}]
replicas: [{name: bcsdns, count: 1}]
configMapGenerator:
- {name: bcsdns-flags, behavior: merge, literals: [BCSDNS_STATEFULSET=second-bcsdns]}
patches:
- target: {kind: Role}
  patch: |
    - {op: replace, path: /rules/1/resourceNames, value: [second-bcsdns]}
";
/// What the API server sends to pods is lost. The kubelet and the controllers still reach it.
pub const API_OUTAGE: &str = "ipproto tcp sport 26443 to 10.244.0.0/24 blackhole";

fn install(it: &Installation) {
    it.cluster.run("create namespace bcsdns");
    it.install_own("scratch", SCRATCH);
    it.check("installed", 3);
    // There are no custom domains, so this is denied whatever becomes of the log.
    it.expect_outcome("none.bcscustom.com", "NXDOMAIN".into());
}

fn ledger(it: &Installation, key: &str) -> String {
    it.kubectl(&format!(
        "get configmap bcsdns-group -o jsonpath={{.data.{key}}}"
    ))
}

/// Ends a step in which `harm` loses the group.
#[track_caller]
fn comes_back(it: &Installation, step: &str, harm: impl FnOnce()) {
    let group = ledger(it, "group");
    harm();
    wait_for(true, || ledger(it, "group") != group);
    it.check(step, 3);
    it.await_node_pod("learner");
    wait_for("bcsdns-0 bcsdns-1 bcsdns-2", || ledger(it, "voters"));
}

fn await_voters(it: &Installation, voters: [&str; 2]) {
    for pod in voters {
        wait_for(true, || {
            let status = it.pod(pod).status();
            status["leader"].is_string() && Installation::voters(&status).iter().eq(voters)
        });
    }
}

#[test]
#[ignore = "needs a real API server and controller manager: run scripts/e2e"]
fn a_group_on_scratch_space_comes_back_as_one_after_any_loss() {
    let test = "deploy::scratch::a_group_on_scratch_space_comes_back_as_one_after_any_loss";
    Installation::run(test, |it| {
        install(it);
        it.install_own("learner", WITH_A_LEARNER);
        it.await_node_pod("learner");
        let body = domains::body("db", &json!([{"alias": "a", "host": "192.0.2.1"}]));
        let reply = it
            .pod("bcsdns-1")
            .forward(|at| domains::try_call(at, "POST", "", &body));
        assert!(text(&reply.unwrap()["message"]).contains("persistence.enabled=true"));

        comes_back(it, "every pod deleted at once", || {
            it.kubectl("delete pod bcsdns-0 bcsdns-1 bcsdns-2");
        });
        it.await_event("Normal Creating no pod had the group's data");

        comes_back(it, "a majority lost, beside a survivor", || {
            let mut kubelet = it.kubelet();
            kubelet.lose("bcsdns-0");
            kubelet.lose("bcsdns-2");
        });
        assert!(ledger(it, "founded").ends_with("by bcsdns-1"));

        comes_back(it, "all lost, and one pending", || {
            let mut kubelet = it.kubelet();
            kubelet.held.insert("bcsdns-0".into());
            ["bcsdns-0", "bcsdns-1", "bcsdns-2"]
                .into_iter()
                .for_each(|pod| kubelet.lose(pod));
            drop(kubelet);
            wait_for(3, || it.processes().len());
            await_voters(it, ["bcsdns-1", "bcsdns-2"]);
            it.kubelet().held.clear();
        });

        comes_back(
            it,
            "one powered off, one lost, and the first back with old data",
            || {
                let mut kubelet = it.kubelet();
                kubelet.halt("bcsdns-2");
                kubelet.lose("bcsdns-1");
                drop(kubelet);
                await_voters(it, ["bcsdns-0", "bcsdns-1"]);
                it.between_queries(|kubelet| kubelet.resume("bcsdns-2"));
            },
        );
        assert_eq!(it.kubelet().lapses, [""; 0]);
    });
}

#[test]
#[ignore = "needs a real API server and controller manager: run scripts/e2e"]
fn a_leader_that_is_left_with_one_follower_of_four_founds_the_group_again() {
    let test =
        "deploy::scratch::a_leader_that_is_left_with_one_follower_of_four_founds_the_group_again";
    Installation::run(test, |it| {
        install(it);
        it.scale(5);
        let leader = it.check("scaled", 5);
        wait_for(5, || ledger(it, "voters").split(' ').count());
        let (group, mut kubelet) = (ledger(it, "group"), it.kubelet());
        let others = (0..5)
            .map(|n| format!("bcsdns-{n}"))
            .filter(|pod| *pod != leader);
        others.take(3).for_each(|pod| kubelet.lose(&pod));
        drop(kubelet);
        wait_for(true, || ledger(it, "group") != group);
        it.check("a majority lost", 5);
    });
}

#[test]
#[ignore = "needs a real API server and controller manager: run scripts/e2e"]
fn a_group_on_scratch_space_outlasts_updates_restarts_and_a_second_release() {
    let test =
        "deploy::scratch::a_group_on_scratch_space_outlasts_updates_restarts_and_a_second_release";
    Installation::run(test, |it| {
        install(it);
        let group = ledger(it, "group");
        it.install_own("second", SECOND_RELEASE);
        it.await_phase(
            "second-bcsdns-0",
            "Running",
            "the voters are second-bcsdns-0",
        );
        let recorded = it.kubectl("get configmap second-bcsdns-group -o jsonpath={.data.voters}");
        assert_eq!(recorded, "second-bcsdns-0");

        // The new pod can answer, but reaches no peer. It must not take the group for lost either.
        let mut before = it.processes();
        it.kubectl("set env statefulset/bcsdns BCSDNS_PEER_LISTEN=[$(POD_IP)]:7401");
        wait_for(true, || {
            it.pod("bcsdns-2").readiness().contains("not yet a voter")
        });
        let mut renewals = BTreeSet::new();
        wait_for(true, || {
            renewals.insert(ledger(it, "written"));
            std::thread::sleep(std::time::Duration::from_millis(500));
            renewals.len() > 6
        });
        assert!(it.pods()["bcsdns-2"].first_status.is_null());
        before.insert("bcsdns-2".into(), it.pod("bcsdns-2").pid);
        assert_eq!(it.processes(), before);
        it.note("a bad update stopped");

        it.kubectl(
            "set env statefulset/bcsdns BCSDNS_PEER_LISTEN=[$(POD_IP)]:7400 BCSDNS_WORKERS=1",
        );
        it.await_rollout();
        it.check("a rolling update", 3);
        for (name, pod) in it
            .pods()
            .into_iter()
            .filter(|(name, _)| name.starts_with("bcsdns"))
        {
            let is_itself = |it: &&_| {
                **it == json!({"node": name, "voter": true, "address": format!("{}:7400", pod.handle.address)})
            };
            assert_ne!(pod.handle.pid, before[&name]);
            assert!(
                items(&pod.first_status["members"]).any(|it| is_itself(&it)),
                "{}",
                pod.first_status
            );
        }

        isolated::shell(&it.home, &format!("ip rule add {API_OUTAGE}"));
        it.between_queries(|kubelet| {
            for pod in ["bcsdns-0", "bcsdns-1"] {
                kubelet.halt(pod);
                kubelet.resume(pod);
            }
        });
        for pod in ["bcsdns-0", "bcsdns-1"] {
            eventually(|| {
                let status = it.kubelet().pods().remove(pod).unwrap().handle.status();
                (status["ready"] == true && status["leader"].is_string())
                    .then_some(())
                    .ok_or(status)
            });
        }
        isolated::shell(&it.home, &format!("ip rule delete {API_OUTAGE}"));
        it.check("two containers restarted without the API server", 3);

        let directory = it.kubelet().halt("bcsdns-1").join("data/raft");
        fs::write(directory.join("raft.redb"), "torn").unwrap();
        it.between_queries(|kubelet| kubelet.resume("bcsdns-1"));
        wait_for(Some("torn".to_owned()), || {
            fs::read_to_string(directory.join("damaged/raft.redb")).ok()
        });
        it.check("a power cut that damaged the log", 3);
        assert_eq!(ledger(it, "group"), group);
        assert_eq!(it.kubelet().lapses, [""; 0]);
    });
}
