//! A closed-loop UDP client, cheap enough to saturate a server on another core.

use std::io::{IoSlice, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use hickory_server::proto::op::ResponseCode;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmmsg};

use crate::Result;

const BATCH: usize = 32;
/// Queries without a reply. Small enough for default socket buffers, so none should be lost.
const WINDOW: usize = 160;
const LOSS_TIMEOUT: Duration = Duration::from_millis(250);

/// Asks `queries` in turn, and returns how many replies came. Each must have the `expected` code.
pub fn run(
    server: SocketAddr,
    queries: &[Vec<u8>],
    expected: ResponseCode,
    duration: Duration,
) -> Result<usize> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(LOSS_TIMEOUT))?;
    let fd = socket.as_raw_fd();
    let headers = || MultiHeaders::<SockaddrIn>::preallocate(BATCH, None);
    let (mut outgoing, mut incoming) = (headers(), headers());
    let packets: Vec<_> = queries.iter().map(|query| [IoSlice::new(query)]).collect();
    let mut batches = packets.chunks(BATCH).cycle();
    let mut buffers = [[0; 512]; BATCH];

    let (end, mut open, mut replies, mut lost) = (Instant::now() + duration, 0, 0, 0);
    loop {
        while open + BATCH <= WINDOW && Instant::now() < end {
            let batch = batches.next().ok_or("no queries")?;
            let flags = MsgFlags::empty();
            open += sendmmsg(fd, &mut outgoing, batch, [None; BATCH], [], flags)?.count();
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
            Ok(received) => received.count(),
            Err(Errno::EAGAIN) => {
                lost += std::mem::take(&mut open);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        if buffers[..count]
            .iter()
            .any(|r| r[3] & 0x0f != expected.low())
        {
            return Err(format!("{server} did not answer {expected:?}").into());
        }
        (open, replies) = (open.saturating_sub(count), replies + count);
    }
    match lost * 1000 < replies {
        true => Ok(replies),
        false => Err(format!("{server} lost {lost} queries and answered {replies}").into()),
    }
}
