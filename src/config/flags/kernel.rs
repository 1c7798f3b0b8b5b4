//! The flags for the kernel responder.

use std::net::IpAddr;

use clap::builder::BoolishValueParser;
use glob::Pattern;

use crate::config::Kernel;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Kernel responder")]
pub struct KernelFlags {
    /// Answer UDP queries to port 53 of this address in the kernel, such as those to the DNS
    /// Service; repeat it, or use commas
    #[arg(long, env = "BCSDNS_KERNEL_ADDRESS", value_name = "IP")]
    #[arg(value_delimiter = ',')]
    kernel_address: Vec<IpAddr>,

    /// The interfaces on which those queries arrive, such as 'veth*'; repeat it, or use commas
    #[arg(long, env = "BCSDNS_KERNEL_INTERFACE", value_name = "GLOB")]
    #[arg(value_delimiter = ',')]
    kernel_interface: Vec<Pattern>,

    /// Open none of the Corefile's ports, only those of --http and --listen
    #[arg(long, env = "BCSDNS_KERNEL_ONLY", value_parser = BoolishValueParser::new())]
    kernel_only: bool,
}

impl From<KernelFlags> for Kernel {
    fn from(flags: KernelFlags) -> Self {
        Self {
            addresses: Vec::from_iter(flags.kernel_address.iter().map(IpAddr::to_canonical)),
            interfaces: flags.kernel_interface,
            is_alone: flags.kernel_only,
        }
    }
}
