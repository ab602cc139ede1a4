//! `berth driver nginx`: a webhook server that drives a real nginx.
//!
//! `hooks` parses a request into a typed change (`place`, `settings`, `tls`). The `engine` applies
//! a burst of changes to the `state`, has nginx serve it, saves it (`data_dir`) and only then answers.
//!
//! Listeners reach nginx as configuration (`config`) and a reload (`supervisor`). A reload disturbs
//! every port (`old_workers`), so backends take another way: nginx asks the `resolver` for them.

mod config;
mod data_dir;
mod engine;
mod error_log;
mod hooks;
mod host_ports;
mod installation;
mod job;
mod limits;
mod metrics;
mod old_workers;
mod place;
mod probe;
mod process;
mod refusals;
mod resolver;
mod settings;
mod sockets;
mod state;
mod stranded;
mod supervisor;
#[cfg(test)]
mod tests;
mod tls;
mod upstreams;

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::engine::Engine;
use self::hooks::Hooks;
use self::host_ports::HostPorts;
pub(crate) use self::limits::Limits;
use crate::hooks::server::{Server, ServerArgs};
use crate::support::termination;

/// Serve a local nginx as a webhook driver
#[derive(Clone, Debug, clap::Args)]
#[group(id = "nginx-driver")]
pub struct Args {
    #[command(flatten)]
    pub server: ServerArgs,

    /// Where the driver keeps its state, and nginx its configuration and log
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,

    /// An IP address of this machine to offer as one balancer; repeat for more
    #[arg(long = "address", env = "BERTH_ADDRESS", value_name = "IP")]
    #[arg(required = true, value_delimiter = ',')]
    pub addresses: Vec<IpAddr>,

    /// The nginx program
    #[arg(long, env = "BERTH_NGINX", value_name = "PATH", default_value = "nginx")]
    pub nginx: PathBuf,

    /// Where a `certId` or `certCaId` names the file ID.pem
    #[arg(long, env = "BERTH_CERTIFICATE_DIR", value_name = "DIR")]
    pub certificate_dir: Option<PathBuf>,

    /// How many replaced nginx workers may stay to finish their connections
    #[arg(long, env = "BERTH_MAX_OLD_WORKERS", value_name = "N", default_value_t = 64)]
    pub max_old_workers: usize,
}

/// Serves the driver until SIGTERM or SIGINT, then stops nginx.
pub async fn run(args: Args, limits: Limits) -> Result<()> {
    let shutdown = termination()?;
    serve(Server::bind(&args.server).await?, args, limits, shutdown).await
}

/// Dropping this future leaves nginx serving, as a crash does.
async fn serve(
    server: Server,
    args: Args,
    limits: Limits,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let (engine, handle) = Engine::start(&args, &limits).await?;
    let address = server.address()?;
    if address.ip().is_unspecified() || args.addresses.contains(&address.ip()) {
        warn!("whoever can reach a balancer can reach the hooks at {address}; give --listen a private address");
    }
    let (balancers, own) = (args.addresses.clone(), handle.sockets.clone());
    let host_ports = HostPorts { balancers, hooks: address, listed: limits.reserved_ports, own };
    let hooks = Hooks::new(handle, args, host_ports);
    let closed = CancellationToken::new();
    let serving = async {
        let served = server.serve(hooks, shutdown).await;
        closed.cancel();
        served
    };
    let (served, stopped) = tokio::join!(serving, engine.run(&closed));
    served.and(stopped)
}
