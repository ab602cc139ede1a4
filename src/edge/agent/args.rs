//! The flags of `berth agent`.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::marks::{HERE, Marks};
use crate::support::socket_address;

/// Have this node's kernel carry the ports of pools that set `agent: true`
#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent")]
pub struct Args {
    /// The name of this node
    #[arg(long, env = "BERTH_NODE", value_name = "NAME", required_unless_present = "remove")]
    pub node: Option<String>,

    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The namespace of Berth's controller [default: the kubeconfig's or the pod's]
    #[arg(long, env = "BERTH_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,

    /// Where to serve /healthz, /readyz, /metrics and /applied
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9404")]
    #[arg(value_parser = socket_address)]
    pub listen: SocketAddr,

    /// Remove all that an agent has put on this node, and exit
    #[arg(long, env = "BERTH_REMOVE")]
    pub remove: bool,

    #[command(flatten)]
    pub network: Network,
}

/// The numbers that the agent takes on a node. Every agent of a cluster needs the same port.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Network {
    /// The UDP port of the tunnel between nodes
    #[arg(long, env = "BERTH_TUNNEL_PORT", value_name = "PORT", default_value_t = 4799)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub tunnel_port: u16,

    /// The bits of packet and connection marks to use; they limit the number of nodes
    #[arg(long = "mark-mask", env = "BERTH_MARK_MASK", value_name = "MASK", default_value = "0x1f7f")]
    pub marks: Marks,

    /// The priority of the routing rules; the one before and the one after are taken too
    #[arg(long, env = "BERTH_RULE_PRIORITY", value_name = "N", default_value_t = 41)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..32765))]
    pub rule_priority: u32,

    /// The first of the routing tables, of which it takes one for each node
    #[arg(long, env = "BERTH_FIRST_TABLE", value_name = "N", default_value_t = 48000)]
    #[arg(value_parser = clap::value_parser!(u32).range(256..1 << 30))]
    pub first_table: u32,
}

impl Network {
    /// The routing table of this node's own pods.
    pub fn pods_table(&self) -> u32 {
        self.first_table + HERE
    }
}
