//! Clients that check every reply, and are cheap enough to saturate a server on another core.

use std::io::{BufReader, IoSlice, IoSliceMut, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use hickory_server::proto::op::ResponseCode;
use nix::errno::Errno;
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, recvmsg, sendmmsg,
    setsockopt, sockopt,
};
use nix::sys::time::TimeSpec;
use socket2::{Domain, Socket, Type};

use crate::figures::Samples;
use crate::support::dns;

const BATCH: usize = 32;
/// Queries without a reply. Small enough for default socket buffers, so none should be lost.
const WINDOW: usize = 160;
const LOSS_TIMEOUT: Duration = Duration::from_millis(500);
/// CoreDNS closes a connection after this many.
const QUERIES_PER_CONNECTION: usize = 128;

/// Goes on from round to round, so that a slow server is asked for every name too.
static ASKED: AtomicU64 = AtomicU64::new(0);

/// A query, and the code and count of answers that it must get.
#[derive(Clone)]
pub struct Case {
    pub packet: Vec<u8>,
    pub rcode: ResponseCode,
    pub answers: u8,
    /// Changes the name by a number.
    pub renew: Option<fn(&mut [u8], u64)>,
    /// The address on loopback that it comes from. Either all cases of a load have one, or none has.
    pub client: Option<Ipv4Addr>,
}

impl Case {
    fn outcome(&self) -> [u8; 2] {
        [self.rcode.low(), self.answers]
    }
}

fn outcome(reply: &[u8]) -> [u8; 2] {
    [reply[3] & 0x0f, reply[7]]
}

/// Puts IP and UDP headers in front of a query. The kernel fills in the first's length and checksum.
fn address(packet: &mut Vec<u8>, from: SocketAddrV4, to: SocketAddr) {
    let SocketAddr::V4(to) = to else {
        panic!("{to} is not IPv4");
    };
    let mut headers = [0; 28];
    (headers[0], headers[8], headers[9]) = (0x45, 64, 17);
    headers[12..20].copy_from_slice([from.ip().octets(), to.ip().octets()].as_flattened());
    let udp = [from.port(), to.port(), packet.len() as u16 + 8].map(u16::to_be_bytes);
    headers[20..26].copy_from_slice(udp.as_flattened());
    packet.splice(..0, headers);
}

/// The socket that takes the replies, and the one that sends. For many clients, the second is raw, so
/// that each query of a batch can come from another address.
fn sockets(server: SocketAddr, has_many_clients: bool) -> (UdpSocket, Socket) {
    if !has_many_clients {
        let socket = dns::udp(server);
        return (socket.try_clone().unwrap(), socket.into());
    }
    let raw = Socket::new(Domain::IPV4, Type::RAW, Some(libc::IPPROTO_RAW.into())).unwrap();
    (UdpSocket::bind("0.0.0.0:0").unwrap(), raw)
}

/// A closed loop over `cases`. Returns how many replies came.
pub fn udp(server: SocketAddr, cases: &[Case], duration: Duration) -> usize {
    let (socket, sender) = sockets(server, cases[0].client.is_some());
    socket.set_read_timeout(Some(LOSS_TIMEOUT)).unwrap();
    let (fd, port) = (socket.as_raw_fd(), socket.local_addr().unwrap().port());
    let to = match server {
        SocketAddr::V4(to) if cases[0].client.is_some() => Some(SockaddrIn::from(to)),
        _ => None,
    };
    let headers = || MultiHeaders::<SockaddrIn>::preallocate(BATCH, None);
    let (mut outgoing, mut incoming) = (headers(), headers());
    let (mut packets, mut buffers) = ([const { Vec::new() }; BATCH], [[0; 512]; BATCH]);
    let mut expected = vec![[0; 2]; 1 << 16];

    let (end, mut open, mut replies, mut lost) = (Instant::now() + duration, 0, 0, 0);
    loop {
        while open + BATCH <= WINDOW && Instant::now() < end {
            for (number, packet) in (ASKED.fetch_add(BATCH as u64, Relaxed)..).zip(&mut packets) {
                let (case, id) = (&cases[number as usize % cases.len()], number as u16);
                packet.clone_from(&case.packet);
                packet[..2].copy_from_slice(&id.to_be_bytes());
                case.renew.inspect(|renew| renew(packet, number));
                if let Some(client) = case.client {
                    address(packet, SocketAddrV4::new(client, port), server);
                }
                expected[usize::from(id)] = case.outcome();
            }
            let (batch, flags) = (
                packets.each_ref().map(|each| [IoSlice::new(each)]),
                MsgFlags::empty(),
            );
            open += sendmmsg(
                sender.as_raw_fd(),
                &mut outgoing,
                &batch,
                [to; BATCH],
                [],
                flags,
            )
            .unwrap()
            .count();
        }
        if open == 0 {
            break;
        }
        let mut slices = buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        let count = match recvmmsg(
            fd,
            &mut incoming,
            &mut slices,
            MsgFlags::MSG_WAITFORONE,
            None,
        ) {
            Err(Errno::EAGAIN) => {
                lost += std::mem::take(&mut open);
                continue;
            }
            received => received.unwrap().count(),
        };
        for reply in &buffers[..count] {
            let id = u16::from_be_bytes([reply[0], reply[1]]);
            assert_eq!(
                outcome(reply),
                expected[usize::from(id)],
                "{server}: {}",
                reply[..90].escape_ascii()
            );
        }
        (open, replies) = (open.saturating_sub(count), replies + count);
    }
    assert!(
        lost * 1000 < replies,
        "{server} lost {lost} queries and answered {replies}"
    );
    replies
}

