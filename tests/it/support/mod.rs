//! Starts real processes and talks to them. Everything stays on loopback.

pub mod cases;
pub mod coredns;
pub mod disk;
pub mod dns;
pub mod domains;
pub mod gateway;
pub mod group;
pub mod help;
pub mod isolated;
pub mod kube;
pub mod mirrors;
pub mod process;
pub mod prometheus;
pub mod relay;
pub mod replies;
pub mod server;
pub mod tls;
pub mod transcript;
pub mod upstream;
pub mod watch;

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(10);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The first success of `attempt`.
#[track_caller]
pub fn eventually<T, E: Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting: {last:?}"),
        }
        std::thread::sleep(POLL);
    }
}

#[track_caller]
pub fn wait_for<T: Debug + PartialEq<U>, U: Debug>(expected: U, mut read: impl FnMut() -> T) {
    eventually(|| match read() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("expected {expected:?}, saw {seen:?}")),
    });
}

/// The status and body of one request. A body is JSON, or for PATCH a Kubernetes apply patch.
pub fn http(server: SocketAddr, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect_timeout(&server, Duration::from_secs(5))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let kind = if method == "PATCH" {
        "apply-patch+yaml"
    } else {
        "json"
    };
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\
         Content-Type: application/{kind}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response)?;
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response
        .split_once("\r\n\r\n")
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

/// A BcsEndpoint manifest for `name` in the namespace `shop`.
pub fn endpoint(name: &str, addresses: &[&str]) -> String {
    let eps = addresses.iter();
    let eps = eps.map(|address| serde_json::json!({"containerIP": address}));
    let object = serde_json::json!({
        "apiVersion": "bkbcs.tencent.com/v2",
        "kind": "BcsEndpoint",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"eps": eps.collect::<Vec<_>>()},
    });
    format!("{object}\n")
}

/// Sets a flag when it is dropped, so that other threads stop also when the test fails.
pub struct Raise<'a>(pub &'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
