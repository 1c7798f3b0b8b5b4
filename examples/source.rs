//! Serves the services of a source of its own: a text file with a name and addresses on each line.
//!
//! ```sh
//! echo 'db 192.0.2.1 192.0.2.2' > inventory.txt
//! cargo run --example source
//! dig @127.0.0.1 -p 1053 +short db.lab.svc.cluster.local
//! ```
//!
//! Its arguments, all optional, are the address, the file and the data directory.

use std::net::IpAddr;
use std::time::Duration;

use bcsdns::hickory_server::Server;
use bcsdns::{Backend, BoxError, Endpoint, Feed, Service, Source};

struct Inventory {
    path: String,
}

impl Source for Inventory {
    async fn run(&self, feed: &mut Feed<'_>) -> Result<(), BoxError> {
        loop {
            // After an error the last services stay, and this is run again.
            let text = std::fs::read_to_string(&self.path)?;
            let mut services = Vec::new();
            for mut words in text.lines().map(str::split_whitespace) {
                let Some(name) = words.next() else { continue };
                let mut service = Service::new("lab", name);
                for address in words {
                    service
                        .endpoints
                        .push(Endpoint::new(address.parse::<IpAddr>()?));
                }
                services.push(service);
            }
            feed.replace(services).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .init();
    let argument = |at, default: &str| std::env::args().nth(at).unwrap_or(default.into());
    let socket = tokio::net::UdpSocket::bind(argument(1, "127.0.0.1:1053")).await?;
    let path = argument(2, "inventory.txt");
    let backend = Backend::builder(argument(3, "data"))
        .source("inventory", Inventory { path })
        .start()
        .await?;

    println!("listening on {}", socket.local_addr()?);
    let mut server = Server::new(backend.request_handler());
    server.register_socket(socket);

    tokio::signal::ctrl_c().await?;
    server.shutdown_gracefully().await?;
    backend.shutdown().await;
    Ok(())
}
