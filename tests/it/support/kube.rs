//! A real kube-apiserver and etcd, and kubectl.

use std::fs;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;
use super::process::{Process, bcsdns, command};

/// The shipped ServiceAccount, which the token `bcsdns` stands for.
const ACCOUNT: &str = "system:serviceaccount:bcsdns:bcsdns";

/// Of that account, and of the user `renewed`.
pub const TOKENS: [&str; 2] = ["first-c1f0e2d7a9b4", "second-83aa51c6e07d"];

/// A loopback address that no other test uses, so its ports stay free while a server is stopped.
pub fn own_address() -> IpAddr {
    const PER_PROCESS: u32 = 4096;
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    assert!(
        number < PER_PROCESS,
        "the tests have used up their addresses"
    );
    // The blocks keep clear of 127.0/16 and 127.255/16, where most fixed addresses are.
    let block = u32::from(Ipv4Addr::new(127, 1, 0, 0)) + std::process::id() % 4000 * PER_PROCESS;
    Ipv4Addr::from(block + number).into()
}

/// Sets or deletes a BcsEndpoint through [`Cluster::plain_proxy`], much faster than kubectl does.
/// Returns whether that is known to be done.
pub fn write_endpoint(proxy: SocketAddr, name: &str, address: Option<&str>) -> bool {
    let path = format!("/apis/bkbcs.tencent.com/v2/namespaces/shop/bcsendpoints/{name}");
    let reply = match address {
        Some(address) => {
            let path = format!("{path}?fieldManager=test&force=true");
            super::http(proxy, "PATCH", &path, &super::endpoint(name, &[address]))
        }
        None => super::http(proxy, "DELETE", &path, ""),
    };
    match reply {
        Ok((404, body)) => address.is_none() && body.contains(name),
        other => matches!(other, Ok((200 | 201, _))),
    }
}

pub struct Cluster {
    api_server: Option<Process>,
    etcd: Option<Process>,
    /// Signs the certificates of clients.
    authority: Issuer<'static, KeyPair>,
    address: IpAddr,
    directory: TempDir,
    /// For the shipped ServiceAccount.
    pub kubeconfig: String,
}

const ETCD_PORT: u16 = 23790;
const API_PORT: u16 = 26443;

impl Cluster {
    /// With the namespaces `shop` and `games`, but no CRDs and no rights for bcsdns.
    pub fn bare() -> Self {
        Self::bare_at(own_address())
    }

    pub fn bare_at(address: IpAddr) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let tokens = format!(
            "admin,admin,1,system:masters\nbcsdns,{ACCOUNT},2\n{},{ACCOUNT},2\n{},renewed,3\n",
            TOKENS[0], TOKENS[1]
        );
        fs::write(directory.path().join("tokens"), tokens).unwrap();
        let mut key = command("openssl");
        key.current_dir(&directory).args(["genrsa", "-out", "key"]);
        assert!(key.output().expect("openssl").status.success());

        let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = authority.self_signed(&key).unwrap().pem();
        fs::write(directory.path().join("clients.crt"), certificate).unwrap();

