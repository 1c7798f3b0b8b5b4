//! The Helm chart: what it renders, what it refuses, and its releases on a real API server.

mod agreement;
mod isolation;
mod releases;
mod running;
mod take_over;
mod values;

use std::process::Command;

use serde_json::Value;

use super::container::items;
use crate::support::kube::Cluster;
use crate::support::process::command;
use crate::support::repository;

/// What the program prints, or its complaint.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.current_dir(repository("")).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn helm_with(kubeconfig: &str, words: &str) -> Result<String, String> {
    let home = tempfile::tempdir().unwrap();
    let mut helm = command("helm");
    helm.env("HOME", home.path()).env("KUBECONFIG", kubeconfig);
    outcome(helm.args(words.split_whitespace()))
}

fn helm(cluster: &Cluster, words: &str) -> Result<String, String> {
    helm_with(&cluster.admin_kubeconfig(), words)
}

/// `helm template` of the release `bcsdns`, which sees no cluster.
fn template(options: &str) -> Result<String, String> {
    helm_with(
        "/dev/null",
        &format!("template bcsdns deploy/chart {options}"),
    )
}

pub fn kustomize(folder: &str) -> String {
    outcome(command("kubectl").args(["kustomize", folder])).unwrap()
}

pub fn objects(manifest: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(manifest).unwrap()
}

#[track_caller]
fn only(objects: &[Value], kind: &str) -> Value {
    match Vec::from_iter(objects.iter().filter(|each| each["kind"] == kind))[..] {
        [one] => one.clone(),
        ref others => panic!("{} of the kind {kind}", others.len()),
    }
}

fn get(cluster: &Cluster, words: &str) -> Value {
    cluster
        .run(&format!("get -o json {words}"))
        .parse()
        .unwrap()
}

/// The item of a list that has this name, or null.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list)
        .find(|each| each["name"] == name)
        .unwrap_or(&Value::Null)
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, words: &str) {
    let complaint = outcome.expect_err(words);
    assert!(complaint.contains(words), "{words:?} in {complaint}");
}

/// Whether the account `namespace:name` may do that.
fn may(cluster: &Cluster, account: &str, request: &str) -> bool {
    let words = format!("auth can-i --as=system:serviceaccount:{account} {request}");
    let words = Vec::from_iter(words.split(' '));
    cluster.try_kubectl(&words, "").is_ok()
}
