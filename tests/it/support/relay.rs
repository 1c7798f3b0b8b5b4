//! A balancer in front of the API server that can hold watches open while passing nothing on.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
struct State {
    /// How many watches have begun.
    watches: AtomicUsize,
    /// The watches up to this number are dead.
    dead_up_to: AtomicUsize,
    closed: AtomicBool,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Relay {
    pub fn to(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<State>::default());
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.closed.load(SeqCst) {
                    return;
                }
                if let Ok(server) = TcpStream::connect(upstream) {
                    relay(client, server, &shared);
                }
            }
        });
        Self { address, state }
    }

    pub fn watches(&self) -> usize {
        self.state.watches.load(SeqCst)
    }

    pub fn silence_current_watches(&self) {
        self.state.dead_up_to.store(self.watches(), SeqCst);
    }

    pub fn silence_all_watches(&self) {
        self.state.dead_up_to.store(usize::MAX, SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(client: TcpStream, server: TcpStream, state: &Arc<State>) {
    // The number of the watch on this connection, or 0.
    let watch = Arc::new(AtomicUsize::new(0));
    let ends = (client.try_clone().unwrap(), server.try_clone().unwrap());
    let (number, shared) = (Arc::clone(&watch), Arc::clone(state));
    thread::spawn(move || {
        pump(&ends.0, &ends.1, |request| {
            let is_watch = String::from_utf8_lossy(request).contains("watch=true");
            let next = || shared.watches.fetch_add(1, SeqCst) + 1;
            number.store(if is_watch { next() } else { 0 }, SeqCst);
            true
        });
        let _ = ends.1.shutdown(Shutdown::Both);
    });
    let state = Arc::clone(state);
    thread::spawn(move || {
        pump(&server, &client, |_| {
            !(1..=state.dead_up_to.load(SeqCst)).contains(&watch.load(SeqCst))
        });
    });
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, pass: impl Fn(&[u8]) -> bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if pass(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
            return;
        }
    }
}
