//! Loads the program into the kernel, and opens its maps.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use aya::maps::{Map, MapData, PerCpuArray, RingBuf};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, ProgramError, SchedClassifier, TcAttachType};
use aya::{Ebpf, EbpfLoader};
use itertools::Itertools;

use super::control::Control;
use super::layout::{CLIENT_WORDS, REPLY_WORDS};
use super::memory::Memory;
use super::table::Records;
use crate::BoxError;
use crate::store::STAMP_SLOTS;

pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../responder.bpf.o");
const ENTRY: &str = "bcsdns_respond";
/// With the rest, they take 22 MiB of the kernel's memory from the start.
const MAX_REPLIES: u32 = 24_576;
const MAX_CLIENTS: u32 = 4096;
const MAX_REASON_CHARS: usize = 400;

/// Why the program is not loaded or not attached. The server goes on without it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it needs the capabilities BPF and NET_ADMIN, outside any user namespace")]
    NoRights,
    #[error("it needs Linux 6.6 or later on a little-endian machine: {0}")]
    Unsupported(String),
    #[error("the kernel's verifier or a security module has refused it: {0}")]
    Denied(String),
    #[error("{0}")]
    Other(String),
}

impl Refusal {
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |each| (*each).source());
        let code = causes().find_map(|each| each.downcast_ref::<io::Error>()?.raw_os_error());
        // The verifier's log can be long, and its end says what is wrong.
        let text = causes().join(": ").replace('\n', " ");
        let skipped = text.chars().count().saturating_sub(MAX_REASON_CHARS);
        let text = text.chars().skip(skipped).collect();
        match code {
            Some(libc::EPERM) => Self::NoRights,
            Some(libc::EINVAL | libc::ENOSYS) => Self::Unsupported(text),
            Some(libc::EACCES) => Self::Denied(text),
            _ => Self::Other(text),
        }
    }
}

/// It stays in the kernel while this or a link to it exists, and no longer than the process.
pub struct Program(Ebpf);

pub struct Maps {
    pub control: Control,
    pub stamps: Memory,
    pub feeds: Feeds,
}

/// The maps that only the agent's thread uses.
pub struct Feeds {
    pub clients: Records,
    pub replies: Records,
    pub questions: RingBuf<MapData>,
    pub samples: RingBuf<MapData>,
    /// How many queries were answered, and how many passed on.
    pub totals: PerCpuArray<MapData, [u64; 2]>,
}

impl Program {
    /// It is attached nowhere yet.
    pub fn load(addresses: &[IpAddr]) -> Result<(Self, Maps), Refusal> {
        let mut loader = EbpfLoader::new();
        loader.btf(None).map_max_entries("stamps", STAMP_SLOTS);
        for (name, size) in [
            ("clients", MAX_CLIENTS),
            ("client_places", MAX_CLIENTS),
            ("replies", MAX_REPLIES),
            ("reply_places", MAX_REPLIES),
        ] {
            loader.map_max_entries(name, size);
        }
        let mut open = || -> Result<_, BoxError> {
            let mut program = Self(loader.load(OBJECT)?);
            program.entry()?.load()?;
            // A kernel that cannot attach it is found out before any interface needs that.
            // Other errors mean nothing, as describing the programs that are there takes more rights.
            if let Err(error) = SchedClassifier::query_tcx("lo", TcAttachType::Ingress)
                && matches!(Refusal::of(&error), Refusal::Unsupported(_))
            {
                return Err(error.into());
            }
            let maps = program.open_maps(addresses)?;
            Ok((program, maps))
        };
        open().map_err(|error| Refusal::of(&*error))
    }

    pub fn entry(&mut self) -> Result<&mut SchedClassifier, ProgramError> {
        let entry = self.0.program_mut(ENTRY);
        entry.ok_or(ProgramError::NotLoaded)?.try_into()
    }

    fn take(&mut self, name: &str) -> Result<Map, BoxError> {
        Ok((self.0.take_map(name)).ok_or_else(|| format!("the program lacks the map {name}"))?)
    }

    /// `words` is the size of one element.
    fn memory(&mut self, name: &str, words: usize) -> Result<Memory, BoxError> {
        let Map::Array(array) = self.take(name)? else {
            return Err(format!("the map {name} is no array").into());
        };
        let info = array.info()?;
        if info.value_size() as usize != words * size_of::<u64>() {
            return Err(format!("the map {name} has elements of another size").into());
        }
        let words = words * info.max_entries() as usize;
        Ok(Memory::map(array.fd().as_fd(), words).map_err(io::Error::from)?)
    }

    fn records(&mut self, [name, places]: [&str; 2], words: usize) -> Result<Records, BoxError> {
        Ok(Records {
            memory: self.memory(name, words)?,
            places: self.take(places)?.try_into()?,
            words,
        })
    }

    fn open_maps(&mut self, addresses: &[IpAddr]) -> Result<Maps, BoxError> {
        Ok(Maps {
            control: Control::new(self.memory("control", Control::WORDS)?, addresses),
            stamps: self.memory("stamps", 1)?,
            feeds: Feeds {
                clients: self.records(["clients", "client_places"], CLIENT_WORDS)?,
                replies: self.records(["replies", "reply_places"], REPLY_WORDS)?,
                questions: self.take("questions")?.try_into()?,
                samples: self.take("samples")?.try_into()?,
                totals: self.take("totals")?.try_into()?,
            },
        })
    }

    /// Puts it in front of the interface's other programs, until the link is dropped.
    pub fn attach(&mut self, interface: &str) -> Result<SchedClassifierLink, ProgramError> {
        let (entry, first) = (self.entry()?, TcAttachOptions::TcxOrder(LinkOrder::first()));
        let link = entry.attach_with_options(interface, TcAttachType::Ingress, first)?;
        entry.take_link(link)
    }
}