        let mut cluster = Self {
            api_server: None,
            etcd: None,
            authority: Issuer::new(authority, key),
            address,
            directory,
            kubeconfig: String::new(),
        };
        cluster.kubeconfig = cluster.kubeconfig_for("bcsdns", &cluster.url(API_PORT));
        cluster.start_etcd();
        cluster.start();
        for namespace in ["shop", "games"] {
            cluster.kubectl(&["create", "namespace", namespace], "");
        }
        cluster
    }

    /// Set up as the manual says.
    pub fn with_crds() -> Self {
        let cluster = Self::bare();
        cluster.grant("");
        cluster.install_crds();
        cluster
    }

    /// Applies the rights in a folder of `deploy`, and nothing else of it.
    pub fn grant(&self, overlay: &str) {
        let folder = super::repository("deploy").join(overlay);
        let all = self.kubectl(&["kustomize", folder.to_str().unwrap()], "");
        let is_wanted = |document: &&str| {
            document.starts_with("apiVersion: rbac.") || document.contains("\nkind: Namespace\n")
        };
        self.apply(&Vec::from_iter(all.split("\n---\n").filter(is_wanted)).join("\n---\n"));
    }

    fn url(&self, port: u16) -> String {
        format!("https://{}:{port}", self.address)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    /// Writes a kubeconfig and returns its path.
    pub fn kubeconfig_for(&self, user: &str, url: &str) -> String {
        let authority = match url.starts_with("https") {
            true => "certificate-authority: certs/apiserver.crt",
            false => "",
        };
        let namespace = if user == "admin" { "default" } else { "bcsdns" };
        let text = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: c\n\
             contexts: [{{name: c, context: {{cluster: c, user: u, namespace: {namespace}}}}}]\n\
             clusters: [{{name: c, cluster: {{server: '{url}', {authority}}}}}]\n\
             users: [{{name: u, user: {{token: {user}}}}}]\n"
        );
        let path = self.path(&format!("{user}-{}", url.rsplit(':').next().unwrap()));
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    /// The text of a kubeconfig that needs no other file.
    pub fn whole_kubeconfig(&self, token: &str) -> String {
        let authority = BASE64_STANDARD.encode(fs::read(self.path("certs/apiserver.crt")).unwrap());
        let text = fs::read_to_string(self.kubeconfig_for(token, &self.url(API_PORT))).unwrap();
        text.replace(
            "certificate-authority: certs/apiserver.crt",
            &format!("certificate-authority-data: {authority}"),
        )
    }

    /// A Secret in the namespace `bcsdns` that names a member cluster.
    pub fn member_secret(name: &str, id: &str, kubeconfig: &str) -> String {
        let metadata =
            json!({"name": name, "namespace": "bcsdns", "labels": {"bcsdns/cluster-id": id}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}}).to_string()
    }

    /// Writes the files that a pod has in `folder`, and returns the variables that it has.
    pub fn service_account(&self, folder: &std::path::Path) -> [(&'static str, String); 2] {
        fs::create_dir_all(folder).unwrap();
        fs::copy(self.path("certs/apiserver.crt"), folder.join("ca.crt")).unwrap();
        fs::write(folder.join("token"), "bcsdns").unwrap();
        fs::write(folder.join("namespace"), "kube-system").unwrap();
        [
            ("KUBERNETES_SERVICE_HOST", self.address.to_string()),
            ("KUBERNETES_SERVICE_PORT", API_PORT.to_string()),
        ]
    }

    /// With every right.
    pub fn admin_kubeconfig(&self) -> String {
        self.path("admin").to_str().unwrap().into()
    }

    pub fn start(&mut self) {
        self.start_on(API_PORT);
    }

    /// Where bcsdns does not look for it.
    pub fn start_elsewhere(&mut self) {
        self.start_on(API_PORT + 1);
    }

    fn start_on(&mut self, port: u16) {
        self.stop();
        let address = self.address;
        let flags = format!(
            "--etcd-servers=http://{address}:{ETCD_PORT} --bind-address={address} \
             --advertise-address={address} --secure-port={port} --endpoint-reconciler-type=none \
             --cert-dir=certs --client-ca-file=clients.crt --token-auth-file=tokens --authorization-mode=RBAC \
             --service-account-key-file=key --service-account-signing-key-file=key \
             --service-account-issuer=https://localhost --disable-admission-plugins=ServiceAccount \
             --service-cluster-ip-range=10.96.0.0/16,fd00:96::/108"
        );
        let mut server = command("kube-apiserver");
        server.current_dir(&self.directory).args(flags.split(' '));
        let mut server = Process::spawn(&mut server);
        let admin = self.kubeconfig_for("admin", &self.url(port));
        fs::rename(admin, self.path("admin")).unwrap();
        eventually(|| {
            assert_eq!(server.exited(), None, "kube-apiserver did not start");
            self.try_kubectl(&["get", "--raw", "/readyz"], "")
        });
        self.api_server = Some(server);
    }

    pub fn stop(&mut self) {
        self.api_server = None;
    }

    pub fn start_etcd(&mut self) {
        let url = |port: u16| format!("http://{}:{port}", self.address);
        let mut etcd = command("etcd");
        etcd.current_dir(&self.directory).args([
            format!("--listen-client-urls={}", url(ETCD_PORT)),
            format!("--advertise-client-urls={}", url(ETCD_PORT)),
            format!("--listen-peer-urls={}", url(ETCD_PORT + 1)),
            "--data-dir=etcd".into(),
            "--unsafe-no-fsync".into(),
        ]);
        self.etcd = Some(Process::spawn(&mut etcd));
    }

    /// The API server stays up. etcd is asked to stop, as without fsync a kill can lose writes.
    pub fn stop_etcd(&mut self) {
        if let Some(mut etcd) = self.etcd.take() {
            etcd.signal(Signal::SIGTERM);
            etcd.wait();
        }
    }

    /// Where etcd keeps its data.
    pub fn etcd_directory(&self) -> PathBuf {
        self.path("etcd")
    }

    /// How many bytes etcd has sent to the API server, by its own metrics.
    pub fn bytes_from_etcd(&self) -> f64 {
        let (_, metrics) =
            super::http((self.address, ETCD_PORT).into(), "GET", "/metrics", "").unwrap();
        let value = (metrics.lines())
            .find_map(|line| line.strip_prefix("etcd_network_client_grpc_sent_bytes_total "));
        value.unwrap().parse().unwrap()
    }

    /// A client's certificate and key. Only the group `system:masters` has any rights.
    pub fn certificate_for(&self, group: &str) -> [String; 2] {
        let (mut client, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        client.distinguished_name.push(DnType::CommonName, "client");
        (client.distinguished_name).push(DnType::OrganizationName, group);
        let certificate = client.signed_by(&key, &self.authority).unwrap();
        [certificate.pem(), key.serialize_pem()]
    }

    /// The certificate that the API server's own is checked against.
    pub fn server_authority(&self) -> String {
        fs::read_to_string(self.path("certs/apiserver.crt")).unwrap()
    }

    /// The text of a kubeconfig that names `ca.crt` beside it, and whose user has these fields.
    pub fn kubeconfig_with_files(&self, user: &str) -> String {
        let text = fs::read_to_string(&self.kubeconfig).unwrap();
        (text.replace("certs/apiserver.crt", "ca.crt")).replace("token: bcsdns", user)
    }

    fn kubectl_command(&self) -> Command {
        let mut kubectl = command("kubectl");
        kubectl.current_dir(&self.directory);
        kubectl.args(["--kubeconfig=admin", "--cache-dir=cache"]);
        kubectl
    }

    pub fn try_kubectl(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut kubectl = self.kubectl_command();
        kubectl.args(arguments).stdin(Stdio::piped());
        kubectl.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = kubectl.spawn().expect("kubectl");
        // If kubectl has already failed, its output says why.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        self.try_kubectl(arguments, input).unwrap()
    }

    /// kubectl with these words.
    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        self.kubectl(&Vec::from_iter(words.split(' ')), "")
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.kubectl(&["apply", "-f", "-"], manifest);
    }

    pub fn create_service(&self, key: &str, cluster_ip: &str) {
        let (namespace, name) = key.split_once('/').unwrap();
        self.run(&format!(
            "-n {namespace} create service clusterip {name} --tcp=80 --clusterip={cluster_ip}"
        ));
    }

    /// Creates `namespace/name` with these fields in its spec, as a kubelet would have it running.
    pub fn run_pod(&self, key: &str, address: &str, mut spec: Value) {
        let (namespace, name) = key.split_once('/').unwrap();
        if spec["containers"].is_null() {
            spec["containers"] = json!([{"name": "c", "image": "none"}]);
        }
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"app": name}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.kubectl(&["create", "-f", "-"], &pod.to_string());
        self.set_pod_status(
            key,
            &json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}),
        );
    }

    pub fn set_pod_status(&self, key: &str, status: &Value) {
        let ((namespace, name), patch) = (
            key.split_once('/').unwrap(),
            json!({ "status": status }).to_string(),
        );
        self.kubectl(
            &[
                "-n",
                namespace,
                "patch",
                "pod",
                name,
                "--subresource=status",
                "--type=merge",
                "-p",
                &patch,
            ],
            "",
        );
    }

    pub fn delete_pod(&self, key: &str) {
        let (namespace, name) = key.split_once('/').unwrap();
        self.kubectl(
            &[
                "-n",
                namespace,
                "delete",
                "pod",
                name,
                "--force",
                "--grace-period=0",
            ],
            "",
        );
    }

    pub fn delete_endpoint(&self, name: &str) {
        self.kubectl(&["-n", "shop", "delete", "bcsendpoint", name], "");
    }

    pub fn crds() -> String {
        String::from_utf8(bcsdns().arg("crds").output().unwrap().stdout).unwrap()
    }

    pub fn install_crds(&self) {
        self.apply_crds(&Self::crds());
    }

    pub fn apply_crds(&self, crds: &str) {
        self.apply(crds);
        eventually(|| self.try_kubectl(&["get", "bcsservices,bcsendpoints"], ""));
    }

    /// The API server over plain HTTP, so that a relay can tell watches from lists.
    pub fn plain_proxy(&self) -> (Process, SocketAddr) {
        let mut kubectl = self.kubectl_command();
        let proxy = Process::spawn(kubectl.args(["proxy", "--port=0"]));
        let address = eventually(|| {
            let output = proxy.output();
            let address = output.trim().rsplit(' ').next().unwrap_or_default();
            address.parse().map_err(|_| output.clone())
        });
        (proxy, address)
    }
}
