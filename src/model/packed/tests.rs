use std::net::IpAddr;

use fastrand::Rng;

use super::*;
use crate::model::{
    Claim, Endpoint, EndpointSet, Labels, LeftOut, Name, ObjectId, Omission, Phase, Platform, Pod,
    PodMark, Port, ServiceSpec, Standing, Tenancy,
};

/// Any text, such as an id.
fn word(random: &mut Rng) -> String {
    let words = ["", "a", "web", "shop", "tcp", "udp", "é", &"x".repeat(200)];
    words[random.usize(..words.len())].into()
}

fn label(random: &mut Rng) -> Label {
    let labels = ["a", "web", "shop", "tcp", "udp", &"x".repeat(63)];
    one_of(random, &labels).parse().unwrap()
}

fn maybe<T>(random: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Option<T> {
    random.bool().then(|| make(random))
}

fn some<T>(random: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Box<[T]> {
    let count = [0, 0, 1, 1, 2, 40][random.usize(..6)];
    (0..count).map(|_| make(random)).collect()
}

fn one_of<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn address(random: &mut Rng) -> IpAddr {
    match random.bool() {
        true => random.u32(..).to_be_bytes().into(),
        false => random.u128(..).to_be_bytes().into(),
    }
}

fn time(random: &mut Rng) -> Timestamp {
    Timestamp(random.u64(..) >> random.u32(..64))
}

fn name(random: &mut Rng) -> Name {
    one_of(random, &["a.test", "b"]).parse().unwrap()
}

fn labels(random: &mut Rng) -> Labels {
    Labels::from_stored(maybe(random, word).as_deref())
}

fn port(random: &mut Rng) -> Port {
    Port {
        name: maybe(random, label),
        protocol: label(random),
        number: random.u16(1..).try_into().unwrap(),
    }
}

fn object(random: &mut Rng, id: &str) -> Object {
    use {Omission as O, Phase as P, Standing as S};
    let claim = Claim {
        platform: one_of(random, &Platform::ALL),
        namespace: label(random),
        name: label(random),
        standing: one_of(random, &[S::Own, S::Neighbour, S::Foreign]),
        labels: labels(random),
        exported: random.bool(),
    };
    match random.u8(..4) {
        0 => Object::Service(ServiceSpec {
            claim,
            addresses: some(random, address),
            aliases: some(random, name),
            external_name: maybe(random, name),
            ports: some(random, port),
        }),
        1 => Object::Endpoints(EndpointSet {
            claim,
            endpoints: some(random, |random| Endpoint {
                address: address(random),
                hostname: maybe(random, label),
                reverse: random.bool(),
                ports: some(&mut Rng::with_seed(random.u64(..4)), port),
                pod: PodMark::of(&word(random)),
            }),
            ports: some(random, port),
            left_out: some(random, |random| LeftOut {
                address: maybe(random, address),
                name: word(random).into(),
                why: one_of(
                    random,
                    &[O::NotReady, O::Terminating, O::NoNetwork, O::NoAddress],
                ),
            }),
        }),
        2 => Object::Namespace(label(random)),
        _ => Object::Pod(Pod {
            id: ObjectId::new(maybe(random, word).unwrap_or(id.into())),
            node: word(random).into(),
            phase: one_of(
                random,
                &[P::Pending, P::Running, P::Succeeded, P::Failed, P::Unknown],
            ),
            owner: word(random).into(),
            labels: labels(random),
            values: labels(random),
            host_network: random.bool(),
            searches_as_usual: random.bool(),
            tenancies: some(random, |random| Tenancy {
                address: address(random),
                since: time(random),
                until: maybe(random, time),
                unseen: random.u32(..),
            }),
            created: time(random),
            deleted: maybe(random, time),
        }),
    }
}

#[test]
fn any_object_comes_back_as_it_was_packed_and_as_it_was_written() {
    let (mut random, mut block, mut all) = (Rng::with_seed(1), Vec::new(), Vec::new());
    for _ in 0..5000 {
        let id = format!("{}/{}", word(&mut random), word(&mut random));
        let object = object(&mut random, &id);
        let packed = Packed::new(&id, &object);
        assert_eq!((packed.id(), packed.to_object()), (&*id, object));
        for _ in 0..random.u8(1..3) {
            packed.write(&mut block, all.last());
            all.push(packed.clone());
        }
    }
    let (mut rest, mut previous) = (Cursor(&block), None);
    for expected in all {
        previous = Packed::read(&mut rest, previous.as_ref());
        assert_eq!(previous, Some(expected));
    }
    assert!(rest.0.is_empty());
}

#[test]
fn garbled_bytes_are_refused_or_give_an_object_that_a_peer_would_take() {
    let (mut random, mut taken) = (Rng::with_seed(2), 0);
    for _ in 0..20_000 {
        let mut bytes = Vec::new();
        Packed::new("shop/web", &object(&mut random, "shop/web")).write(&mut bytes, None);
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        if let Some(packed) = Packed::read(&mut Cursor(&bytes), None) {
            let object = packed.unpack().unwrap();
            assert_eq!(
                rmp_serde::from_slice::<Object>(&encode(&object)).unwrap(),
                object
            );
            taken += 1;
        }
    }
    assert!((1000..19_000).contains(&taken), "{taken}");
}

#[test]
fn a_slice_of_three_endpoints_takes_49_bytes_with_its_id() {
    let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    let object = crate::testing::endpoints("team-1/service-1", &addresses);
    assert_eq!(Packed::new("team-1/service-1-abcde", &object).size(), 49);
}

#[test]
fn replicas_share_their_labels_and_other_pods_do_not() {
    let pod = |id: &str, app: &str| {
        let labels = Labels::from_iter([("app", app)]);
        let pod = Pod {
            labels,
            ..Pod::new(ObjectId::new(id))
        };
        Packed::new(id, &Object::Pod(pod))
    };
    let (first, other) = (pod("n/a/1", "a"), pod("n/b/1", "b"));
    let replica = pod("n/a/2", "a").beside([&other, &first]);
    assert_eq!(replica, pod("n/a/2", "a"));
    let labels = |pod: &Packed| std::ptr::from_ref(pod.pod().unwrap().labels());
    assert_eq!(labels(&replica), labels(&first));
    assert_eq!(other.clone().beside([&first]).address(), other.address());
}
