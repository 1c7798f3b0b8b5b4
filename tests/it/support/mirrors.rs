//! Mirrors beside a group, and a light client of the stream that they follow.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::group::Group;
use super::server::Server;
use super::{PATIENCE, eventually};

impl Group {
    /// Starts a mirror with only these flags, which others can follow.
    pub fn mirror(&self, name: &str, parents: &[&str], flags: &[&str]) -> Server {
        let mut command = self.home.command(flags);
        command.args(parents.iter().flat_map(|parent| ["--mirror", parent]));
        command.env("BCSDNS_NODE_ID", name);
        command.env("BCSDNS_DATA_DIR", name);
        Server::spawn(command.env("BCSDNS_PEER_LISTEN", "127.0.0.1:0"))
    }

    pub fn peers(&self) -> Vec<&str> {
        self.nodes.values().map(|node| &*node.peer).collect()
    }
}

impl Server {
    /// Waits until this mirror follows a node whose name is wanted, and returns that.
    #[track_caller]
    pub fn await_parent(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        eventually(|| {
            let status = self.status();
            let parent = status["parent"]["node"].as_str().filter(|it| is_wanted(it));
            parent.map(Into::into).ok_or_else(|| status.to_string())
        })
    }
}

/// A value as peers send it: a checksum, and then MessagePack.
pub fn sealed(value: &impl serde::Serialize) -> Vec<u8> {
    let body = rmp_serde::to_vec(value).unwrap();
    [&xxhash_rust::xxh3::xxh3_64(&body).to_be_bytes(), &body[..]].concat()
}

/// Asks for the stream as a mirror without records does, and leaves the reading to the caller.
pub fn follow(parent: &str) -> io::Result<BufReader<TcpStream>> {
    let mut stream = BufReader::with_capacity(512, TcpStream::connect(parent)?);
    stream.get_ref().set_read_timeout(Some(PATIENCE))?;
    let request = "GET /bcsdns/mirror/v1 HTTP/1.1\r\nHost: bcsdns\r\n\
                   Connection: upgrade\r\nUpgrade: bcsdns-mirror\r\n\r\n";
    stream.get_ref().write_all(request.as_bytes())?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    if !head.starts_with("HTTP/1.1 101") {
        return Err(io::Error::other(head));
    }
    read_frame(&mut stream)?;
    let request = sealed(&("light", (), (), ()));
    let length = (request.len() as u32).to_be_bytes();
    (stream.get_ref()).write_all(&[&length, &request[..]].concat())?;
    Ok(stream)
}

/// The MessagePack of the next frame.
pub fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame.split_off(8))
}
