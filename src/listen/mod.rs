//! Listening on TCP, for DNS and HTTP alike: binding with a useful error, and accepting forever.

mod connections;
mod credentials;
mod options;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

pub use connections::{Activity, ConnectionPermit, Connections};
pub use credentials::{ClientAuth, Credentials, TlsSettings};
pub use options::{Limits, ListenerOptions, Scheme};

const BACKLOG: i32 = 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const PAUSE_AFTER_SHEDDING: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {}", self.advice())]
pub struct BindError {
    pub address: SocketAddr,
    /// The flag or directive that sets the address.
    pub flag: &'static str,
    pub cause: io::Error,
}

impl BindError {
    fn advice(&self) -> String {
        let remedy = match self.cause.kind() {
            io::ErrorKind::AddrInUse => "stop the program that has the port, or ",
            io::ErrorKind::PermissionDenied => "grant CAP_NET_BIND_SERVICE, or ",
            _ => "",
        };
        format!("{remedy}choose another address with {}", self.flag)
    }
}

/// `address`, or on a machine without IPv6, every IPv4 address in place of every address.
pub fn usable(address: SocketAddr) -> SocketAddr {
    let lacks_ipv6 = || Socket::new(Domain::IPV6, Type::DGRAM, None).is_err();
    match address.is_ipv6() && address.ip().is_unspecified() && lacks_ipv6() {
        true => (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        false => address,
    }
}

/// An unbound socket for `address`. With `dual_stack`, `[::]` takes IPv4 clients too.
pub fn socket(address: SocketAddr, kind: Type, dual_stack: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    Ok(socket)
}

pub fn bind_tcp(address: SocketAddr, dual_stack: bool) -> io::Result<std::net::TcpListener> {
    let socket = socket(address, Type::STREAM, dual_stack)?;
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// A connection, which counts against its listener's limit until this is dropped.
pub struct Connection {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub seat: ConnectionPermit,
}

/// The next connection. At the limit or out of descriptors, it has another one closed and calls
/// `on_shed`, or else waits. No error ends it: a listener that ran out of descriptors works again
/// when some are closed. It returns `None` only if the limit's semaphore is closed.
pub async fn accept(
    listener: &TcpListener,
    connections: &Arc<Connections>,
    on_shed: impl Fn(),
) -> Option<Connection> {
    let make_room = || connections.shed_one().then(&on_shed).is_some();
    let limit = &connections.limit;
    let mut reported = false;
    let (stream, peer) = loop {
        let error = match listener.accept().await {
            Ok(accepted) => break accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => error,
        };
        if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) && make_room() {
            sleep(PAUSE_AFTER_SHEDDING).await;
            continue;
        }
        if !std::mem::replace(&mut reported, true) {
            tracing::warn!(%error, "cannot accept connections; retrying");
        }
        sleep(PAUSE_AFTER_ERROR).await;
    };
    let permit = loop {
        if limit.available_permits() == 0 {
            make_room();
        }
        if let Ok(permit) = timeout(PAUSE_AFTER_ERROR, Arc::clone(limit).acquire_owned()).await {
            break permit.ok()?;
        }
    };
    // Fails only on a connection that is already dead, as its first read will show.
    let _ = stream.set_nodelay(true);
    let seat = connections.seat(peer.ip(), permit);
    Some(Connection { stream, peer, seat })
}
