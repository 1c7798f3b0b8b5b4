use std::fs;

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::rr::RecordType;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::model::{Command, Name};
use crate::query::{ClientInfo, Pipeline, Progress, Question};
use crate::replication::data_dir::DataDir;
use crate::testing::random::{COREFILE, random_change, random_name, seeds};
use crate::testing::{Rig, config, corefile, endpoints, put, write};

fn written(records: &Records) -> (TempDir, Arc<SnapshotFile>) {
    let folder = tempdir().unwrap();
    let file = SnapshotFile::write(&DataDir::lock(folder.path()).unwrap(), records);
    (folder, file.unwrap().into())
}

fn load(file: &SnapshotFile) -> io::Result<Records> {
    let all = file.small_blocks().chain(file.large_blocks());
    file.load(all, &Records::default())
}

fn built(commands: impl IntoIterator<Item = Command>) -> Records {
    let mut records = Records::default();
    commands.into_iter().for_each(|it| drop(records.apply(it)));
    records
}

fn many_services(count: u32) -> Command {
    let service = |n| {
        put(
            &format!("s{n}"),
            endpoints(&format!("z/s{n}"), &["192.0.2.1"]),
        )
    };
    write("many", (0..count).map(service))
}

#[test]
fn a_file_gives_the_records_back_whole_by_name_and_in_bounded_batches() {
    let mut random = Rng::with_seed(1);
    let changes = (0..200).map(|_| random_change(&mut random));
    let records = built(changes.chain([many_services(10_000), write("empty", [])]));
    let (_folder, file) = written(&records);
    let mut batches = Vec::new();
    let take = |batch: Batch| {
        assert!(crate::model::encoded_len(&batch) < 1 << 20);
        batches.push(Command::Write(batch));
        Ok(())
    };
    Contents::File(file.clone()).for_each_batch(take).unwrap();
    assert!(batches.len() > records.sources().count());
    for copy in [load(&file).unwrap(), built(batches)] {
        assert_eq!(
            (copy.diff(&records), copy.digest()),
            (Vec::new(), records.digest())
        );
        assert!(copy.sources().eq(records.sources()));
        assert!(
            copy.sources()
                .all(|source| copy.synced_at(source).is_some())
        );
    }
    for n in (0..10_100).step_by(7) {
        let parts = file.parts_of(b"z", format!("s{n}").as_bytes()).unwrap();
        assert_eq!(parts.len(), usize::from(n < 10_000));
    }
}

#[test]
fn a_file_with_any_byte_changed_or_missing_is_refused() {
    let zone = crate::testing::file("t.test.zone", "@ SOA . . 1 2 3 4 5");
    let (folder, file) = written(&built([many_services(3), write("zones", zone)]));
    let path = folder.path().join(file.id.name());
    let whole = fs::read(&path).unwrap();
    let opens = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        SnapshotFile::open(folder.path(), file.id).is_ok_and(|file| load(&file).is_ok())
    };
    assert!(opens(&whole));
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        assert!(!opens(&changed) && !opens(&whole[..at]), "{at}");
    }
}

async fn ask(pipeline: &Arc<Pipeline>, (name, qtype): &(Name, RecordType)) -> String {
    let client = ClientInfo::new(pipeline, [10, 0, 0, 1].into(), Protocol::Tcp);
    let (name, qtype) = (name.as_ref(), *qtype);
    let resolve = pipeline.resolve(Question { name, qtype }, &client, Progress::default());
    let answer = resolve.await.answer;
    let sections = [&answer.records[..], &answer.authority, &answer.additional];
    format!("{name} {qtype}: {} {sections:?}", answer.rcode)
}

/// The plain names of services must be answered while the store has no service at all.
#[test]
fn every_answer_during_a_restart_is_that_of_the_loaded_store() {
    use RecordType::{A, PTR, SRV};
    let mut waited = 0;
    for seed in seeds(0..40) {
        let mut random = Rng::with_seed(seed);
        let verified = COREFILE.replace("pods insecure", "pods verified");
        let settings = || {
            if seed % 2 == 0 {
                config()
            } else {
                corefile(&verified)
            }
        };
        let (mut whole, restarted) = (Rig::synced(settings()), Rig::unsynced(settings()));
        whole.apply(crate::testing::plugin::pod("x", "p", "10.0.0.1", "front"));
        (0..60).for_each(|_| whole.apply(random_change(&mut random)));
        let (_folder, file) = written(&whole.records());
        let mut overlay =
            Overlay::new(file.load(file.small_blocks(), &Records::default()).unwrap());
        for _ in 0..random.u8(..40) {
            let command = random_change(&mut random);
            overlay.apply(command.clone());
            whole.apply(command);
        }
        restarted
            .state
            .begin_loading(Some(overlay.over(file, false)));

        let name = |text: String| Name::from_labels(text.split_terminator('.').map(str::as_bytes));
        let question = |_| {
            Some((
                name(random_name(&mut random)).ok()?,
                [A, A, SRV, PTR][random.usize(..4)],
            ))
        };
        let any = Vec::from_iter((0..150).filter_map(question));
        let plain = itertools::iproduct!(["a", "b", "c", "d"], ["x", "y"]);
        let plain =
            plain.map(|(service, namespace)| format!("p0.{service}.{namespace}.svc.c.bcs.com"));
        let plain = Vec::from_iter(plain.map(|text| (name(text).unwrap(), A)));
        let (early, late) = (restarted.pipeline(), whole.pipeline());
        let compare = async |question| {
            assert_eq!(
                ask(&early, question).await,
                ask(&late, question).await,
                "{seed}"
            )
        };
        whole.runtime().block_on(async {
            let mut others = FuturesUnordered::from_iter(any.iter().map(&compare));
            let all_plain = futures_util::future::join_all(plain.iter().map(&compare));
            let mut all_plain = std::pin::pin!(all_plain);
            loop {
                tokio::select! {
                    biased;
                    Some(()) = others.next() => {}
                    _ = &mut all_plain => break,
                }
            }
            waited += others.len();
            restarted.state.log_feed().install(1, whole.records(), true);
            restarted.state.finish_loading();
            others.count().await;
        });
    }
    assert!(waited > 100, "{waited}");
}
