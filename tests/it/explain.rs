//! `bcsdns explain`.

use serde_json::json;

use crate::support::dns::{self, Transport};
use crate::support::group::Group;
use crate::support::server::Home;
use crate::support::upstream::Upstream;
use crate::support::{cases, domains, endpoint, wait_for};

const OBJECTS: &str = "
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}, spec: {clusterIP: None}}
---
{kind: EndpointSlice, metadata: {name: db-1, namespace: shop, labels: {kubernetes.io/service-name: db}},
 ports: [{name: sql, port: 5432}], endpoints: [{addresses: [10.0.0.1], hostname: db-0},
  {addresses: [10.0.0.2], hostname: db-1, conditions: {ready: false}},
  {addresses: [10.0.0.3], targetRef: {name: db-2}, conditions: {ready: false, terminating: true}}]}
---
{apiVersion: v1, kind: Service, metadata: {name: idle, namespace: shop}, spec: {clusterIP: None}}
---
{kind: EndpointSlice, metadata: {name: lone, namespace: shop, labels: {kubernetes.io/service-name: lone}}}
---
{apiVersion: v1, kind: Service, metadata: {name: broken, namespace: shop}, spec: {clusterIP: 10.0.0.300}}
---
{apiVersion: v1, kind: Service, metadata: {name: site, namespace: shop}, spec: {type: ExternalName, externalName: www.example.org}}
---
{kind: endpoint, metadata: {name: web, namespace: games}, eps: [{containerIP: 10.0.0.4}, {networkMode: none, targetRef: {name: quiet}}]}
---
{kind: service, metadata: {name: all, namespace: games}, spec: {type: ClusterIP, clusterIP: [web.games.svc, gone.games.svc]}}
";

#[test]
fn it_gives_the_rule_the_objects_what_was_left_out_and_the_nearest_names() {
    let (home, upstream) = (Home::new(), Upstream::start());
    home.write("zones/a.yaml", OBJECTS);
    home.write(
        "zones/b.yaml",
        "{kind: endpoint, metadata: {name: web, namespace: games}, eps: []}",
    );
    home.write(
        "zones/z.test.zone",
        "@ 60 SOA ns me 1 2 3 4 5\nmail A 10.0.0.5\n*.w CNAME mail",
    );
    let server = home.serve_corefile(&format!(
        ". {{\nrewrite name old.test mail.z.test\nhosts /dev/null {{\n10.0.0.6 h.test\nfallthrough\n}}\nkubernetes cluster.local in-addr.arpa\n\
         bcsscheduler bcs.com {{\nfallthrough\n}}\nbcscustom bcscustom.com {{\nfallthrough\n}}\nforward example.org {}\ncache\n}}",
        upstream.flag()
    ));
    domains::write(
        server.http,
        "job",
        &json!([{"alias": "a", "host": "10.0.0.7"}]),
    );
    let whole = "answer NOERROR for db.shop.svc.cluster.local. A
db.shop.svc.cluster.local. 5 IN A 10.0.0.1

name db.shop.svc.cluster.local.
rule endpoints: A headless Service's name has its ready endpoints.
objects zones a.yaml/EndpointSlice/shop/db-1
zones a.yaml/Service/shop/db
left out db-1 10.0.0.2: it is not ready
db-2 10.0.0.3: it is terminating

age zones ";
    let text = server.run("explain db.shop.svc.cluster.local");
    assert!(text.starts_with(whole), "{text}");

    // `K` is the cluster's suffix for services. The parts must come in this order.
    let table = "\
        db.shop.K aaaa       => NOERROR | It has no AAAA record, only A, SRV.
        bd.shop.K            => NXDOMAIN | No service bd is held in the namespace shop | nearest db.shop.K.
        db.shpo.K            => There is no namespace shpo | nearest db.shop.K.
        db.games.K           => nearest db.shop.K.
        db.shop.games.K      => nearest db.shop.K.
        db-1.db.shop.K       => no ready endpoint named db-1 | db-1 10.0.0.2: it is not ready | nearest db-0.db.shop.K.
        _sq._tcp.db.shop.K SRV => no such port | nearest _sql._tcp.db.shop.K.
        idle.shop.K          => no cluster IP and no ready endpoint | Service/shop/idle
        lone.shop.K          => EndpointSlices, but no Service
        broken.shop.K        => NXDOMAIN | rejected a.yaml/Service/shop/broken | 10.0.0.300
        1-2-3-4.shop.pod.cluster.local => Pod names are off
        site.shop.K          => 198.51.100.1 | external-name | name www.example.org. | forward | is up | cache miss
        www.example.org      => cache hit
        www.example.org --client 203.0.113.1 => REFUSED | --allow-forwarding lacks this client
        web.games            => It is a short name | b.yaml/BcsEndpoint/games/web, ignored for zones a.yaml | quiet: its networkMode is none
        db.shop              => no-upstream | nearest db.shop.K.
        all.games.svc        => 10.0.0.4 | cluster-ip | name web.games.svc. | endpoints | name gone.games.svc. | absent
        10.0.0.1             => 1.0.0.10.in-addr.arpa. PTR | db-0.db.shop.K. | address | Service/shop/db
        10.9.9.9             => NXDOMAIN | No service or ready endpoint has this address
        10.0.0.2             => NXDOMAIN | db-1 10.0.0.2: it is not ready
        db.shop.svc          => Short names are for BCS services | nearest db.shop.K.
        db.shop.K AXFR       => REFUSED | Transfers
        a.example.shop.K     => search list
        old.test             => 10.0.0.5 | makes it mail.z.test. | master file of z.test. has it | objects zones z.test.zone
        x.w.z.test           => has a wildcard | name mail.z.test.
        mial.z.test          => lacks it | nearest mail.z.test.
        h.test               => 10.0.0.6 | hosts has it
        job.bcscustom.com    => 10.0.0.7 | objects custom-domains job.bcscustom.com. a.job
        jbo.bcscustom.com    => No custom domain | nearest job.bcscustom.com.";
    for row in table.replace(".K", ".svc.cluster.local").lines() {
        let (question, parts) = row.split_once("=>").unwrap();
        let text = server.run(&format!("explain {}", question.trim()));
        let rest = parts.split(" | ").try_fold(text.as_str(), |rest, part| {
            Some(rest.split_once(part.trim())?.1)
        });
        assert!(rest.is_some(), "{row}\n{text}");
    }
}

