//! `deploy` at work, under a real API server and controller manager, in a network of the test's own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::container::{Handle, MACHINE, items, text};
use super::kubelet::{Kubelet, NODE, Pod};
use crate::support::kube::Cluster;
use crate::support::process::{Process, command};
use crate::support::server::Home;
use crate::support::upstream::Upstream;
use crate::support::{Raise, dns, domains, endpoint, eventually, isolated, repository, wait_for};

const CONTROLLERS: &str =
    "statefulset-controller,daemonset-controller,persistentvolumeclaim-protection-controller";
const PACE: Duration = Duration::from_millis(50);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Installation {
    pub cluster: Cluster,
    /// It has a copy of `deploy`.
    pub home: Home,
    kubelet: Mutex<Kubelet>,
    pods: Mutex<BTreeMap<String, Pod>>,
    /// Held from the choice of a ready pod until its reply has been judged. It is taken before `kubelet`.
    asking: Mutex<()>,
    /// The names that every ready pod must answer, and their outcomes.
    known: Mutex<Vec<(String, String)>>,
    answered: AtomicUsize,
    steps: AtomicUsize,
    failures: Mutex<Vec<String>>,
    started: Instant,
}

impl Installation {
    /// Runs `script` while pods are started, and every ready one is asked for what it must know.
    pub fn run(test: &str, script: impl FnOnce(&Self)) {
        if !isolated::is_inside(test) {
            return;
        }
        let home = Home::new();
        let network = format!(
            "ip link add pods address 2:0:0:0:0:1 type bridge && ip address add {MACHINE}/24 dev pods && ip link set pods up"
        );
        isolated::shell(
            &home,
            &format!("{network} && cp -r {:?} deploy", repository("deploy")),
        );
        let (cluster, _upstream) = (
            Cluster::bare_at(MACHINE.into()),
            Upstream::start_at((MACHINE, 53).into()),
        );
        let (_proxy, api) = cluster.plain_proxy();
        let _controllers = Process::spawn(command("kube-controller-manager").args([
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers",
            CONTROLLERS,
            "--kubeconfig",
            &cluster.admin_kubeconfig(),
            "--flex-volume-plugin-dir",
            home.path().to_str().unwrap(),
        ]));
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "labels": {"kubernetes.io/os": "linux"}}}).to_string());
        cluster.create_service("shop/api", "10.96.0.7");
        let known = [
            ("api.shop.svc.cluster.local", "10.96.0.7"),
            ("www.example.org", "198.51.100.1"),
        ];
        let own = Self {
            cluster,
            home,
            kubelet: Mutex::new(Kubelet::new(api)),
            pods: Mutex::default(),
            asking: Mutex::default(),
            known: Mutex::new(
                known
                    .map(|(name, address)| (name.into(), format!("NOERROR {address}")))
                    .into(),
            ),
            answered: AtomicUsize::new(0),
            steps: AtomicUsize::new(0),
            failures: Mutex::default(),
            started: Instant::now(),
        };
        // Pods die with the thread that started them, so it must outlast the last query.
        own.repeat_during(Self::sync, || {
            own.repeat_during(Self::ask_ready_pods, || script(&own));
        });
        own.note("the end");
        assert!(own.answered.load(SeqCst) > 100);
    }

    /// Repeats `work` on a thread of its own, which has ended when this returns.
    fn repeat_during(&self, work: fn(&Self), action: impl FnOnce()) {
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = Raise(&done);
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    work(self);
                    std::thread::sleep(PACE);
                }
            });
            action();
        });
    }

    fn sync(&self) {
        let mut kubelet = self.kubelet();
        kubelet.sync(&self.cluster);
        *self.pods.lock().unwrap() = kubelet.pods();
    }

    fn ask_ready_pods(&self) {
        let known = self.known.lock().unwrap().clone();
        for (pod, (name, expected)) in itertools::iproduct!(self.pods().keys(), &known) {
            let _asking = self.asking.lock().unwrap();
            let target = || {
                self.pods()
                    .get(pod)
                    .filter(|pod| pod.gets_queries())
                    .map(|pod| (pod.handle.dns(), pod.handle.pid.clone()))
            };
            let Some((server, pid)) = target() else {
                continue;
            };
            let outcome =
                dns::try_ask(server, name, QUERY_TIMEOUT).map(|reply| dns::describe(&reply));
            if outcome.as_ref() == Some(expected) {
                self.answered.fetch_add(1, SeqCst);
            } else if outcome.is_some()
                || self
                    .kubelet()
                    .pods()
                    .get(pod)
                    .is_some_and(|now| now.handle.pid == pid)
            {
                self.failures
                    .lock()
                    .unwrap()
                    .push(format!("{pod} gave {outcome:?} for {name}"));
            }
        }
    }

    /// Prints progress, and fails if any query has.
    #[track_caller]
    pub fn note(&self, step: &str) {
        println!(
            "{:.0?}: {step}; {} answers so far",
            self.started.elapsed(),
            self.answered.load(SeqCst)
        );
        assert_eq!(self.failures.lock().unwrap().clone(), Vec::<String>::new());
    }

    pub fn kubelet(&self) -> MutexGuard<'_, Kubelet> {
        self.kubelet.lock().unwrap()
    }

    /// For resuming pods. A new process has its predecessor's address, and must not be asked on
    /// the strength of that one's readiness.
    pub fn between_queries(&self, action: impl FnOnce(&mut Kubelet)) {
        let _asking = self.asking.lock().unwrap();
        let mut kubelet = self.kubelet();
        action(&mut kubelet);
        *self.pods.lock().unwrap() = kubelet.pods();
    }

    pub fn pods(&self) -> BTreeMap<String, Pod> {
        self.pods.lock().unwrap().clone()
    }

    pub fn pod(&self, name: &str) -> Handle {
        eventually(|| self.pods().remove(name).ok_or(name)).handle
    }

    /// In the namespace `bcsdns`.
    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.cluster.run(&format!("-n bcsdns {words}"))
    }

    pub fn install(&self, folder: &str) {
        self.cluster.install_crds();
        self.cluster.kubectl(
            &[
                "apply",
                "-k",
                self.home.path().join(folder).to_str().unwrap(),
            ],
            "",
        );
    }

    /// Installs this kustomization from a new folder beside `base`.
    pub fn install_own(&self, folder: &str, kustomization: &str) {
        let folder = format!("deploy/{folder}");
        std::fs::create_dir_all(self.home.path().join(&folder)).unwrap();
        self.home
            .write(&format!("{folder}/kustomization.yaml"), kustomization);
        self.install(&folder);
    }

    /// Waits for an Event of bcsdns whose type, reason and message begin so.
    #[track_caller]
    pub fn await_event(&self, start: &str) {
        eventually(|| {
            let events = self.kubectl("get events --field-selector reportingComponent=bcsdns -o custom-columns=T:type,R:reason,M:message");
            Some(Vec::from_iter(events.split_whitespace()).join(" "))
                .filter(|all| all.contains(start))
                .ok_or(events)
        });
    }

    /// Waits until the machine's own pod has this role, and follows the voters' leader.
    #[track_caller]
    pub fn await_node_pod(&self, role: &str) {
        eventually(|| {
            let pod = self
                .pods()
                .into_iter()
                .find(|(name, _)| name.starts_with("bcsdns-node"));
            let status = pod.ok_or(Value::Null)?.1.handle.status();
            let voters = self.pod("bcsdns-0").status();
            let is_in = status["role"] == role
                && status["ready"] == true
                && status["leader"].is_string()
                && ["leader", "term", "digest"]
                    .iter()
                    .all(|key| status[key] == voters[key]);
            is_in.then_some(()).ok_or(status)
        });
    }

    /// The process of each pod.
    pub fn processes(&self) -> BTreeMap<String, String> {
        let pods = self.pods().into_iter();
        pods.map(|(name, pod)| (name, pod.handle.pid)).collect()
    }

    pub fn scale(&self, replicas: usize) {
        self.kubectl(&format!("scale statefulset bcsdns --replicas={replicas}"));
    }

    pub fn await_rollout(&self) {
        self.kubectl("rollout status statefulset bcsdns --timeout=180s");
    }

    /// Waits until a pod shows this phase, for a reason that has these words. Returns its condition.
    #[track_caller]
    pub fn await_phase(&self, pod: &str, phase: &str, words: &str) -> Value {
        eventually(|| match self.pod(pod).status()["statefulSet"].take() {
            seen if seen["phase"] == phase && text(&seen["reason"]).contains(words) => Ok(seen),
            seen => Err(seen.to_string()),
        })
    }

    pub fn voters(status: &Value) -> BTreeSet<String> {
        items(&status["members"])
            .filter(|member| member["voter"] == true)
            .map(|member| text(&member["node"]).into())
            .collect()
    }

    /// Waits until this many pods run and are the voters, at their present addresses. Returns the leader.
    #[track_caller]
    pub fn settled(&self, replicas: usize) -> String {
        let wanted = BTreeSet::from_iter((0..replicas).map(|n| format!("bcsdns-{n}")));
        eventually(|| {
            let mut pods = self.pods();
            pods.retain(|name, _| name.starts_with("bcsdns-") && !name.starts_with("bcsdns-node"));
            let all = Vec::from_iter(pods.values().map(|pod| pod.handle.status()));
            let is_current = |member: &Value| match pods.get(text(&member["node"])) {
                Some(pod) => member["address"] == format!("{}:7400", pod.handle.address),
                None => member["node"] == format!("node-{NODE}"),
            };
            let agrees = |status: &Value| {
                status["statefulSet"]["phase"] == "Running"
                    && status["leader"] == all[0]["leader"]
                    && Self::voters(status) == wanted
                    && items(&status["members"]).all(is_current)
            };
            match pods.keys().eq(&wanted)
                && pods.values().all(Pod::gets_queries)
                && all.iter().all(agrees)
            {
                true => Ok(text(&all[0]["leader"]).to_owned()),
                false => Err(Vec::from_iter(all.iter().map(|each| {
                    json!([
                        each["node"],
                        each["members"],
                        each["joinError"],
                        each["statefulSet"]
                    ])
                    .to_string()
                }))),
            }
        })
    }

    /// From now on, every ready pod must give this name this address.
    #[track_caller]
    pub fn expect(&self, name: &str, address: &str) {
        self.expect_outcome(name, format!("NOERROR {address}"));
    }

    #[track_caller]
    pub fn expect_outcome(&self, name: &str, outcome: String) {
        for pod in self.pods().values() {
            wait_for(outcome.as_str(), || {
                dns::ask(pod.handle.dns(), dns::Transport::Udp, name, "A")
            });
        }
        self.known.lock().unwrap().push((name.into(), outcome));
    }

    pub fn forget_custom_domains(&self) {
        self.known
            .lock()
            .unwrap()
            .retain(|(name, _)| !name.ends_with("bcscustom.com"));
    }

    /// Ends a step: the group has settled, has lost nothing, and takes new records of each origin.
    #[track_caller]
    pub fn check(&self, step: &str, replicas: usize) -> String {
        let (leader, known) = (self.settled(replicas), self.known.lock().unwrap().clone());
        for (pod, (name, outcome)) in itertools::iproduct!(self.pods().values(), &known) {
            assert_eq!(
                dns::ask(pod.handle.dns(), dns::Transport::Tcp, name, "A"),
                *outcome,
                "{name} at {}",
                pod.handle.status()
            );
        }
        let number = self.steps.fetch_add(1, SeqCst) + 1;
        let (label, address) = (format!("step{number}"), format!("192.0.2.{number}"));
        if !self.pod(&leader).is_scratch() {
            self.pod(&leader).forward(|at| {
                domains::write(at, &label, &json!([{"alias": "a", "host": address}]));
                Some(())
            });
            self.expect(&format!("{label}.bcscustom.com"), &address);
        }
        self.cluster.apply(&endpoint(&label, &[&address]));
        self.expect(&format!("{label}.shop.svc.local.bcs.com"), &address);
        self.note(step);
        leader
    }
}
