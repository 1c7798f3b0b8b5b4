//! An API server with as much of the protocol as bcsdns uses: lists, watches, and reading and replacing
//! an object. It can be down, throttle, list from a stale cache, and expire its watches.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use futures_util::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

pub const ADDRESS: &str = "127.0.0.1:6443";
/// A watch from before so many changes has expired.
const KEPT_EVENTS: usize = 2000;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A collection's plural, such as `pods`. Namespaces and selectors make no difference here.
type Plural = String;

#[derive(Clone, Default)]
struct Objects {
    version: u64,
    /// As JSON, by their names.
    all: BTreeMap<Plural, BTreeMap<String, Rc<str>>>,
}

#[derive(Default)]
struct Store {
    objects: Objects,
    /// The line of each change after `compacted`, with its version.
    events: VecDeque<(u64, Plural, Bytes)>,
    compacted: u64,
    watches: Vec<(Plural, mpsc::UnboundedSender<Bytes>)>,
    /// What lists from the cache give, while that is stuck.
    stale_cache: Option<Objects>,
}

#[derive(Default)]
pub struct ApiServer {
    store: RefCell<Store>,
    /// How many faults keep it down, and how many make it throttle.
    pub outages: Cell<u32>,
    pub throttles: Cell<u32>,
    hang_up: Notify,
}

fn failure(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

fn reply(code: u16, body: impl ToString) -> Reply {
    let body = Full::from(body.to_string()).boxed_unsync();
    Response::builder().status(code).body(body).unwrap()
}

fn expiry() -> Bytes {
    let event = json!({"type": "ERROR", "object": failure(410, "Expired")});
    format!("{event}\n").into()
}

impl Store {
    fn announce(&mut self, plural: &str, kind: &str, object: &str) {
        let line = Bytes::from(format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"));
        (self.watches).retain(|(of, watch)| of != plural || watch.send(line.clone()).is_ok());
        (self.events).push_back((self.objects.version, plural.into(), line));
        if self.events.len() > KEPT_EVENTS {
            self.compacted = self.events.pop_front().unwrap().0;
        }
    }

    /// Gives the object the next version, and returns it as JSON.
    fn stamp(&mut self, mut object: Value) -> Rc<str> {
        self.objects.version += 1;
        object["metadata"]["resourceVersion"] = self.objects.version.to_string().into();
        object.to_string().into()
    }

    fn list(&self, plural: &str, is_from_cache: bool) -> Reply {
        let stale = self.stale_cache.as_ref().filter(|_| is_from_cache);
        let Objects { version, all } = stale.unwrap_or(&self.objects);
        let items = all.get(plural).into_iter().flat_map(BTreeMap::values);
        let metadata = json!({"resourceVersion": version.to_string()});
        let items = items.format(",");
        reply(
            200,
            format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#),
        )
    }

    fn watch(&mut self, plural: &str, from: u64) -> Reply {
        let (sender, mut lines) = mpsc::unbounded_channel();
        if from < self.compacted {
            sender.send(expiry()).unwrap();
        } else {
            let missed = self
                .events
                .iter()
                .filter(|it| it.0 > from && it.1 == plural);
            missed.for_each(|(.., line)| sender.send(line.clone()).unwrap());
            self.watches.retain(|(_, watch)| !watch.is_closed());
            self.watches.push((plural.into(), sender));
        }
        let lines = futures_util::stream::poll_fn(move |context| lines.poll_recv(context));
        let frames = lines.map(|line| Ok(Frame::data(line)));
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

impl ApiServer {
    pub async fn start() -> Rc<Self> {
        let server = Rc::new(Self::default());
        let (own, listener) = (server.clone(), TcpListener::bind(ADDRESS).await.unwrap());
        spawn_local(async move {
            loop {
                let (server, (stream, _)) = (own.clone(), listener.accept().await.unwrap());
                spawn_local(async move {
                    let service = hyper::service::service_fn(|request| server.serve(request));
                    tokio::select! {
                        _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
                        () = server.hang_up.notified() => {}
                    }
                });
            }
        });
        server
    }

    pub fn is_sound(&self) -> bool {
        self.outages.get() + self.throttles.get() == 0
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<Value> {
        let store = self.store.borrow();
        Some(store.objects.all.get(plural)?.get(name)?.parse().unwrap())
    }

    pub fn count(&self, plural: &str) -> usize {
        self.store.borrow().objects.all[plural].len()
    }

    pub fn put(&self, plural: &str, object: Value) -> Rc<str> {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        let store = &mut *self.store.borrow_mut();
        let text = store.stamp(object);
        let collection = store.objects.all.entry(plural.into()).or_default();
        let old = collection.insert(name, text.clone());
        store.announce(plural, old.map_or("ADDED", |_| "MODIFIED"), &text);
        text
    }

    pub fn delete(&self, plural: &str, name: &str) {
        let store = &mut *self.store.borrow_mut();
        if let Some(old) = (store.objects.all.get_mut(plural)).and_then(|all| all.remove(name)) {
            let last = store.stamp(old.parse().unwrap());
            store.announce(plural, "DELETED", &last);
        }
    }

    pub fn close_connections(&self) {
        self.hang_up.notify_waiters();
    }

    pub fn expire_watches(&self) {
        let store = &mut *self.store.borrow_mut();
        store.compacted = store.objects.version;
        store.events.clear();
        (store.watches.drain(..)).for_each(|(_, watch)| drop(watch.send(expiry())));
    }

    pub fn set_cache_is_stuck(&self, is_stuck: bool) {
        let store = &mut *self.store.borrow_mut();
        store.stale_cache = is_stuck.then(|| store.objects.clone());
    }

    /// An error closes the connection.
    async fn serve(&self, request: Request<Incoming>) -> io::Result<Reply> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?;
        if self.outages.get() > 0 {
            return Err(io::Error::other("the API server is down"));
        }
        if head.uri.path() == "/livez" {
            return Ok(reply(200, "ok"));
        }
        if self.throttles.get() > 0 && fastrand::u8(..10) > 0 {
            let mut refusal = reply(429, failure(429, "TooManyRequests"));
            (refusal.headers_mut()).insert("retry-after", fastrand::u16(1..4).into());
            return Ok(refusal);
        }
        let query = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        let query = BTreeMap::from_iter(query);
        let version = query.get("resourceVersion").map(|it| it.parse().unwrap());
        let segments = Vec::from_iter(head.uri.path().split('/').skip(1));
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else {
            panic!("the API server is asked for {}", head.uri);
        };
        let (["namespaces", _, rest @ ..] | rest) = rest;
        Ok(match (head.method, rest) {
            (Method::GET, [plural]) if query.contains_key("watch") => {
                self.store.borrow_mut().watch(plural, version.unwrap())
            }
            (Method::GET, [plural]) => self.store.borrow().list(plural, version == Some(0)),
            (Method::GET, [plural, name]) => match self.get(plural, name) {
                Some(object) => reply(200, object),
                None => reply(404, failure(404, "NotFound")),
            },
            (Method::PUT, [plural, name]) => {
                let new: Value = serde_json::from_slice(&body.to_bytes()).unwrap();
                let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
                match version(&self.get(plural, name).unwrap()) == version(&new) {
                    true => reply(200, self.put(plural, new)),
                    false => reply(409, failure(409, "Conflict")),
                }
            }
            (Method::POST, ["events"]) => reply(201, String::from_utf8_lossy(&body.to_bytes())),
            (method, _) => panic!("the API server is asked to {method} {}", head.uri),
        })
    }
}
