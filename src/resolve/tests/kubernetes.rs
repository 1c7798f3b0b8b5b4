use super::*;

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: bare}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop},
 spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: lonely, namespace: prod}, spec: {clusterIP: 10.96.0.2}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: prod}, spec: {clusterIP: None}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias, namespace: prod},
 spec: {type: ExternalName, externalName: vip.shop.svc.cluster.local.}}
---
{apiVersion: v1, kind: Service, metadata: {name: self, namespace: prod},
 spec: {type: ExternalName, externalName: self.prod.svc.c.bcs.com}}
";

/// A slice, in a file of its own, of the service `namespace/name`.
fn slice(rig: &mut Rig, id: &str, service: &str, endpoints: &str) {
    let (namespace, name) = service.split_once('/').unwrap();
    let text = format!(
        "{{kind: EndpointSlice, endpoints: [{endpoints}], ports: [{{name: sql, port: 5432}}], \
         metadata: {{name: s, namespace: {namespace}, labels: {{kubernetes.io/service-name: {name}}}}}}}"
    );
    rig.apply(write("api", file(&format!("{id}.yaml"), &text)));
}

fn mixed(options: Options) -> Rig {
    let mut rig = rig_with(options);
    rig.apply(write("api", file("k.yaml", OBJECTS)));
    slice(&mut rig, "web", "shop/web", "{addresses: [10.1.0.9]}");
    rig
}

#[test]
fn both_kinds_answer_under_both_suffixes_and_each_wins_under_its_own() {
    let mut rig = mixed(options());
    slice(&mut rig, "orphan", "shop/vip", "{addresses: [10.1.0.8]}");
    check(
        &rig,
        "web.shop.svc.K A              => NOERROR 10.96.0.1
         web.shop.svc.Z A              => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9
         web-0.web.shop.svc.K A        => NXDOMAIN soa K. 5
         lonely.prod.svc.Z A           => NOERROR 10.96.0.2
         prod.svc.Z A                  => NOERROR soa Z. 5
         vip.shop.svc.K A              => NOERROR 203.0.113.1
         _api._tcp.vip.shop.svc.K SRV  => NOERROR 0 100 443 vip.shop.svc.K. with vip.shop.svc.K. 203.0.113.1
         8.0.1.10.in-addr.arpa PTR     => REFUSED
         dns-version.K TXT             => NOERROR 1.1.0
         K NS                          => NOERROR ns.dns.K. with ns.dns.K. 127.0.0.1",
    );
}

#[test]
fn wildcards_and_short_names_reach_no_kubernetes_service() {
    check(
        &mixed(options()),
        "*.prod.svc.Z A     => NXDOMAIN soa Z. 5
         lonely.*.svc.Z A   => NXDOMAIN soa Z. 5
         *.shop.svc.K A     => NXDOMAIN soa K. 5
         *.*.svc.Z A        => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9, 192.0.2.66, 203.0.113.1
         lonely.prod.svc A  => NXDOMAIN soa svc. 5
         lonely.prod A      => REFUSED",
    );
}

#[test]
fn pods_that_share_a_hostname_both_answer_and_an_address_lasts_until_its_last_slice_drops_it() {
    let mut rig = mixed(options());
    let (one, two) = (
        "{addresses: [10.1.0.1], hostname: h}",
        "{addresses: [10.1.0.2], hostname: h}",
    );
    slice(&mut rig, "a", "prod/db", &format!("{one}, {two}"));
    slice(&mut rig, "b", "prod/db", one);
    let pointer = "1.0.1.10.in-addr.arpa PTR => NOERROR h.db.prod.svc.K.";
    check(&rig, pointer);
    check(
        &rig,
        "db.prod.svc.K A             => NOERROR 10.1.0.1, 10.1.0.2
         h.db.prod.svc.K A           => NOERROR 10.1.0.1, 10.1.0.2
         10-1-0-1.db.prod.svc.K A    => NXDOMAIN soa K. 5
         h.db.prod.svc.K SRV         => NOERROR 0 100 5432 h.db.prod.svc.K. with h.db.prod.svc.K. 10.1.0.1 with h.db.prod.svc.K. 10.1.0.2",
    );
    slice(&mut rig, "a", "prod/db", "");
    check(&rig, "db.prod.svc.K A => NOERROR 10.1.0.1");
    check(&rig, pointer);
    slice(&mut rig, "b", "prod/db", "");
    check(
        &rig,
        "db.prod.svc.K A => NXDOMAIN soa K. 5\n 1.0.1.10.in-addr.arpa PTR => REFUSED",
    );
}

