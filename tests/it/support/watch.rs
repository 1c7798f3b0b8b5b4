//! A client of a watch.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

pub struct Watch {
    lines: Lines<BufReader<TcpStream>>,
    /// That of the last event.
    pub revision: u64,
}

impl Watch {
    /// `rest` follows `/v1/watch/`. HTTP/1.0 has no chunks to decode.
    #[track_caller]
    pub fn open(server: SocketAddr, rest: &str) -> Self {
        let mut stream = super::dns::tcp(server);
        write!(stream, "GET /v1/watch/{rest} HTTP/1.0\r\n\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines();
        let head = Vec::from_iter(
            lines
                .by_ref()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty()),
        );
        assert!(head[0].contains(" 200 "), "{head:?} {:?}", lines.next());
        Self { lines, revision: 0 }
    }

    /// Nothing at its end.
    pub fn event(&mut self) -> Option<Value> {
        let event: Value = self.lines.next()?.unwrap().parse().unwrap();
        self.revision = event["revision"].as_u64().unwrap();
        Some(event)
    }

    /// The next event's type, and its object's name.
    pub fn summary(&mut self) -> String {
        let event = self.event().unwrap();
        let about = event["object"]["name"]
            .as_str()
            .or(event["object"]["message"].as_str());
        format!(
            "{} {}",
            event["type"].as_str().unwrap(),
            about.unwrap_or_default()
        )
    }
}
