//! The switch that carries every connection that a server opens, with delay, loss and partitions.
//!
//! As in TCP, what is lost is sent again after a pause that doubles each time. So a connection is
//! slow to come back after a long cut.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::host::Host;

/// preload/sockets.c sends connections here.
const SWITCH: &str = "127.0.0.1:1";
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// After so many in a row, the connection is given up.
const RETRIES: u32 = 9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    Cut,
    /// Each piece of data takes up to this long.
    Delay(Duration),
    /// The share of the pieces that are lost.
    Loss(f64),
}

/// Says whether connections that the first host opens to the second are affected.
type Links = Box<dyn Fn(Host, Host) -> bool>;

#[derive(Default)]
pub struct Network {
    hosts: RefCell<BTreeMap<IpAddr, Host>>,
    troubles: RefCell<BTreeMap<u64, (Trouble, Links)>>,
    last_number: Cell<u64>,
}

/// The trouble ends when this is dropped.
pub struct Lasting<'a>(&'a Network, u64);

impl Drop for Lasting<'_> {
    fn drop(&mut self) {
        self.0.troubles.borrow_mut().remove(&self.1);
    }
}

impl Network {
    pub async fn start() -> Rc<Self> {
        let network = Rc::new(Self::default());
        network.attach(Ipv4Addr::LOCALHOST, Host::TEST);
        let (own, switch) = (network.clone(), TcpListener::bind(SWITCH).await.unwrap());
        spawn_local(async move {
            loop {
                let (stream, caller) = switch.accept().await.unwrap();
                spawn_local(own.clone().carry(stream, caller.ip()));
            }
        });
        network
    }

    pub fn attach(&self, address: Ipv4Addr, host: Host) {
        self.hosts.borrow_mut().insert(address.into(), host);
    }

    /// Nothing answers at that address from now on.
    pub fn detach(&self, address: Ipv4Addr) {
        self.hosts.borrow_mut().remove(&address.into());
    }

    #[must_use]
    pub fn inflict(
        &self,
        trouble: Trouble,
        links: impl Fn(Host, Host) -> bool + 'static,
    ) -> Lasting<'_> {
        self.last_number.update(|last| last + 1);
        let number = self.last_number.get();
        (self.troubles.borrow_mut()).insert(number, (trouble, Box::new(links)));
        Lasting(self, number)
    }

    fn troubles_of(&self, caller: Host, callee: Host) -> Vec<Trouble> {
        let troubles = self.troubles.borrow();
        let own = troubles.values().filter(|(_, links)| links(caller, callee));
        own.map(|(trouble, _)| *trouble).collect()
    }

    pub fn is_sound(&self, caller: Host, callee: Host) -> bool {
        self.troubles_of(caller, callee).is_empty()
    }

    /// How long one piece of data takes. It is `None` if the piece is lost.
    fn travel_time(&self, ends: [IpAddr; 2]) -> Option<Duration> {
        let [caller, callee] = ends.map(|end| self.hosts.borrow().get(&end).copied());
        let mut time = Duration::from_millis(fastrand::u64(..2));
        for trouble in self.troubles_of(caller?, callee?) {
            match trouble {
                Trouble::Delay(most) => time += most.mul_f64(fastrand::f64()),
                Trouble::Loss(share) if fastrand::f64() >= share => {}
                Trouble::Loss(_) | Trouble::Cut => return None,
            }
        }
        Some(time)
    }

    async fn cross(&self, ends: [IpAddr; 2]) -> io::Result<()> {
        for retry in 0..RETRIES {
            let time = self.travel_time(ends);
            // Even a sleep of no length would last until the timer's next tick.
            if time != Some(Duration::ZERO) {
                sleep(time.unwrap_or(FIRST_RETRY * (1 << retry))).await;
            }
            if time.is_some() {
                return Ok(());
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    async fn carry(self: Rc<Self>, mut near: TcpStream, caller: IpAddr) -> io::Result<()> {
        let callee = Ipv4Addr::from(near.read_u32().await?).into();
        let (port, ends) = (near.read_u16().await?, [caller, callee]);
        self.cross(ends).await?;
        let socket = TcpSocket::new_v4()?;
        socket.bind(SocketAddr::new(caller, 0))?;
        let mut far = socket.connect(SocketAddr::new(callee, port)).await?;
        let ((requests, to_caller), (replies, to_callee)) = (near.split(), far.split());
        // Not `try_join`: what is on its way in one direction still arrives if the other fails.
        let both = tokio::join!(
            self.pump(requests, to_callee, ends),
            self.pump(replies, to_caller, ends)
        );
        both.0.and(both.1)
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        ends: [IpAddr; 2],
    ) -> io::Result<()> {
        let mut piece = Vec::with_capacity(64 << 10);
        loop {
            piece.clear();
            // A reset has to cross the network too.
            let length = from.read_buf(&mut piece).await.unwrap_or(0);
            if self.cross(ends).await.is_err() || length == 0 {
                return to.shutdown().await;
            }
            to.write_all(&piece).await?;
        }
    }
}
