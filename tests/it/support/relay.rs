//! A balancer in front of the API server or a peer, which passes plain HTTP on until told not to.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    /// How many watches have begun.
    watches: AtomicUsize,
    /// The watches up to this number are dead.
    dead_up_to: AtomicUsize,
    expiring: AtomicBool,
    /// Requests with this text in them are swallowed.
    blocked: Mutex<Option<String>>,
    closed: AtomicBool,
    /// How long each request is held.
    delay: Mutex<Duration>,
    /// The bytes a second that all requests share, and when the link is next free.
    link: Mutex<Option<(u32, Instant)>>,
    /// The bytes a second of each connection's replies.
    reply_rate: Mutex<Option<u32>>,
}

/// Dropping it ends each connection when that next has something to pass on.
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
                    let state = Arc::clone(&shared);
                    thread::spawn(move || state.relay(&client, &server));
                }
            }
        });
        Self { address, state }
    }

    pub fn watches(&self) -> usize {
        self.state.watches.load(SeqCst)
    }

    /// They stay open, and nothing more comes through.
    pub fn silence_current_watches(&self) {
        self.state.dead_up_to.store(self.watches(), SeqCst);
    }

    pub fn silence_all_watches(&self) {
        self.state.dead_up_to.store(usize::MAX, SeqCst);
    }

    /// Ends the current watches, and has new ones ask for a version that is long gone.
    pub fn expire_watches(&self, expiring: bool) {
        self.state.expiring.store(expiring, SeqCst);
    }

    pub fn delay_requests(&self, delay: Duration) {
        *self.state.delay.lock().unwrap() = delay;
    }

    pub fn limit_requests(&self, bytes_per_second: Option<u32>) {
        *self.state.link.lock().unwrap() = bytes_per_second.map(|rate| (rate, Instant::now()));
    }

    pub fn limit_replies(&self, bytes_per_second: Option<u32>) {
        *self.state.reply_rate.lock().unwrap() = bytes_per_second;
    }

    pub fn block(&self, requests_with: Option<&str>) {
        *self.state.blocked.lock().unwrap() = requests_with.map(Into::into);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

/// Writes at the rate of replies.
struct Paced<'a>(&'a TcpStream, &'a State);

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let Some(rate) = *self.1.reply_rate.lock().unwrap() else {
            return self.0.write(bytes);
        };
        let length = bytes.len().min(rate as usize / 10);
        thread::sleep(Duration::from_secs(length as u64) / rate);
        self.0.write(&bytes[..length])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

enum Verdict {
    Pass,
    Swallow,
    HangUp,
}

impl State {
    /// Waits as the link would take to carry this many bytes.
    fn carry(&self, bytes: usize) {
        let mut arrival = Instant::now();
        if let Some((rate, free_at)) = &mut *self.link.lock().unwrap() {
            arrival = arrival.max(*free_at) + Duration::from_secs(bytes as u64) / *rate;
            *free_at = arrival;
        }
        let delay = *self.delay.lock().unwrap();
        thread::sleep(arrival.saturating_duration_since(Instant::now()) + delay);
    }

    fn relay(&self, client: &TcpStream, server: &TcpStream) {
        // The number of the watch on this connection, or 0; and whether it was made to expire.
        let (watch, doomed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let dead = || (1..=self.dead_up_to.load(SeqCst)).contains(&watch.load(SeqCst));
        let mut broken = false;
        let mut request = |bytes: &mut [u8]| {
            self.carry(bytes.len());
            let head = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]).into_owned();
            // Once part of a request is missing, nothing after it makes sense.
            broken |= (self.blocked.lock().unwrap().as_ref()).is_some_and(|t| head.contains(t));
            let is_watch = head.contains("watch=true");
            let next = || self.watches.fetch_add(1, SeqCst) + 1;
            watch.store(if is_watch { next() } else { 0 }, SeqCst);
            doomed.store(is_watch && self.expiring.load(SeqCst), SeqCst);
            if doomed.load(SeqCst) {
                let start = head.find("resourceVersion=").unwrap() + "resourceVersion=".len();
                let end = start + head[start..].find([' ', '&']).unwrap();
                bytes[start..end].fill(b'0');
                bytes[end - 1] = b'1';
            }
            if broken {
                Verdict::Swallow
            } else {
                Verdict::Pass
            }
        };
        let mut reply = |_: &mut [u8]| match watch.load(SeqCst) {
            _ if dead() => Verdict::Swallow,
            1.. if self.expiring.load(SeqCst) && !doomed.load(SeqCst) => Verdict::HangUp,
            _ => Verdict::Pass,
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                self.pump(server, Paced(client, self), &mut reply);
                if !dead() {
                    let _ = client.shutdown(Shutdown::Both);
                }
            });
            self.pump(client, server, &mut request);
            let _ = server.shutdown(Shutdown::Both);
        });
    }

    fn pump(
        &self,
        mut from: &TcpStream,
        mut to: impl Write,
        judge: &mut dyn FnMut(&mut [u8]) -> Verdict,
    ) {
        let _ = from.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            match judge(&mut buffer[..length]) {
                _ if self.closed.load(SeqCst) => return,
                Verdict::Pass if to.write_all(&buffer[..length]).is_ok() => {}
                Verdict::Swallow => {}
                Verdict::Pass | Verdict::HangUp => return,
            }
        }
    }
}
