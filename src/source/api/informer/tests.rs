//! Orders of events that a real API server cannot be made to produce on demand. The test plays the
//! server, on virtual time.

mod cache;
mod fake;
mod outages;

use serde_json::json;

use super::pace::COMMIT_PAUSE;
use super::*;
use crate::source::Sink;
use fake::{Server, object};

const RESYNC: Duration = Duration::from_secs(10);
const NO_RESYNC: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_slow_resync_neither_holds_up_the_watch_nor_undoes_it() {
    let (mut server, events) = Server::synced(RESYNC).await;
    let list = server.expect("limit=250").await;
    events.send("MODIFIED", &object("a", 21));
    events.send("DELETED", &object("b", 22));
    events.send("ADDED", &object("c", 23));
    assert_eq!(server.held().await, "a21 c23");
    list.page(20, &[("a", 1), ("b", 2)], "");
    assert_eq!(server.held().await, "a21 c23");
    assert_eq!(server.report.metrics.repairs.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lone_event_is_committed_at_once_and_a_stream_of_them_in_batches() {
    let (server, events) = Server::synced(RESYNC).await;
    let changes = || *server.memory.changes.lock().unwrap();
    server.held().await;
    for version in 11..=110 {
        events.send("MODIFIED", &object("a", version));
        sleep(COMMIT_PAUSE / 10).await;
        assert!(changes() > 2);
    }
    assert_eq!(server.held().await, "a110 b2");
    assert!((12..=14).contains(&changes()), "{}", changes());
}

#[tokio::test(start_paused = true)]
async fn a_list_that_waited_behind_a_slow_commit_does_not_put_off_the_later_events() {
    // Which of the two is looked at first is random.
    for _ in 0..20 {
        let (mut server, events) = Server::synced(RESYNC).await;
        let list = server.expect("limit=250").await;
        *server.memory.delay.lock().unwrap() = Some(Duration::from_secs(2));
        events.send("MODIFIED", &object("a", 21));
        assert_eq!(server.held().await, "a1 b2");
        events.send("MODIFIED", &object("a", 22));
        list.page(22, &[("a", 22), ("b", 2)], "");
        events.send("MODIFIED", &object("a", 23));
        sleep(Duration::from_millis(4500)).await;
        assert_eq!(server.held().await, "a23 b2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resync_repairs_what_was_missed_and_the_lagging_watch_is_replaced() {
    let (mut server, lagging) = Server::synced(RESYNC).await;
    let list = server.expect("limit=250").await;
    lagging.send("MODIFIED", &object("a", 11));
    assert_eq!(server.held().await, "a11 b2");
    list.page(20, &[("a", 13), ("c", 14)], "");
    server.expect("resourceVersion=20").await;
    assert_eq!(server.held().await, "a13 c14");
    assert!(lagging.0.is_closed());
    assert_eq!(server.report.metrics.repairs.get(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_resync_that_finds_nothing_new_writes_nothing() {
    let (mut server, _events) = Server::synced(RESYNC).await;
    server
        .expect("limit=250")
        .await
        .page(10, &[("a", 1), ("b", 2)], "");
    assert_eq!(server.held().await, "a1 b2");
    assert_eq!(*server.memory.changes.lock().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_relist_keeps_no_second_copy_of_what_has_not_changed_even_between_its_pages() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    let records = server.memory.records();
    let held = |id| records.get(&server.report.source, id);
    let (a, b) = (held("n/a").unwrap(), held("n/b").unwrap());
    events.send("ERROR", &json!({"code": 410}));
    let first = server.expect("limit=250").await;
    let before = [a, b].map(crate::model::Packed::holders);
    first.page(20, &[("a", 1), ("b", 12)], "more");
    let _second = server.expect("continue=more").await;
    assert_eq!(
        [a, b].map(crate::model::Packed::holders),
        [before[0] + 1, before[1]]
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_or_hangs_half_way_deletes_nothing() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    events.send("ERROR", &json!({"code": 410}));
    server
        .expect("limit=250")
        .await
        .page(20, &[("a", 1)], "next");
    server.expect("continue=next").await.fail(500);
    server
        .expect("limit=250")
        .await
        .page(20, &[("a", 1)], "next");
    let _hangs = server.expect("continue=next").await;
    let third = server.expect("limit=250").await;
    assert_eq!(server.held().await, "a1 b2");
    assert!(server.report.error().unwrap().contains("silent for 30s"));
    third.page(20, &[("a", 1)], "next");
    server
        .expect("continue=next")
        .await
        .page(20, &[("c", 3)], "");
    assert_eq!(server.held().await, "a1 c3");
}

#[tokio::test(start_paused = true)]
async fn a_broken_version_keeps_the_last_good_one_until_the_object_is_deleted() {
    let (server, events) = Server::synced(NO_RESYNC).await;
    let mut broken = object("a", 11);
    broken["spec"]["eps"] = json!(true);
    events.send("MODIFIED", &broken);
    events.send("MODIFIED", &broken);
    assert_eq!(server.held().await, "a1 b2");
    assert_eq!(server.report.problems(9)[0].object.as_str(), "n/a");
    assert_eq!(server.report.metrics.rejections.get(), 1);
    events.send("DELETED", &broken);
    assert_eq!(server.held().await, "b2");
    assert_eq!(server.report.problems(9), []);
}

#[tokio::test(start_paused = true)]
async fn a_failing_list_is_retried_ever_more_slowly_and_a_stray_404_is_no_missing_kind() {
    let mut server = Server::start(RESYNC);
    let started = Instant::now();
    for _ in 0..10 {
        server.expect("limit=250").await.fail(404);
        server.expect("/apis").await.fail(404);
    }
    assert!(started.elapsed() > Duration::from_secs(15));
    assert_eq!(
        server.memory.records().synced_at(&server.report.source),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn records_outlast_a_kind_that_is_briefly_missing_but_not_one_that_stays_so() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    drop(events);
    server.expect("watch=true").await.fail(404);
    let groups = json!({"groups": [{"name": "apps", "versions": []}]});
    let started = Instant::now();
    while server.held().await == "a1 b2" {
        server.expect("/apis").await.json(&groups);
    }
    assert_eq!(server.held().await, "");
    assert!(started.elapsed() >= ABSENT_GRACE && server.report.is_absent());
}
