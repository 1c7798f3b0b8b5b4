use std::collections::BTreeMap;
use std::fs;
use std::ops::Bound;
use std::path::Path;

use openraft::StorageError;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::{TempDir, tempdir};

use super::log::Log;
use super::machine::Machine;
use super::types::Types;
use super::*;
use crate::model::{
    Change, Cluster, Command, DomainEntry, Host, Object, ObjectId, Platform, ServiceKeyRef, encode,
};
use crate::store::Store;
use crate::testing::{delete, endpoints, file, put, write};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let directory = tempdir().unwrap();
        let disk = Arc::new(Disk::open(directory.path(), Default::default()).unwrap());
        let state = State::new(Default::default());
        Ok((
            directory,
            Log::new(disk.clone()).unwrap(),
            Machine::new(disk, state),
        ))
    }
}

#[tokio::test]
async fn the_storage_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

async fn open(directory: &Path) -> Result<(Replica, Arc<Store>), OpenError> {
    let state = State::new(Default::default());
    let store = Arc::clone(state.store());
    Ok((
        Replica::open(Options::alone(directory, "a"), state).await?,
        store,
    ))
}

/// The files as they are now, which is what killing the process would leave.
fn files(directory: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| (entry.file_name(), fs::read(entry.path()).unwrap());
    entries.map(read).collect()
}

