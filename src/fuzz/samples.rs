//! Inputs to start from.

use fastrand::Rng;
use hickory_server::net::xfer::Protocol;

use crate::model::{
    Batch, Change, Command, Health, MemberCluster, MemberOrigin, Object, Timestamp, encode,
};
use crate::testing::paths::Paths;
use crate::testing::random::{COREFILE, random_change, random_query};
use crate::testing::{Rig, config, endpoints, put, write};

fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|&text| text.into()).collect()
}

/// Objects of every kind.
pub fn commands() -> Vec<Command> {
    let mut random = Rng::with_seed(1);
    let mut all = Vec::from_iter((0..80).map(|_| random_change(&mut random)));
    let pod = serde_json::json!({
        "metadata": {"name": "p", "namespace": "x", "uid": "1", "labels": {"app": "a"}},
        "spec": {"nodeName": "n"},
        "status": {"phase": "Running", "podIP": "10.0.0.1"},
    });
    let pod = (crate::source::POD.convert)(&pod, &Default::default())
        .unwrap()
        .object
        .unwrap();
    all.push(write(
        "pods",
        [Change::Put(crate::testing::packed_pod(&pod))],
    ));
    let member = MemberCluster {
        id: "d".parse().unwrap(),
        origin: MemberOrigin::Flag,
        health: Health::Normal,
        reason: None,
        has_synced: true,
        heartbeat: Some(Timestamp(1)),
        lost_at: None,
    };
    let mut theirs = Batch::emptying(crate::model::SourceId {
        cluster: crate::model::Cluster::Member(member.id.clone()),
        name: "services".into(),
    });
    theirs.changes = vec![put("a", endpoints("x/a", &["10.4.0.1"]))];
    all.push(write(
        &MemberCluster::source().name,
        [put("d", Object::Member(member.into()))],
    ));
    all.push(Command::Write(theirs));
    all
}

fn small_commands() -> Vec<Command> {
    commands()
        .into_iter()
        .filter(|command| encode(command).len() < 1000)
        .collect()
}

pub fn queries() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(1);
    (0..200).map(|_| random_query(&mut random)).collect()
}

pub fn replies() -> Vec<Vec<u8>> {
    let mut rig = Rig::synced(config());
    commands()
        .into_iter()
        .for_each(|command| rig.apply(command));
    let paths = Paths::new(rig, 0);
    queries()
        .iter()
        .filter_map(|packet| paths.slow(packet, Protocol::Udp))
        .collect()
}

pub fn corefiles() -> Vec<Vec<u8>> {
    texts(&[
        COREFILE,
        "(a) {\nerrors\nlog . \"{name} {>id}\" {\nclass denial\n}\n}\n10.0.0.0/15:54, b.test {\nimport a\nbind ::1\nready :1\nhealth {\nlameduck 1s\n}\nreload 2s\nprometheus\n}",
        ". {\nforward . 192.0.2.1 [::2]:54 {\nexcept a.test\npolicy random\nmax_concurrent 9\nforce_tcp\n}\ncache 9 {\nsuccess 9 9 1\nprefetch 2 1m 20%\nserve_stale 1h verify\n}\n}",
        ". {\nkubernetes a.test {\nlabels a in (b)\nnamespaces x\npods verified\n}\nautopath @kubernetes\nrewrite stop name exact a b\nproxy b.test 192.0.2.1\n}",
        ". {\nkubernetes a.test m.test {\nmulticluster m.test\nzonal\nnamespace_labels !a\nendpoint k:1\ntls a b c\napiserver_qps 0.5\nstartup_timeout 1s\n}\nk8s_external e.test {\napex a\nheadless\n}\n}\nb.test {\nkubernetes {\nendpoint k:1\ntls a b c\nnoendpoints\n}\n}",
        ". {\nmetadata\ntemplate IN ANY a.test {\nmatch ^ip-(?P<n>\\d+)\\. ^(.*)\\.a\nanswer \"{{ .Name }} 9 IN A 10.0.0.{{ parseInt .Group.n 16 8 }}\"\nadditional \"{{ .Zone }} 9 TXT {{ index .Match 1 }}{{ if eq .Type `A` }}x{{ end }}\"\nederror 21 a\nfallthrough\n}\n}",
        ". {\nrewrite continue {\nname regex (.*)\\.a\\.test {1}.b.test\nanswer auto\n}\nrewrite continue ttl suffix test 1-9\nrewrite continue edns0 local set 0xffee {client_ip}\nrewrite rcode regex .* SERVFAIL NXDOMAIN\nwhoami\n}",
        ". {\nview v {\nexpr incidr(client_ip(), '127.0.0.0/8') && (type() in ['A', 'TXT'] || name() matches '^ip-') ? len(name()) + 1 > 2 : !do()\n}\nacl {\nfilter type TXT net 127.0.0.1\n}\nlocal\nany\n}\n. {\ndns64 64:ff9b::/96\nheader {\nresponse set ra\n}\nnsid\n}",
    ])
}

pub fn selectors() -> Vec<Vec<u8>> {
    texts(&[
        "app=web,!db,example.org/tier!=a",
        "app in (web, db), n notin (1)",
        "n>1,n<9,app==web",
    ])
}

pub fn manifests() -> Vec<Vec<u8>> {
    let files = [
        include_str!("../../tests/cases/bcs.yaml"),
        include_str!("../../tests/cases/kubernetes.yaml"),
        include_str!("../../zones/lobby.json"),
    ];
    let aliased = "items:\n- &a {kind: endpoint, metadata: {name: a}, eps: [{nodeIP: '::1', networkMode: host}]}\n- {<<: *a, metadata: {name: b}}";
    texts(&Vec::from_iter(
        files
            .iter()
            .flat_map(|file| file.split("\n---\n"))
            .chain([aliased]),
    ))
}

pub fn zones() -> Vec<Vec<u8>> {
    texts(&[
        include_str!("../../zones/example.test.zone"),
        "$TTL 1h\n@ IN SOA ns me ( 1 ; serial\n 2 3 4 5 )\n NS ns\n*.w 5 CNAME a\\.b\nsub NS ns.sub\nns.sub AAAA ::1\n$ORIGIN x\nt TXT \"a\\032\" b",
        "@ SOA . . 1 2 3 4 5\n_s._t SRV 1 2 3 m\nm MX 1 @\nu TYPE999 \\# 2 abcd\nc CAA 0 issue \"a\"\nh HTTPS 1 . alpn=h2\nn NAPTR 1 1 \"\" \"\" \"\" m\nd DS 1 8 2 abcd",
    ])
}

pub fn messages() -> Vec<Vec<u8>> {
    small_commands()
        .into_iter()
        .flat_map(crate::replication::fuzz::messages)
        .collect()
}

pub fn snapshots() -> Vec<Vec<u8>> {
    let batch = |command| match command {
        Command::Write(batch) => Some(batch),
        _ => None,
    };
    Vec::from_iter(small_commands().into_iter().filter_map(batch))
        .chunks(3)
        .map(|batches| encode(&batches))
        .collect()
}
