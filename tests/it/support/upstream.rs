//! An upstream that does what a test says, for the faults that no real server shows on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hickory_server::proto::op::{Message, MessageType, ResponseCode};
use hickory_server::proto::rr::{RData, Record};

use super::dns::{Transport, frame};
use super::kube::own_address;

const PORT: u16 = 20053;

/// A query, which can be answered now or later, and any number of times.
#[derive(Clone)]
pub struct Asked {
    pub query: Message,
    pub transport: Transport,
    pub from: SocketAddr,
    /// No other connection has had this number, though one may have had its port.
    connection: Option<usize>,
    send: Sender,
}

impl Asked {
    pub fn name(&self) -> String {
        self.query.queries[0].name().to_ascii()
    }

    pub fn reply(&self, rcode: ResponseCode) -> Message {
        let mut reply = self.query.clone();
        reply.metadata.message_type = MessageType::Response;
        reply.metadata.authentic_data = false;
        reply.metadata.response_code = rcode;
        reply
    }

    /// With one A record.
    pub fn address(&self, address: &str, ttl: u32) -> Message {
        let (mut reply, name) = (
            self.reply(ResponseCode::NoError),
            self.query.queries[0].name(),
        );
        let data = RData::A(address.parse().unwrap());
        reply
            .answers
            .push(Record::from_rdata(name.clone(), ttl, data));
        reply
    }

    pub fn send(&self, reply: &Message) {
        self.send_bytes(&reply.to_vec().unwrap());
    }

    pub fn send_bytes(&self, bytes: &[u8]) {
        (self.send)(bytes);
    }
}

type Sender = Arc<dyn Fn(&[u8]) + Send + Sync>;
type Script = Box<dyn Fn(&Asked) + Send>;

struct State {
    script: Script,
    asked: Vec<Asked>,
    connections: Vec<TcpStream>,
}

/// Its threads end with the test program.
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

fn take(state: &Mutex<State>, asked: Asked) {
    let mut state = state.lock().unwrap();
    state.asked.push(asked.clone());
    (state.script)(&asked);
}

impl Upstream {
    /// It gives every name this address, for 300 s.
    pub fn answering(address: &'static str) -> Self {
        let upstream = Self::start();
        upstream.answer_with(address, 300);
        upstream
    }

    /// Where nothing listens until [`Self::start_at`].
    pub fn vacant_address() -> SocketAddr {
        (own_address(), PORT).into()
    }

    /// Until it has another script, every name has the address 198.51.100.1 for 300 s.
    pub fn start() -> Self {
        Self::start_at(Self::vacant_address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let upstream = Self::on_udp(address);
        let (listener, shared) = (TcpListener::bind(address).unwrap(), upstream.state.clone());
        thread::spawn(move || {
            while let Ok((stream, from)) = listener.accept() {
                let (copy, shared) = (stream.try_clone().unwrap(), shared.clone());
                shared.lock().unwrap().connections.push(copy);
                thread::spawn(move || converse(&Arc::new(stream), from, &shared));
            }
        });
        upstream
    }

    pub fn without_tcp() -> Self {
        Self::on_udp(Self::vacant_address())
    }

    fn on_udp(address: SocketAddr) -> Self {
        let state = Arc::new(Mutex::new(State {
            script: Box::new(|asked| asked.send(&asked.address("198.51.100.1", 300))),
            asked: Vec::new(),
            connections: Vec::new(),
        }));
        let (socket, shared) = (Arc::new(UdpSocket::bind(address).unwrap()), state.clone());
        thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                let socket = Arc::clone(&socket);
                let asked = Asked {
                    query: Message::from_vec(&buffer[..length]).unwrap(),
                    transport: Transport::Udp,
                    from,
                    connection: None,
                    send: Arc::new(move |reply| _ = socket.send_to(reply, from)),
                };
                take(&shared, asked);
            }
        });
        Self { address, state }
    }

    pub fn flag(&self) -> String {
        self.address.to_string()
    }

    pub fn script(&self, script: impl Fn(&Asked) + Send + 'static) {
        self.state.lock().unwrap().script = Box::new(script);
    }

    pub fn answer_with(&self, address: &'static str, ttl: u32) {
        self.script(move |asked| asked.send(&asked.address(address, ttl)));
    }

    pub fn fail_with(&self, rcode: ResponseCode) {
        self.script(move |asked| asked.send(&asked.reply(rcode)));
    }

    /// Each reply takes this long, and none waits for another.
    pub fn answer_after(&self, delay: Duration) {
        self.script(move |asked| {
            let asked = asked.clone();
            thread::spawn(move || {
                thread::sleep(delay);
                asked.send(&asked.address("198.51.100.1", 300));
            });
        });
    }

    /// Never answers names that end so. It works through a connection in order, as CoreDNS does, so
    /// it answers nothing after such a name there either.
    pub fn hang_on(&self, suffix: &'static str) {
        let blocked = Mutex::new(std::collections::BTreeSet::new());
        self.script(move |asked| {
            let mut blocked = blocked.lock().unwrap();
            if asked.name().ends_with(suffix) {
                blocked.extend(asked.connection);
            } else if asked.connection.is_none_or(|each| !blocked.contains(&each)) {
                asked.send(&asked.address("198.51.100.1", 300));
            }
        });
    }

    pub fn fall_silent(&self) {
        self.script(|_| {});
    }

    /// The queries for names that end with `suffix`. A datagram that was sent again counts
    /// once. Every query on a connection counts, because two of many there may draw the same id.
    pub fn asked(&self, suffix: &str) -> Vec<Asked> {
        let (mut all, suffix) = (
            self.state.lock().unwrap().asked.clone(),
            format!("{suffix}."),
        );
        let mut seen = std::collections::BTreeSet::new();
        all.retain(|each| {
            let name = each.name();
            name.ends_with(&suffix)
                && (each.transport == Transport::Tcp
                    || seen.insert((name, each.from, each.query.metadata.id)))
        });
        all
    }

    pub fn close_connections(&self) {
        for stream in self.state.lock().unwrap().connections.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn converse(
    stream: &Arc<TcpStream>,
    from: SocketAddr,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
    let connection = Some(CONNECTIONS.fetch_add(1, Ordering::Relaxed));
    loop {
        let mut length = [0; 2];
        (&**stream).read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        (&**stream).read_exact(&mut query)?;
        let stream = Arc::clone(stream);
        let asked = Asked {
            query: Message::from_vec(&query).unwrap(),
            transport: Transport::Tcp,
            from,
            connection,
            send: Arc::new(move |reply| _ = (&*stream).write_all(&frame(reply))),
        };
        take(state, asked);
    }
}

#[test]
fn queries_with_one_id_count_once_as_datagrams_and_each_time_on_a_connection() {
    use super::dns;

    let upstream = Upstream::start();
    let (socket, mut stream) = (dns::udp(upstream.address), dns::tcp(upstream.address));
    let [datagram, framed] =
        ["udp.test", "tcp.test"].map(|name| dns::query(name, "A").to_vec().unwrap());
    for _ in 0..2 {
        socket.send(&datagram).unwrap();
        dns::receive(&socket);
        stream.write_all(&frame(&framed)).unwrap();
        dns::read_framed(&mut stream);
    }
    let counts = ["udp.test", "tcp.test"].map(|name| upstream.asked(name).len());
    assert_eq!(counts, [1, 2]);
}