#[test]
fn an_endpoints_dashed_name_is_a_host_name_that_leads_back_to_it() {
    let mut rig = mixed(options());
    slice(&mut rig, "a", "prod/db", "{addresses: ['fd00::']}");
    check(
        &rig,
        "db.prod.svc.K SRV            => NOERROR 0 100 5432 fd00--0.db.prod.svc.K. with fd00--0.db.prod.svc.K. fd00::
         fd00--0.db.prod.svc.K AAAA   => NOERROR fd00::",
    );
}

#[test]
fn a_slice_cannot_take_the_reverse_name_of_a_cluster_ip() {
    let mut rig = mixed(options());
    slice(&mut rig, "a", "prod/db", "{addresses: [10.96.0.1]}");
    check(
        &rig,
        "1.0.96.10.in-addr.arpa PTR  => NOERROR web.shop.svc.K.
         9.0.1.10.in-addr.arpa PTR   => NOERROR 10-1-0-9.web.shop.svc.K.",
    );
}

#[test]
fn an_external_name_is_a_cname_for_every_type_and_has_nothing_below_it() {
    let mut rig = mixed(options());
    slice(&mut rig, "a", "prod/alias", "{addresses: [10.1.0.1]}");
    check(
        &rig,
        "alias.prod.svc.K A            => NOERROR vip.shop.svc.K., 203.0.113.1
         alias.prod.svc.K AAAA         => NOERROR vip.shop.svc.K. soa K. 5
         alias.prod.svc.K CNAME        => NOERROR vip.shop.svc.K.
         10-1-0-1.alias.prod.svc.K A   => NXDOMAIN soa K. 5
         self.prod.svc.K A             => SERVFAIL",
    );
}

#[test]
fn pod_names_need_a_namespace_that_is_declared_or_has_a_service() {
    let mut rig = mixed(options());
    check(
        &rig,
        "10-0-0-1.bare.pod.K A     => NOERROR 10.0.0.1
         fd00--1.prod.pod.K AAAA   => NOERROR fd00::1
         10-0-0-1.bare.pod.K AAAA  => NOERROR soa K. 5
         bare.pod.K A              => NOERROR soa K. 5
         bare.svc.K A              => NOERROR soa K. 5
         10-0-0.bare.pod.K A       => NXDOMAIN soa K. 5
         10-0-0-1.absent.pod.K A   => NXDOMAIN soa K. 5
         10-0-0-1.bare.pod.Z A     => NXDOMAIN soa Z. 5",
    );
    rig.apply(write("api", [delete("k.yaml/Namespace//bare")]));
    check(&rig, "bare.svc.K A => NXDOMAIN soa K. 5");
}

#[test]
fn pod_names_and_services_without_endpoints_can_be_denied() {
    let options = Options {
        pods: PodNames::Disabled,
        ignore_empty_services: true,
        ..options()
    };
    check(
        &mixed(options),
        "10-0-0-1.bare.pod.K A   => NXDOMAIN soa K. 5
         bare.pod.K A            => NXDOMAIN soa K. 5
         lonely.prod.svc.K A     => NXDOMAIN soa K. 5
         web.shop.svc.K A        => NOERROR 10.96.0.1
         alias.prod.svc.K CNAME  => NOERROR vip.shop.svc.K.",
    );
}

#[test]
fn of_an_addresses_reverse_names_the_hostname_in_a_headless_service_comes_first() {
    let mut rig = mixed(options());
    slice(
        &mut rig,
        "a",
        "prod/db",
        "{addresses: [10.1.0.9], hostname: zookeeper-0}",
    );
    slice(
        &mut rig,
        "b",
        "prod/lonely",
        "{addresses: [10.1.0.9], hostname: a}",
    );
    check(
        &rig,
        "9.0.1.10.in-addr.arpa PTR => NOERROR zookeeper-0.db.prod.svc.K., a.lonely.prod.svc.K., 10-1-0-9.web.shop.svc.K.",
    );
}

#[test]
fn no_number_of_slices_takes_the_reverse_name_of_a_cluster_ip() {
    let service = |namespace: &str, name: &str, address: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: {namespace}}}, spec: {{clusterIP: {address}}}}}"
        )
    };
    let mut rig = mixed(options());
    rig.apply(write(
        "api",
        file("own.yaml", &service("zoo", "own", "10.9.9.9")),
    ));
    for name in (0..300).map(|n| format!("s{n}")) {
        rig.apply(write(
            "api",
            file("evil.yaml", &service("evil", &name, "None")),
        ));
        slice(
            &mut rig,
            &name,
            &format!("evil/{name}"),
            "{addresses: [10.9.9.9]}",
        );
    }
    check(&rig, "9.9.9.10.in-addr.arpa PTR => NOERROR own.zoo.svc.K.");
}
