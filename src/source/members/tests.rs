use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::claims::{Claims, Credentials};
use super::health::{Sighting, judge};
use super::*;
use crate::model::{Health, MemberOrigin, Timestamp};
use crate::source::api::Reflected;

const SECRET: &str = "s3cret-t0ken-of-some-length";

fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:1', {cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    )
}

async fn refusal(bytes: impl AsRef<[u8]>) -> Option<String> {
    kubeconfig::connect(&Credentials::Given(BASE64_STANDARD.encode(bytes)))
        .await
        .err()
        .map(|error| error.to_string())
}

#[tokio::test]
async fn a_kubeconfig_from_an_object_runs_nothing_reads_nothing_and_is_never_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let (mark, token) = (folder.path().join("ran"), format!("token: {SECRET}"));
    let exec = format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, command: touch, args: [{mark:?}]}}"
    );
    let good = kubeconfig("", &token);
    for (text, cause) in [
        (kubeconfig("", &exec), "has exec"),
        (
            good.replace(
                "users: [",
                &format!("users: [{{name: unused, user: {{{exec}}}}}, "),
            ),
            "has exec",
        ),
        (
            kubeconfig(
                "",
                &format!(
                    "auth-provider: {{name: gcp, config: {{cmd-path: touch, cmd-args: {mark:?}}}}}"
                ),
            ),
            "has auth-provider",
        ),
        (kubeconfig("", "tokenFile: token"), "has tokenFile"),
        (
            good.replace("user: u", "user: other"),
            "names a user that it lacks",
        ),
        (
            kubeconfig(
                &format!("proxy-url: 'socks5://a:{SECRET}@127.0.0.1:1'"),
                &token,
            ),
            "SOCKS is not supported",
        ),
        (
            kubeconfig("", "client-certificate: a.crt"),
            "has client-certificate",
        ),
        (kubeconfig("", "client-key: a.key"), "has client-key"),
        (
            kubeconfig("certificate-authority: ca.crt", &token),
            "has certificate-authority",
        ),
        (
            kubeconfig(&format!("certificate-authority-data: {SECRET}"), &token),
            "certificate-authority-data is no PEM",
        ),
        (
            kubeconfig("", &format!("token: \"{SECRET}\\n{SECRET}\"")),
            "its token",
        ),
        (kubeconfig("", &format!("token: [{SECRET}]")), "its fields"),
        (
            kubeconfig("", &format!("token: {SECRET}: ]")),
            "line 4 is not YAML",
        ),
        (
            good.replace("current-context: c", &format!("current-context: {SECRET}")),
            "current-context",
        ),
        (
            good.replace("http://127.0.0.1:1", "127.0.0.1:1"),
            "must begin with https://",
        ),
        (BASE64_STANDARD.encode(&good), "base64 twice"),
        (" ".into(), "empty"),
    ] {
        let message = refusal(&text).await.unwrap_or_default();
        assert!(
            message.contains(cause) && !message.contains("s3cret"),
            "{message:?} for {text}"
        );
    }
    assert!(!mark.exists());
}

#[tokio::test]
async fn a_kubeconfig_is_read_as_editors_save_it() {
    let good = kubeconfig("", &format!("token: {SECRET}"));
    let utf16 = format!("\u{feff}{good}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    assert_eq!(refusal(utf16).await, None);
    for text in [
        format!("\u{feff}---\n{good}").replace('\n', "\r\n"),
        good.replace("current-context: c\n", ""),
        good.replace(SECRET, &format!("\"{SECRET}\\n\"")),
    ] {
        assert_eq!(refusal(&text).await, None, "{text}");
    }
}

#[tokio::test]
async fn a_files_proxy_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for scheme in ["socks5", "other"] {
        std::fs::write(
            &file,
            kubeconfig(
                &format!("proxy-url: '{scheme}://a:{SECRET}@127.0.0.1:1'"),
                "",
            ),
        )
        .unwrap();
        let cause = kubeconfig::connect(&Credentials::File(file.path().into()))
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(
            cause.contains("its proxy") && !cause.contains(SECRET),
            "{cause}"
        );
    }
}

fn options(files: Vec<(Label, PathBuf)>) -> MemberOptions {
    MemberOptions {
        local_id: Label::LOCAL,
        home: None,
        files,
        kinds: Vec::new(),
        intake: Arc::default(),
        resync: Duration::MAX,
        scout_delay: Duration::MAX,
        scout_timeout: Duration::MAX,
    }
}

