//! Inputs to start from.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;
use hickory_server::net::xfer::Protocol;

use crate::model::{
    Batch, Change, Command, Health, MemberCluster, MemberOrigin, Object, Timestamp, encode,
};
use crate::replication;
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

/// About 50 kB, as `kubectl get -o yaml` prints a namespace's objects.
fn exported_manifests() -> String {
    let object = |n: u8| {
        let endpoints = (1..=8).map(|host| {
            format!(
                "  - addresses:\n    - 10.8.{n}.{host}\n    conditions:\n      ready: true\n    \
                 nodeName: node-{host}\n    targetRef:\n      kind: Pod\n      name: web-{n}-{host}\n"
            )
        });
        format!(
            "- apiVersion: v1\n  kind: Service\n  metadata:\n    annotations:\n      note: |\n        \
             {{\"spec\":{{}}}}\n    name: web-{n}\n    namespace: x\n  spec:\n    clusterIP: None\n    \
             ports:\n    - name: http\n      port: 80\n\
             - apiVersion: discovery.k8s.io/v1\n  kind: EndpointSlice\n  addressType: IPv4\n  metadata:\n    \
             labels:\n      kubernetes.io/service-name: web-{n}\n    name: web-{n}-a\n    namespace: x\n  \
             endpoints:\n{}",
            String::from_iter(endpoints)
        )
    };
    let items = String::from_iter((0..32).map(object));
    format!("apiVersion: v1\nkind: List\nitems:\n{items}")
}

/// About 50 kB, as a company's zone has it.
fn long_zone() -> String {
    let host = |n: u8| {
        format!(
            "; rack {n}\nhost-{n}  3600 IN A    192.0.2.{n}\n        3600 IN AAAA 2001:db8::{n:x}\n        \
             IN MX 10 mail\nwww.host-{n} IN CNAME host-{n}\n_http._tcp.host-{n} IN SRV 0 5 80 host-{n}\n\
             host-{n} IN TXT \"v=spf1 ip4:192.0.2.{n} -all\"\n"
        )
    };
    let hosts = String::from_iter((0..220).map(host));
    format!("$TTL 300\n@ IN SOA ns me 1 2 3 4 5\n  IN NS ns\nns IN A 192.0.2.53\n{hosts}")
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
            .chain([aliased, &exported_manifests()]),
    ))
}

pub fn zones() -> Vec<Vec<u8>> {
    texts(&[
        include_str!("../../zones/example.test.zone"),
        "$TTL 1h\n@ IN SOA ns me ( 1 ; serial\n 2 3 4 5 )\n NS ns\n*.w 5 CNAME a\\.b\nsub NS ns.sub\nns.sub AAAA ::1\n$ORIGIN x\nt TXT \"a\\032\" b",
        "@ SOA . . 1 2 3 4 5\n_s._t SRV 1 2 3 m\nm MX 1 @\nu TYPE999 \\# 2 abcd\nc CAA 0 issue \"a\"\nh HTTPS 1 . alpn=h2\nn NAPTR 1 1 \"\" \"\" \"\" m\nd DS 1 8 2 abcd",
        "@ SOA ns me 1 1h 1d 1w 5m\n$GENERATE 1-9/2 h${1,3,x} 60 A 10.0.0.$\n$GENERATE 0-3 ${0,3,n}.r PTR h$\nd DNAME other.test.",
        "@ SOA . . 1 2 3 4 5\nl LOC 52 22 23.0 N 4 53 32.0 E -2m 1m 10m 1m\ns SVCB 1 t port=53 ipv4hint=192.0.2.1 key9=a\nf SSHFP 1 1 abcd\ni HINFO a b\nu URI 1 1 \"a\"\nt TLSA 3 1 1 abcd",
        &long_zone(),
    ])
}

pub fn messages() -> Vec<Vec<u8>> {
    small_commands()
        .into_iter()
        .flat_map(replication::fuzz::messages)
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

pub fn record_blocks() -> Vec<Vec<u8>> {
    let commands = small_commands();
    let blocks = commands.chunks(3).map(replication::fuzz::block_of);
    blocks.filter(|block| !block.is_empty()).collect()
}

pub fn history_frames() -> Vec<Vec<u8>> {
    crate::history::fuzz::frames(small_commands())
}

pub fn mirror_frames() -> Vec<Vec<u8>> {
    replication::fuzz::frames(small_commands())
}

pub fn templates() -> Vec<Vec<u8>> {
    texts(&[
        "{{ .Name }} 60 IN A 10.0.0.{{ parseInt .Group.n 16 8 }}",
        "{{ .Zone }} 9 TXT \"{{ index .Match 1 }}\"{{ if eq .Type `A` }} x{{ else }} {{ .Remote }}{{ end }}",
        "{{ .Name }} 9 TXT{{ range .Match }} {{ printf \"%3s\" . | len }}{{ end }} {{ with $a := .Class }}{{ $a }}{{ end }}",
        "{{ .Name }} 9 IN CNAME {{ slice .Name 0 2 }}.{{ .Zone }}",
    ])
}

pub fn expressions() -> Vec<Vec<u8>> {
    texts(&[
        "incidr(client_ip(), '127.0.0.0/8') && (type() in ['A', 'TXT'] || name() matches '^ip-')",
        "len(name()) * 2 - 1 in 1..30 ? name() endsWith '.test.' : not do() and bufsize() >= 512",
        "join(split(name(), '.')[1:3], '-') + name()[-2:] != upper(trimSuffix(name(), '.'))",
        "indexOf(replace(name(), '.', '--'), 'x') < int('12') || metadata('a/b') == string(size())",
    ])
}

pub fn https_requests() -> Vec<Vec<u8>> {
    let query = crate::testing::random::query("web.x.svc.cluster.local", 1);
    let path = format!("/dns-query?dns={}", URL_SAFE_NO_PAD.encode(&query));
    let post = |header: &str| format!("POST /dns-query HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n");
    let whole = post(&format!("Content-Length: {}", query.len()));
    let chunked = post("Transfer-Encoding: chunked") + &format!("{:x}\r\n", query.len());

    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        let head = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
        [&head, payload].concat()
    };
    // HPACK's static table has the methods, the scheme, and the name of the path.
    let headers =
        |method: u8, path: &str| [&[method, 0x87, 4, path.len() as u8], path.as_bytes()].concat();
    let (data, head, settings, end_stream, end_headers) = (0, 1, 4, 1, 4);
    let second_version = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(settings, 0, 0, &[]),
        frame(head, end_headers | end_stream, 1, &headers(0x82, &path)),
        frame(head, end_headers, 3, &headers(0x83, "/dns-query")),
        frame(data, end_stream, 3, &query),
    ];
    vec![
        format!("GET {path} HTTP/1.1\r\nHost: a\r\nAccept: application/dns-message\r\n\r\n").into(),
        [whole.as_bytes(), &query].concat().repeat(2),
        [chunked.as_bytes(), &query, b"\r\n0\r\n\r\n"].concat(),
        second_version.concat(),
    ]
}
