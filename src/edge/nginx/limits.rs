//! The flags that bound what one port may use, and which ports may be used at all.

use crate::support::PortSet;

const DEFAULT_MAX_CONNECTIONS: u32 = 8192;

#[derive(Clone, Debug, clap::Args)]
pub struct Limits {
    /// How many connections nginx carries; a TCP port may have half, a UDP port a quarter
    #[arg(long, env = "BERTH_MAX_CONNECTIONS", value_name = "N", default_value_t = DEFAULT_MAX_CONNECTIONS)]
    #[arg(value_parser = clap::value_parser!(u32).range(16..=500_000))]
    pub max_connections: u32,

    /// Ports that Berth must not grant, such as a node's 30000-32767; ports in use here are added
    #[arg(long, env = "BERTH_RESERVED_PORTS", value_name = "PORTS", default_value = "", hide_default_value = true)]
    pub reserved_ports: PortSet,
}

#[cfg(test)]
impl Default for Limits {
    fn default() -> Self {
        Self { max_connections: DEFAULT_MAX_CONNECTIONS, reserved_ports: PortSet::default() }
    }
}