/// Four clients, each of which connects, writes all its queries at once, and reads the replies.
/// The cases must have one outcome.
pub fn tcp(server: SocketAddr, cases: &[Case], duration: Duration) -> usize {
    let frames = |chunk: &[Case]| {
        chunk
            .iter()
            .flat_map(|case| dns::frame(&case.packet))
            .collect()
    };
    let scripts: Vec<Vec<u8>> = cases
        .chunks_exact(QUERIES_PER_CONNECTION)
        .map(frames)
        .collect();
    let end = Instant::now() + duration;
    let client = || {
        let (mut replies, mut reply) = (0, [0; 512]);
        while Instant::now() < end {
            let mut stream = BufReader::with_capacity(1 << 15, dns::tcp(server));
            let script = &scripts[ASKED.fetch_add(1, Relaxed) as usize % scripts.len()];
            stream.get_mut().write_all(script).unwrap();
            for _ in 0..QUERIES_PER_CONNECTION {
                stream.read_exact(&mut reply[..2]).unwrap();
                let length = usize::from(u16::from_be_bytes([reply[0], reply[1]]));
                stream.read_exact(&mut reply[..length]).unwrap();
                assert_eq!(outcome(&reply), cases[0].outcome());
            }
            replies += QUERIES_PER_CONNECTION;
        }
        replies
    };
    in_parallel(4, client)
}

pub fn in_parallel(threads: usize, work: impl Fn() -> usize + Sync) -> usize {
    std::thread::scope(|scope| {
        let all = Vec::from_iter((0..threads).map(|_| scope.spawn(&work)));
        all.into_iter().map(|each| each.join().unwrap()).sum()
    })
}

/// Asks one query at a time, at random moments about 0.25 ms apart, and returns the round trips in
/// µs. The kernel times each reply's arrival, so this thread's own delays do not count.
pub fn round_trips(server: SocketAddr, cases: &[Case], duration: Duration) -> Samples {
    let (socket, end): (UdpSocket, _) = (dns::udp(server), Instant::now() + duration);
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true).unwrap();
    let (mut samples, mut reply, mut control) = (Vec::new(), [0; 512], nix::cmsg_space!(TimeSpec));
    while Instant::now() < end {
        let case = &cases[ASKED.fetch_add(1, Relaxed) as usize % cases.len()];
        let sent = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        socket.send(&case.packet).unwrap();
        let mut slices = [IoSliceMut::new(&mut reply)];
        let message = recvmsg::<()>(
            socket.as_raw_fd(),
            &mut slices,
            Some(&mut control),
            MsgFlags::empty(),
        );
        let Some(ControlMessageOwned::ScmTimestampns(at)) =
            message.unwrap().cmsgs().unwrap().next()
        else {
            panic!("no timestamp");
        };
        assert_eq!(outcome(&reply), case.outcome());
        samples.push(Duration::from(at).saturating_sub(sent).as_secs_f64() * 1e6);
        std::thread::sleep(Duration::from_micros(fastrand::u64(..400)));
    }
    Samples(samples)
}

/// Asks until `name` has this address, with a pause between tries. The server need not be up yet.
pub fn await_address(server: SocketAddr, name: &str, address: Ipv4Addr, pause: Duration) {
    let (socket, started) = (dns::udp(server), Instant::now());
    socket
        .set_read_timeout(Some(Duration::from_millis(20)))
        .unwrap();
    let (packet, mut reply) = (dns::query(name, "A").to_vec().unwrap(), [0; 512]);
    // An A record's length and data.
    let wanted = [&[0, 4], &address.octets()[..]].concat();
    loop {
        let length = socket
            .send(&packet)
            .and_then(|_| socket.recv(&mut reply))
            .unwrap_or(0);
        if reply[..length]
            .windows(wanted.len())
            .any(|each| each == wanted)
        {
            return;
        }
        assert!(
            started.elapsed() < crate::support::PATIENCE,
            "{server} never gave {name} {address}"
        );
        std::thread::sleep(pause);
    }
}
