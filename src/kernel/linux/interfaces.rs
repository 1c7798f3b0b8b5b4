//! Keeps the program on the interfaces whose names match, as they come and go.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use aya::programs::tc::SchedClassifierLink;
use foldhash::HashMap;

use super::clients::Locate;
use super::control::Control;
use super::layout::Sender;
use super::netlink::{Link, Netlink};
use super::program::{Program, Refusal};
use crate::kernel::Shared;

/// How soon interfaces are listed again after news, and without any.
const PAUSE: Duration = Duration::from_millis(20);
const RELIST: Duration = Duration::from_secs(5);

/// What the network says of a sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location {
    /// The route to its address leads to its interface. The program replies where a query came
    /// from, so a pod could otherwise get another's replies by forging that one's address.
    pub is_proven: bool,
    pub is_behind_veth: bool,
}

type Links = HashMap<u32, Link>;

pub struct Interfaces {
    program: Program,
    news: Netlink,
    /// Those that match.
    chosen: Arc<ArcSwap<Links>>,
    attached: HashMap<u32, SchedClassifierLink>,
}

impl Interfaces {
    pub fn new(program: Program) -> io::Result<Self> {
        Ok(Self {
            news: Netlink::subscribe()?,
            chosen: Arc::default(),
            attached: HashMap::default(),
            program,
        })
    }

    pub fn locator(&self) -> io::Result<Locate> {
        let (chosen, mut routes) = (Arc::clone(&self.chosen), Netlink::open()?);
        Ok(Box::new(move |sender: Sender| {
            let all = chosen.load();
            let (link, route) = (all.get(&sender.interface)?, routes.route_to(sender.address));
            Some(Location {
                is_proven: route.is_some() && [Some(link.index), link.master].contains(&route),
                is_behind_veth: link.leads_into_a_pod,
            })
        }))
    }

    /// Returns once the responder has stopped, and the program is on no interface.
    pub fn follow(mut self, shared: &Shared, control: &Control) {
        let mut due = Instant::now();
        while !shared.is_stopped() {
            if Instant::now() >= due {
                let outcome = self.reconcile(shared, control);
                shared.note(outcome.err().map(|refusal| refusal.to_string()));
                shared.metrics.interfaces.set(self.attached.len() as i64);
                due = Instant::now() + RELIST;
            }
            std::thread::sleep(PAUSE);
            if let Some(gone) = self.news.news_of_links() {
                // Another interface may have the same index by now.
                self.attached.retain(|index, _| !gone.contains(index));
                due = Instant::now();
            }
        }
        shared.metrics.interfaces.set(0);
    }

    /// It does all that it can, and returns one failure if there were any.
    fn reconcile(&mut self, shared: &Shared, control: &Control) -> Result<(), Refusal> {
        let links = Netlink::open().and_then(|mut netlink| netlink.links());
        let patterns = &shared.settings.interfaces;
        let matches =
            |link: &Link| link.is_ethernet && patterns.iter().any(|it| it.matches(&link.name));
        let links = links.map_err(|error| Refusal::of(&error))?.into_iter();
        let chosen = Arc::new(Links::from_iter(
            links.filter(matches).map(|it| (it.index, it)),
        ));
        let earlier = self.chosen.swap(Arc::clone(&chosen));
        // The kernel drops a reply that is sent into a pod which the interface no longer leads to.
        let has_lost_its_pod = |link: &Link| {
            !link.leads_into_a_pod
                && earlier
                    .get(&link.index)
                    .is_some_and(|it| it.leads_into_a_pod)
        };
        if chosen.values().any(has_lost_its_pod) {
            control.outdate_all();
        }
        self.attached.retain(|index, _| chosen.contains_key(index));

        let mut outcome = Ok(());
        for link in chosen.values() {
            if self.attached.contains_key(&link.index) || shared.is_stopped() {
                continue;
            }
            match self.program.attach(&link.name) {
                Ok(attachment) => _ = self.attached.insert(link.index, attachment),
                // It has just gone or got another name, and the news of that is on its way.
                Err(_) if nix::net::if_::if_nametoindex(&*link.name) != Ok(link.index) => {}
                Err(error) => outcome = Err(Refusal::of(&error)),
            }
        }
        outcome
    }
}
