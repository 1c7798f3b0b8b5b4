//! Serves a zones folder's services beside an ordinary hickory zone, and prints each change.
//!
//! ```sh
//! cargo run --example catalog
//! dig @127.0.0.1 -p 1053 +short web.shop.svc.local.bcs.com www.example.org
//! ```
//!
//! Its arguments, all optional, are the address, the zones folder and the data directory.

use std::sync::Arc;

use bcsdns::hickory_server::Server;
use bcsdns::hickory_server::proto::rr::rdata::{A, SOA};
use bcsdns::hickory_server::proto::rr::{Name, RData, Record};
use bcsdns::hickory_server::store::in_memory::InMemoryZoneHandler;
use bcsdns::hickory_server::zone_handler::{AxfrPolicy, Catalog, ZoneHandler, ZoneType};
use bcsdns::{Backend, BoxError, Event};

fn ordinary_zone() -> Result<Arc<dyn ZoneHandler>, BoxError> {
    let origin: Name = "example.org.".parse()?;
    let mut zone: InMemoryZoneHandler =
        InMemoryZoneHandler::empty(origin.clone(), ZoneType::Primary, AxfrPolicy::Deny, None);
    let soa = SOA::new(
        "ns.example.org.".parse()?,
        "hostmaster.example.org.".parse()?,
        1,
        7200,
        1800,
        86400,
        60,
    );
    let www = RData::A(A::new(192, 0, 2, 80));
    zone.upsert_mut(Record::from_rdata(origin, 60, RData::SOA(soa)), 1);
    zone.upsert_mut(Record::from_rdata("www.example.org.".parse()?, 60, www), 1);
    Ok(Arc::new(zone))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let argument = |at, default: &str| std::env::args().nth(at).unwrap_or(default.into());
    let socket = tokio::net::UdpSocket::bind(argument(1, "127.0.0.1:1053")).await?;
    let backend = Backend::builder(argument(3, "data"))
        .zones(argument(2, "zones"))
        .start()
        .await?;
    let _subscription = backend.subscribe(|event| match event {
        Event::Added(service) => println!("added {}/{}", service.namespace, service.name),
        Event::Updated { new, .. } => println!("updated {}/{}", new.namespace, new.name),
        Event::Deleted(service) => println!("deleted {}/{}", service.namespace, service.name),
        _ => {}
    })?;

    let mut catalog = Catalog::new();
    for zone in backend
        .zone_handlers()
        .into_iter()
        .chain([ordinary_zone()?])
    {
        catalog.upsert(zone.origin().clone(), vec![zone]);
    }
    backend.ready().await;
    println!("listening on {}", socket.local_addr()?);
    let mut server = Server::new(catalog);
    server.register_socket(socket);

    tokio::signal::ctrl_c().await?;
    server.shutdown_gracefully().await?;
    backend.shutdown().await;
    Ok(())
}