#[test]
fn its_answer_is_the_one_that_a_query_gets() {
    let home = Home::new();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    home.write("zones/kubernetes.yaml", cases::KUBERNETES_MANIFEST);
    let server = home.serve_zones(&cases::FLAGS);
    for row in cases::BCS
        .lines()
        .chain(cases::KUBERNETES.lines())
        .filter(|row| !row.starts_with('#'))
    {
        let words = Vec::from_iter(row.split_whitespace());
        let reply = dns::send(
            server.dns[0],
            Transport::Tcp,
            &dns::query(words[0], words[1]),
        );
        let it = server.json(&format!("/v1/explain?name={}&type={}", words[0], words[1]));
        assert_eq!(
            it["rcode"],
            dns::describe(&reply).split(' ').next().unwrap(),
            "{row}"
        );
        let answers = it["answers"].as_array().unwrap();
        assert!(
            answers.len() == reply.answers.len()
                && reply.answers.iter().all(|each| answers.contains(
                    &each
                        .to_string()
                        .replace(words[0], &words[0].to_lowercase())
                        .into()
                )),
            "{row}: {it}"
        );
        assert_eq!(
            it["steps"][0]["rule"] == "absent",
            it["rcode"] == "NXDOMAIN" && answers.is_empty(),
            "{row}: {it}"
        );
    }
}

#[test]
fn a_follower_knows_what_the_leader_rejected() {
    let group = Group::new(&["--zones", "zones"]).of_three();
    group
        .home
        .write("zones/web.yaml", endpoint("web", &["192.0.2.1", "bad"]));
    let follower = &group.nodes[&group.others(&group.settled(3))[0]];
    wait_for(true, || {
        follower
            .run("explain web.shop")
            .contains("rejected web.yaml/BcsEndpoint/shop/web: ")
    });
}
