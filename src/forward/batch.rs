//! A query socket's system calls. Where the system can, one call does the work of several.

pub use native::{open, receive, send_all};

pub const MAX_BATCH: usize = 32;
/// A longer reply than was asked for counts as truncated, and this much of it is read.
const MAX_REPLY_BYTES: usize = 4096;

#[cfg(target_os = "linux")]
mod native {
    use std::cell::RefCell;
    use std::io::{self, IoSlice, IoSliceMut};
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg};
    use socket2::{Domain, Socket, Type};
    use tokio::io::Interest;
    use tokio::net::UdpSocket;

    use super::{MAX_BATCH, MAX_REPLY_BYTES};

    thread_local! {
        static BUFFERS: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_BATCH * MAX_REPLY_BYTES]);
    }

    /// A UDP socket that does not block.
    pub fn open(domain: Domain) -> io::Result<Socket> {
        Socket::new(domain, Type::DGRAM.nonblocking(), None)
    }

    /// There must be at most [`MAX_BATCH`].
    pub fn send_all<'a>(
        socket: &Socket,
        queries: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let queries = Vec::from_iter(queries.map(|query| [IoSlice::new(query)]));
        let (fd, mut rest) = (socket.as_raw_fd(), &queries[..]);
        while !rest.is_empty() {
            let mut headers = MultiHeaders::<()>::preallocate(rest.len(), None);
            let sent = sendmmsg(
                fd,
                &mut headers,
                rest,
                [None; MAX_BATCH],
                [],
                MsgFlags::empty(),
            )?;
            rest = &rest[sent.count().max(1)..];
        }
        Ok(())
    }

    /// Waits for a datagram, and returns it with those that have also come, up to `most` in all.
    pub async fn receive(socket: &UdpSocket, most: usize) -> io::Result<Vec<Vec<u8>>> {
        let receive = |buffers: &mut Vec<u8>| {
            let chunks = buffers.chunks_mut(MAX_REPLY_BYTES).take(most);
            let mut slices = Vec::from_iter(chunks.map(|chunk| [IoSliceMut::new(chunk)]));
            let mut headers = MultiHeaders::<()>::preallocate(slices.len(), None);
            let flags = MsgFlags::MSG_DONTWAIT;
            let messages = recvmmsg(socket.as_raw_fd(), &mut headers, &mut slices, flags, None)?;
            let lengths = Vec::from_iter(messages.map(|it| it.bytes.min(MAX_REPLY_BYTES)));
            let filled = buffers.chunks(MAX_REPLY_BYTES).zip(lengths);
            Ok(filled.map(|(it, length)| it[..length].to_vec()).collect())
        };
        // A closed port shows as an error, with nothing to read.
        let interest = Interest::READABLE | Interest::ERROR;
        (socket.async_io(interest, || BUFFERS.with_borrow_mut(receive))).await
    }
}

#[cfg(not(target_os = "linux"))]
mod native {
    use std::io;

    use socket2::{Domain, Socket, Type};
    use tokio::net::UdpSocket;

    pub fn open(domain: Domain) -> io::Result<Socket> {
        let socket = Socket::new(domain, Type::DGRAM, None)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    pub fn send_all<'a>(
        socket: &Socket,
        mut queries: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        queries.try_for_each(|query| socket.send(query).map(drop))
    }

    /// Here they come one by one.
    pub async fn receive(socket: &UdpSocket, _: usize) -> io::Result<Vec<Vec<u8>>> {
        let mut message = Vec::with_capacity(super::MAX_REPLY_BYTES);
        socket.recv_buf(&mut message).await?;
        Ok(vec![message])
    }
}
