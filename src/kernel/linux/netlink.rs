//! Asks Linux about the interfaces and routes of this network namespace.

use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{NetlinkAddr, bind};
use socket2::{Domain, Socket, Type};

const HEADER_LEN: usize = 16;
/// The fixed parts of the messages about a link and a route.
const LINK_LEN: usize = 16;
const ROUTE_LEN: usize = 12;
/// The kernel sends no more at once.
const BUFFER_BYTES: usize = 32 << 10;
/// The longest wait for a reply, or for news.
const REPLY_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub is_ethernet: bool,
    /// It is a veth whose other end is in another network namespace.
    pub leads_into_a_pod: bool,
    /// The bridge that it is a port of.
    pub master: Option<u32>,
}

pub struct Netlink {
    socket: Socket,
    buffer: Vec<u8>,
    sequence: u32,
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Splits messages or attributes, each of which begins with its length.
fn items(mut rest: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = rest.get(..length(rest).filter(|length| *length >= 4)?)?;
        rest = (rest.get(item.len().next_multiple_of(4)..)).unwrap_or_default();
        Some(item)
    })
}

/// The type, sequence number and body of each.
fn messages(bytes: &[u8]) -> impl Iterator<Item = (u16, u32, &[u8])> {
    let all = items(bytes, |rest| Some(u32_at(rest, 0)? as usize));
    all.filter_map(|it| Some((u16_at(it, 4)?, u32_at(it, 8)?, it.get(HEADER_LEN..)?)))
}

fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let mut all = items(bytes, |rest| u16_at(rest, 0).map(usize::from));
    let is_it =
        |it: &&[u8]| u16_at(it, 2).is_some_and(|own| own & libc::NLA_TYPE_MASK as u16 == kind);
    all.find(is_it)?.get(4..)
}

fn read_link(body: &[u8]) -> Option<Link> {
    let attributes = body.get(LINK_LEN..)?;
    let get = |kind| attribute(attributes, kind);
    let kind = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    let name = get(libc::IFLA_IFNAME)?.strip_suffix(&[0])?;
    Some(Link {
        index: u32_at(body, 4)?,
        name: str::from_utf8(name).ok()?.into(),
        is_ethernet: u16_at(body, 2)? == libc::ARPHRD_ETHER,
        leads_into_a_pod: kind == Some(b"veth\0") && get(libc::IFLA_LINK_NETNSID).is_some(),
        master: get(libc::IFLA_MASTER).and_then(|index| u32_at(index, 0)),
    })
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        // The default protocol is that of routes and links.
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, None)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self {
            socket,
            buffer: vec![0; BUFFER_BYTES],
            sequence: 0,
        })
    }

    /// One for [`Self::news_of_links`].
    pub fn subscribe() -> io::Result<Self> {
        let (netlink, links) = (Self::open()?, NetlinkAddr::new(0, libc::RTMGRP_LINK as u32));
        bind(netlink.socket.as_raw_fd(), &links)?;
        Ok(netlink)
    }

    /// Gives `each` the bodies of the reply.
    fn ask(
        &mut self,
        (kind, flags): (u16, i32),
        body: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = Vec::from(((HEADER_LEN + body.len()) as u32).to_ne_bytes());
        request.extend(
            [kind, (libc::NLM_F_REQUEST | flags) as u16]
                .map(u16::to_ne_bytes)
                .concat(),
        );
        request.extend([self.sequence, 0].map(u32::to_ne_bytes).concat());
        request.extend(body);
        self.socket.send(&request)?;
        loop {
            let length = self.socket.read(&mut self.buffer)?;
            let own = messages(&self.buffer[..length]).filter(|it| it.1 == self.sequence);
            for (kind, _, body) in own {
                if [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&kind.into()) {
                    return match u32_at(body, 0).unwrap_or(0).cast_signed() {
                        0 => Ok(()),
                        code => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
                    };
                }
                each(body);
            }
        }
    }

    pub fn links(&mut self) -> io::Result<Vec<Link>> {
        let (mut links, request) = (Vec::new(), (libc::RTM_GETLINK, libc::NLM_F_DUMP));
        self.ask(request, &[0; LINK_LEN], |body| {
            links.extend(read_link(body))
        })?;
        Ok(links)
    }

    /// The index of the interface that a packet to `address` would leave by.
    pub fn route_to(&mut self, address: IpAddr) -> Option<u32> {
        let (family, octets) = match address {
            IpAddr::V4(short) => (libc::AF_INET, Vec::from(short.octets())),
            IpAddr::V6(long) => (libc::AF_INET6, Vec::from(long.octets())),
        };
        let mut body = vec![family as u8, 8 * octets.len() as u8];
        body.resize(ROUTE_LEN, 0);
        body.extend(
            [4 + octets.len() as u16, libc::RTA_DST]
                .map(u16::to_ne_bytes)
                .concat(),
        );
        body.extend(octets);
        let read = |body: &[u8]| u32_at(attribute(body.get(ROUTE_LEN..)?, libc::RTA_OIF)?, 0);
        let (mut found, request) = (None, (libc::RTM_GETROUTE, libc::NLM_F_ACK));
        self.ask(request, &body, |body| found = read(body)).ok()?;
        found
    }

    /// Waits a moment for links to change, and takes all such news that there is. It is `None` if
    /// none did, and else has the indexes of those that are known to have gone.
    pub fn news_of_links(&mut self) -> Option<Vec<u32>> {
        let mut news = None::<Vec<u32>>;
        loop {
            let length = match self.socket.read(&mut self.buffer) {
                Ok(length) => length,
                // Some news was lost.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => 0,
                Err(_) => break,
            };
            let gone = messages(&self.buffer[..length]).filter(|it| it.0 == libc::RTM_DELLINK);
            (news.get_or_insert_default()).extend(gone.filter_map(|it| u32_at(it.2, 4)));
            if self.socket.set_nonblocking(true).is_err() {
                break;
            }
        }
        // A socket that stays non-blocking only makes the caller look more often.
        let _ = self.socket.set_nonblocking(false);
        news
    }
}