#[test]
fn of_two_claims_to_an_id_the_flag_then_the_cluster_then_the_served_or_older_secret_counts() {
    let reflected = |objects: &[(&str, &str, u32)]| {
        let object = |(name, id, year): &(&str, &str, u32)| {
            let metadata = json!({"name": name, "labels": {claims::ID_LABEL: id}, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            (
                name.to_string(),
                Arc::new(serde_json::from_value(json!({ "metadata": metadata })).unwrap()),
            )
        };
        Reflected {
            objects: objects.iter().map(object).collect(),
            ..Reflected::default()
        }
    };
    let options = options(vec![("a".parse().unwrap(), "a.yaml".into())]);
    let clusters = reflected(&[
        ("a", "", 2020),
        ("b", "", 2024),
        ("x.y", "", 2020),
        ("local", "", 2020),
    ]);
    let secrets = reflected(&[
        ("b", "B", 2020),
        ("c-new", "c", 2024),
        ("c-old", "c", 2020),
        ("empty", "", 2020),
    ]);
    let newer = MemberOrigin::Secret("c-new".into());
    let kept = Claims::of(&options, &clusters, &secrets, |id| {
        (id.as_str() == "c").then(|| newer.clone())
    });
    assert_eq!(kept.by_id[&"c".parse::<Label>().unwrap()].origin, newer);
    let claims = Claims::of(&options, &clusters, &secrets, |_| None);
    let served = Vec::from_iter(
        claims
            .by_id
            .iter()
            .map(|(id, claim)| format!("{id} {}", claim.origin)),
    );
    assert_eq!(
        served,
        ["a --member-cluster", "b cluster/b", "c secret/c-old"]
    );
    let problems = claims
        .problems
        .iter()
        .map(|(id, cause)| format!("{id}: {cause}"));
    let expected = [
        "cluster/a: the id a is a duplicate",
        "cluster/local: the id local is the local",
        "cluster/x.y: the id \"x.y\" is invalid",
        "secret/b: the id b is a duplicate; cluster/b",
        "secret/c-new: the id c is a duplicate",
        "secret/empty: the id \"\" is invalid",
    ];
    itertools::zip_eq(problems, expected)
        .for_each(|(problem, start)| assert!(problem.starts_with(start), "{problem}"));
}

#[test]
fn a_state_changes_only_on_evidence() {
    let seen = |heartbeat: Option<u64>, is_overdue, trouble: Option<&str>| Sighting::Followed {
        has_synced: heartbeat.map(|_| true),
        heartbeat: heartbeat.map(Timestamp),
        is_overdue,
        trouble: trouble.map(Into::into),
    };
    let mut last = None;
    for (now, (sighting, health, reason, lost_at)) in (1..).zip([
        (
            seen(None, false, Some("refused")),
            Health::Processing,
            Some("refused"),
            None,
        ),
        (seen(Some(2), false, None), Health::Normal, None, None),
        // A new leader, and then trouble within the timeout.
        (seen(None, false, None), Health::Normal, None, None),
        (
            seen(None, false, Some("refused")),
            Health::Normal,
            None,
            None,
        ),
        (
            seen(None, true, Some("refused")),
            Health::Abnormal,
            Some("refused"),
            Some(5),
        ),
        // It answers, and is being listed again.
        (
            seen(None, false, None),
            Health::Abnormal,
            Some("refused"),
            Some(5),
        ),
        (seen(Some(7), false, None), Health::Normal, None, Some(5)),
        (
            Sighting::Unusable("bad".into()),
            Health::InitFailed,
            Some("bad"),
            Some(8),
        ),
        (seen(None, false, None), Health::Processing, None, Some(8)),
    ]) {
        let member = judge(
            &Label::DEFAULT,
            &MemberOrigin::Flag,
            last.as_ref(),
            sighting,
            Timestamp(now),
        );
        assert_eq!(
            (member.health, member.reason.as_deref(), member.lost_at),
            (health, reason, lost_at.map(Timestamp)),
            "step {now}"
        );
        assert_eq!(member.has_synced, now > 1);
        last = Some(member);
    }
}

#[test]
fn the_cluster_that_kubecube_runs_in_is_no_member_and_no_problem() {
    let cluster = |(name, spec): (&str, _)| {
        let object = json!({"metadata": {"name": name}, "spec": spec});
        (
            name.into(),
            Arc::new(serde_json::from_value(object).unwrap()),
        )
    };
    let specs = [
        ("pivot", json!({"isMemberCluster": false})),
        ("local", json!({"isMemberCluster": false})),
        ("east", json!({"isMemberCluster": true})),
        ("west", json!({})),
    ];
    let clusters = Reflected {
        objects: specs.map(cluster).into(),
        ..Reflected::default()
    };
    let claims = Claims::of(
        &options(Vec::new()),
        &clusters,
        &Reflected::default(),
        |_| None,
    );
    assert!(claims.by_id.keys().map(Label::as_str).eq(["east", "west"]));
    assert!(claims.problems.is_empty());
}

#[test]
fn a_source_stays_on_the_roster_until_its_last_reader_has_gone() {
    let metrics = ControlMetrics::register(&prometheus::Registry::new()).unwrap();
    let (roster, source) = (Roster::default(), SourceId::local("services"));
    let enter = || roster.enter(Report::new(source.clone(), metrics.source(&source, false)));
    let (leading, alone) = (enter(), enter());
    assert!(Arc::ptr_eq(&roster.reports()[0], &alone));
    drop(alone);
    assert!(roster.has(|each| *each == source));
    assert!(Arc::ptr_eq(&roster.reports()[0], &leading));
    drop(leading);
    assert!(!roster.has(|each| *each == source));
}
