//! Ethernet frames around DNS messages, with sums that owe nothing to the program's code.

use std::net::{IpAddr, SocketAddr};

const ETHERNET_LEN: usize = 14;
const POD: [u8; 6] = [2, 0, 0, 0, 0, 1];
const NODE: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// The Service's address for IPv4, and that for IPv6.
pub fn services() -> [IpAddr; 2] {
    ["10.96.0.10", "fd00:96::10"].map(|it| it.parse().unwrap())
}

pub fn service_for(client: SocketAddr) -> SocketAddr {
    (services()[usize::from(client.is_ipv6())], 53).into()
}

pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes.chunks(2).map(word).sum::<u32>();
    (!((sum - 1) % 0xffff + 1) as u16).to_be_bytes()
}

fn octets(address: SocketAddr) -> Vec<u8> {
    match address.ip() {
        IpAddr::V4(short) => short.octets().into(),
        IpAddr::V6(long) => long.octets().into(),
    }
}

/// Where the UDP header is in a frame from or to `client`.
pub fn udp_at(client: SocketAddr) -> usize {
    ETHERNET_LEN + if client.is_ipv6() { 40 } else { 20 }
}

/// Gives an IPv4 header the checksum of what it has now.
pub fn seal_ipv4(frame: &mut [u8]) {
    frame[24..26].fill(0);
    let sum = checksum(&frame[ETHERNET_LEN..][..4 * usize::from(frame[ETHERNET_LEN] & 15)]);
    frame[24..26].copy_from_slice(&sum);
}

fn build(macs: [[u8; 6]; 2], (from, to): (SocketAddr, SocketAddr), message: &[u8]) -> Vec<u8> {
    let (length, addresses) = (
        8 + message.len() as u16,
        [octets(from), octets(to)].concat(),
    );
    let mut udp = [from.port(), to.port(), length, 0]
        .map(u16::to_be_bytes)
        .concat();
    udp.extend(message);
    let sum = checksum(&[&addresses[..], &[0, 17], &length.to_be_bytes(), &udp].concat());
    udp[6..8].copy_from_slice(&if sum == [0; 2] { [0xff; 2] } else { sum });
    let ip = match from.is_ipv6() {
        true => [0x86dd, 0x6000, 0, length, 0x1140].to_vec(),
        false => [0x0800, 0x4500, 20 + length, 0, 0x4000, 0x4011, 0].to_vec(),
    };
    let ip = Vec::from_iter(ip.into_iter().flat_map(u16::to_be_bytes));
    let mut frame = [macs.concat(), ip, addresses, udp].concat();
    if from.is_ipv4() {
        seal_ipv4(&mut frame);
    }
    frame
}

pub fn query_to(client: SocketAddr, server: SocketAddr, message: &[u8]) -> Vec<u8> {
    build([NODE, POD], (client, server), message)
}

pub fn query(client: SocketAddr, message: &[u8]) -> Vec<u8> {
    query_to(client, service_for(client), message)
}

/// The message in a reply, every other byte of which must be right.
#[track_caller]
pub fn message_in(frame: &[u8], client: SocketAddr) -> Vec<u8> {
    let message = &frame[udp_at(client) + 8..];
    let expected = build([POD, NODE], (service_for(client), client), message);
    assert_eq!(frame, expected);
    message.into()
}
