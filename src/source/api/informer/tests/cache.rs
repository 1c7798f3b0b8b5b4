//! Which lists from the API server's cache are taken.

use super::super::session::PROOF_INTERVAL;
use super::*;

const A_AND_B: &[(&str, u8)] = &[("a", 1), ("b", 2)];

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_behind_the_records_moves_nothing_backwards_and_etcd_is_read() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    events.send("MODIFIED", &object("a", 11));
    events.send("ERROR", &json!({"code": 410}));
    server.expect_cache().await.page(10, A_AND_B, "");
    let etcd = server.expect_etcd().await;
    assert_eq!(server.held().await, "a11 b2");
    etcd.page(20, &[("a", 11), ("c", 12)], "");
    server.expect("resourceVersion=20").await;
    assert_eq!(server.held().await, "a11 c12");
}

#[tokio::test(start_paused = true)]
async fn while_etcd_is_down_a_cache_that_is_behind_is_not_taken_until_it_has_caught_up() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    server.world.lock().unwrap().is_etcd_down = true;
    events.send("DELETED", &object("b", 11));
    events.send("ERROR", &json!({"code": 410}));
    server.expect_cache().await.page(10, A_AND_B, "");
    server.expect_etcd().await.fail(500);
    let again = server.expect_cache().await;
    assert_eq!(server.held().await, "a1");
    assert!(server.report.error().is_some());
    again.page(12, &[("a", 12)], "");
    assert_eq!(server.held().await, "a12");
}

#[tokio::test(start_paused = true)]
async fn a_resync_from_a_cache_that_is_behind_the_watch_undoes_nothing() {
    let (mut server, events) = Server::synced(RESYNC).await;
    events.send("DELETED", &object("b", 11));
    server.expect_cache().await.page(10, A_AND_B, "");
    server.expect_etcd().await.page(11, &[("a", 1)], "");
    assert_eq!(server.held().await, "a1");
    assert_eq!(server.report.metrics.repairs.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_older_list_that_equals_the_records_is_taken_and_their_version_stays() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    server.set_etcd(30, 2);
    events.send("BOOKMARK", &json!({"metadata": {"resourceVersion": "10"}}));
    events.send("ERROR", &json!({"code": 410}));
    server.expect_cache().await.page(2, A_AND_B, "");
    server.expect("resourceVersion=10").await;
    assert_eq!(server.version(), Some(10));
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_lacks_an_object_which_etcd_has_is_never_published() {
    let mut server = Server::start(NO_RESYNC);
    server.set_etcd(30, 3);
    server.expect_cache().await.page(10, A_AND_B, "");
    let etcd = server.expect_etcd().await;
    assert_eq!(server.version(), None);
    etcd.page(30, &[("a", 1), ("b", 2), ("c", 30)], "");
    assert_eq!(server.held().await, "a1 b2 c30");
}

#[tokio::test(start_paused = true)]
async fn a_first_list_without_etcd_is_served_reported_and_corrected_when_etcd_is_back() {
    let mut server = Server::start(NO_RESYNC);
    server.world.lock().unwrap().is_etcd_down = true;
    server.expect_cache().await.page(10, A_AND_B, "");
    let _stuck = server.expect("resourceVersion=10").await.watch();
    assert_eq!(server.held().await, "a1 b2");
    sleep(Duration::from_secs(20)).await;
    assert!(server.report.error().is_some());

    server.world.lock().unwrap().is_etcd_down = false;
    server.set_etcd(30, 3);
    let back = Instant::now();
    server.expect_cache().await.page(10, A_AND_B, "");
    let whole = [("a", 1), ("b", 2), ("c", 30)];
    server.expect_etcd().await.page(30, &whole, "");
    assert_eq!(server.held().await, "a1 b2 c30");
    assert_eq!(server.report.error(), None);
    assert!(back.elapsed() < Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_stuck_with_the_right_number_of_objects_is_found_out() {
    let (mut server, _events) = Server::synced(RESYNC).await;
    server.set_etcd(30, 2);
    let (started, mut watches) = (Instant::now(), Vec::new());
    let etcd = loop {
        match server.next().await {
            (uri, call) if uri.contains("watch=true") => watches.push(call.watch()),
            (uri, call) if uri.ends_with("resourceVersion=0") => call.page(10, A_AND_B, ""),
            (_, call) => break call,
        }
    };
    assert!((PROOF_INTERVAL..PROOF_INTERVAL + 2 * RESYNC).contains(&started.elapsed()));
    etcd.page(30, &[("a", 30), ("b", 2)], "");
    assert_eq!(server.held().await, "a30 b2");
}

#[tokio::test(start_paused = true)]
async fn a_cached_version_that_no_watch_accepts_is_replaced_by_one_from_etcd() {
    let mut server = Server::start(NO_RESYNC);
    server.set_etcd(30, 2);
    server.expect_cache().await.page(10, A_AND_B, "");
    server.expect("resourceVersion=10").await.fail(410);
    server.expect_cache().await.page(10, A_AND_B, "");
    server.expect_etcd().await.page(30, A_AND_B, "");
    server.expect("resourceVersion=30").await;
}

#[tokio::test(start_paused = true)]
async fn after_etcd_is_restored_the_older_state_is_taken() {
    let (mut server, _events) = Server::synced(RESYNC).await;
    server.set_etcd(5, 1);
    server.expect_cache().await.page(5, &[("b", 3)], "");
    server.expect_etcd().await.page(5, &[("b", 3)], "");
    server.expect("resourceVersion=5").await;
    assert_eq!(server.held().await, "b3");
}

#[tokio::test(start_paused = true)]
async fn a_restore_during_an_outage_is_noticed_without_waiting_for_a_resync() {
    let (mut server, events) = Server::synced(NO_RESYNC).await;
    drop(events);
    server.expect("watch=true").await.fail(502);
    server.set_etcd(5, 1);
    let _silent = server.expect("resourceVersion=10").await.watch();
    server.expect_cache().await.page(5, &[("b", 3)], "");
    server.expect_etcd().await.page(5, &[("b", 3)], "");
    assert_eq!(server.held().await, "b3");
}

#[tokio::test(start_paused = true)]
async fn only_a_whole_list_has_its_connection_closed_so_that_no_watch_inherits_a_large_buffer() {
    let (server, _events) = Server::synced(NO_RESYNC).await;
    let closing = &server.world.lock().unwrap().closing;
    assert!(matches!(&closing[..], [list] if list.ends_with("resourceVersion=0")));
}