fn copy_of(directory: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for (name, bytes) in files(directory) {
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    copy
}

fn has(store: &Store, name: &str) -> bool {
    let key = ServiceKeyRef {
        cluster: &Cluster::Local,
        platform: Platform::Bcs,
        namespace: b"shop",
        name: name.as_bytes(),
    };
    store.snapshot().reader().service(key).is_some()
}

fn service(name: &str) -> Command {
    let object = endpoints(&format!("shop/{name}"), &["192.0.2.1"]);
    write("api", [put(name, object)])
}

#[tokio::test]
async fn what_was_applied_before_a_kill_is_served_before_any_election() {
    let directory = tempdir().unwrap();
    let (replica, _) = open(directory.path()).await.unwrap();
    let leader = replica.next_leadership().await.unwrap();
    for command in [
        service("old"),
        write("api", [delete("old")]),
        service("last"),
    ] {
        leader.commit(command).await.unwrap();
    }

    // A node that may not stand for election can apply only what it knows to be committed.
    let killed = copy_of(directory.path());
    let disk = Arc::new(Disk::open(killed.path(), Default::default()).unwrap());
    let state = State::new(Default::default());
    let store = Arc::clone(state.store());
    let (id, log) = (disk.node(), Log::new(disk.clone()).unwrap());
    let config = Arc::new(Config {
        enable_elect: false,
        ..config()
    });
    let raft = Raft::new(
        id,
        config,
        peer::Network(Peers::new(id, None, None, None), disk.clone()),
        log,
        Machine::new(disk, state),
    );
    let _raft = raft.await.unwrap();
    assert!(has(&store, "last") && !has(&store, "old"));
}

#[tokio::test]
async fn the_log_is_compacted_and_a_restart_builds_the_same_records() {
    let directory = tempdir().unwrap();
    let (replica, _) = open(directory.path()).await.unwrap();
    let leader = replica.next_leadership().await.unwrap();
    leader.commit(service("first")).await.unwrap();
    let purged = || replica.core.raft.metrics().borrow_watched().purged;
    let mut round = 0;
    while purged().is_none() {
        round += 1;
        assert!(round < 200, "twenty megabytes were logged without a purge");
        let address = format!("192.0.2.{round}");
        let object = |n| {
            put(
                &format!("o{n}"),
                endpoints(&format!("shop/s{n}"), &[&address]),
            )
        };
        leader
            .commit(write("api", (0..1500).map(object)))
            .await
            .unwrap();
    }
    leader.commit(service("last")).await.unwrap();
    let digest = replica.applied().records.digest();
    replica.shutdown().await;
    drop((leader, replica));

    // Work on a blocking thread may hold the lock a moment longer.
    let (replica, store) = loop {
        match open(directory.path()).await {
            Err(OpenError::Locked(_)) => tokio::task::yield_now().await,
            other => break other.unwrap(),
        }
    };
    assert_eq!(replica.applied().records.digest(), digest);
    assert!(has(&store, "first") && has(&store, "last"));
    // Files that are copied one by one while they are written do not belong together.
    replica.shutdown().await;
    let copy = copy_of(directory.path());
    let start = (Bound::Unbounded, Bound::Included(2));
    assert!(
        Disk::open(copy.path(), Default::default())
            .unwrap()
            .entries(start, usize::MAX)
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn installing_a_snapshot_changes_only_what_differs() {
    let directory = tempdir().unwrap();
    let disk = Arc::new(Disk::open(directory.path(), Default::default()).unwrap());
    let state = State::new(Default::default());
    let store = Arc::clone(state.store());
    let (sender, events) = std::sync::mpsc::channel();
    state.subscribe(move |event| sender.send(event.key().to_string()).unwrap());
    let mut machine = Machine::new(disk, state);
    for names in [["kept", "gone"], ["kept", "new"]] {
        let mut records = crate::model::Records::default();
        for name in names {
            records.apply(service(name));
        }
        let contents = snapshot::Contents::Memory(records);
        events.try_iter().count();
        let meta = types::SnapshotMeta::default();
        machine.install_snapshot(&meta, contents).await.unwrap();
    }
    assert!(events.try_iter().eq(["shop/gone", "shop/new"]));
    assert!(has(&store, "kept") && has(&store, "new") && !has(&store, "gone"));
}

#[tokio::test]
async fn a_write_from_an_earlier_term_is_refused() {
    let directory = tempdir().unwrap();
    let (replica, store) = open(directory.path()).await.unwrap();
    let old = replica.next_leadership().await.unwrap();
    assert!(futures_util::poll!(std::pin::pin!(old.lost())).is_pending());
    let rival = types::Vote::new_committed(99, 7.into());
    let heartbeat = openraft::raft::AppendEntriesRequest {
        vote: rival,
        prev_log_id: None,
        entries: Vec::new(),
        leader_commit: None,
    };
    let reply = replica.core.raft.append_entries(heartbeat).await;
    assert_eq!(reply.unwrap().unwrap(), None);
    old.lost().await;
    let new = replica.next_leadership().await.unwrap();
    assert!(old.commit(service("stale")).await.is_err());
    new.commit(service("fresh")).await.unwrap();
    assert!(has(&store, "fresh") && !has(&store, "stale"));
}

#[tokio::test]
async fn a_newer_or_damaged_directory_is_refused_and_left_untouched() {
    let directory = tempdir().unwrap();
    let (replica, _) = open(directory.path()).await.unwrap();
    let leader = replica.next_leadership().await.unwrap();
    leader.commit(service("needle")).await.unwrap();
    leader.commit(service("later")).await.unwrap();

    fn flip_needles(bytes: &mut [u8]) {
        for at in 0..bytes.len() - 6 {
            if bytes[at..].starts_with(b"needle") {
                bytes[at] ^= 1;
            }
        }
    }
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage, &str); 6] = [
        (
            "format",
            |bytes| *bytes = b"4\n".into(),
            "has format version 4",
        ),
        ("format", |bytes| bytes.clear(), "is damaged"),
        ("raft.redb", |bytes| flip_needles(bytes), "is damaged"),
        ("raft.redb", |bytes| bytes.truncate(5000), "is damaged"),
        ("raft.redb", |bytes| bytes.fill(0x5a), "is damaged"),
        ("raft.redb", |bytes| bytes.clear(), "is damaged"),
    ];
    for (index, (name, damage, expected)) in cases.into_iter().enumerate() {
        let copy = copy_of(directory.path());
        let mut bytes = fs::read(copy.path().join(name)).unwrap();
        damage(&mut bytes);
        fs::write(copy.path().join(name), bytes).unwrap();
        let before = files(copy.path());
        let error = open(copy.path()).await.err().map(|error| error.to_string());
        assert!(
            error.as_ref().is_some_and(|e| e.contains(expected)),
            "{index}: {error:?}"
        );
        assert!(files(copy.path()) == before, "case {index} changed a file");
    }
}

/// If this fails, stored data may no longer open: see the rules in `format`.
#[test]
fn the_bytes_of_format_one_do_not_change() {
    let manifest = "{kind: endpoint, metadata: {name: a}, eps: [{containerIP: 192.0.2.1, \
        targetRef: {name: p}, ports: [{name: h, containerPort: 80}]}]}\n---\n\
        {kind: service, metadata: {name: b, labels: {k: v}}, spec: {type: ClusterIP, clusterIP: ['::1', a.b]}}\n---\n\
        {kind: Namespace, metadata: {name: c}}\n---\n\
        {apiVersion: v1, kind: Service, metadata: {name: d}, spec: {type: ExternalName, \
        externalName: a.b}}\n---\n{kind: EndpointSlice, ports: [{port: 1}], endpoints: [{addresses: ['::3'], \
        targetRef: {name: p}}, {addresses: ['::4'], hostname: q, conditions: {ready: false}}], \
        metadata: {name: e, labels: {kubernetes.io/service-name: f}}}";
    let mut changes = file("m.yaml", manifest);
    changes.extend(file("z.zone", "@ SOA . . 1 2 3 4 5"));
    changes.extend([delete("x"), Change::DeleteAll(ObjectId::new("y"))]);
    let pod = serde_json::json!({
        "metadata": {"namespace": "a", "name": "b", "uid": "c", "labels": {"d": "e"}},
        "spec": {"nodeName": "f", "containers": [{"env": [{"name": "APP_ID", "value": "g"}]}]},
        "status": {"phase": "Failed", "podIP": "::2", "startTime": "2026-01-01T00:00:00Z"},
    });
    let pod = (crate::source::POD.convert)(&pod, &Default::default())
        .unwrap()
        .object
        .unwrap();
    changes.push(Change::put(&ObjectId::new("a/b/c"), &pod));
    for host in [
        Host::Address([192, 0, 2, 2].into()),
        Host::Name("h".parse().unwrap()),
    ] {
        let entry = DomainEntry {
            domain: "b.c".parse().unwrap(),
            name: "a.b.c".parse().unwrap(),
            host,
            spelling: "H".into(),
            port: 1,
            priority: 2,
            weight: 3,
            text: "t".into(),
            mail: true,
            ttl: 4,
            target_strip: 5,
            group: "g".into(),
        };
        changes.push(Change::put(&entry.id(), &Object::Domain(Box::new(entry))));
    }
    let position = types::LogId::new(types::Vote::new(1, 2.into()).leader_id, 3);
    let entry = types::Entry {
        log_id: position,
        payload: openraft::EntryPayload::Normal(write("s", changes)),
    };
    let stored = include_bytes!("../../tests/cases/entry-v1.msgpack");
    let decoded: format::Entry = format::decode(stored).unwrap();
    assert_eq!(encode(&decoded), stored);
    assert_eq!(types::Entry::try_from(decoded).unwrap(), entry);
}

/// If this fails, a stored snapshot file may no longer open.
#[test]
fn the_packed_bytes_of_format_three_do_not_change() {
    let stored = include_bytes!("../../tests/cases/entry-v1.msgpack");
    let entry: format::Entry = format::decode(stored).unwrap();
    let (mut records, mut bytes) = (crate::model::Records::default(), Vec::new());
    for delta in records.apply(entry.into_command().unwrap()) {
        delta.new.unwrap().write(&mut bytes, None);
    }
    assert_eq!(
        (bytes.len(), xxhash_rust::xxh3::xxh3_64(&bytes)),
        (546, 17504761007730099667)
    );
}

#[tokio::test]
async fn a_write_whose_log_is_replaced_is_acknowledged_only_once_the_new_log_is_served() {
    let directory = tempdir().unwrap();
    let (replica, _) = open(directory.path()).await.unwrap();
    replica.catch_up().await.unwrap();
    let (old, index) = (&replica.core, replica.applied().index);
    assert!(old.serves_domains_of(index) && !old.serves_domains_of(index + 100));

    old.state.hold_served();
    let new = old.state.log_feed();
    for is_listed in [false, true] {
        new.apply(index, None, is_listed);
        assert!(!old.serves_domains_of(index), "listed: {is_listed}");
    }
    new.trust_domains();
    assert!(old.serves_domains_of(index));
}
