//! `berth driver nginx`: a webhook server that drives a real nginx.
//!
//! `hooks` parses a request into a typed change (`place`, `settings`, `tls`). The `engine` applies
//! a burst of changes to the `state`, has nginx serve it, saves it (`data_dir`) and only then answers.
//!
//! Listeners reach nginx as configuration (`config`) and a reload (`supervisor`). A reload disturbs
//! every port (`old_workers`), so backends take another way: nginx asks the `resolver` for them.
//! nginx carries no UDP: a relay does (`udp`).

mod account;
mod args;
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
mod renewal;
mod resolver;
mod settings;
mod sockets;
mod state;
mod supervisor;
#[cfg(test)]
mod tests;
mod tls;
mod udp;
mod upstreams;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::args::Args;
use self::engine::Engine;
use self::hooks::Hooks;
use self::host_ports::HostPorts;
pub use self::limits::Limits;
pub use self::udp::run as run_udp_relay;
use crate::hooks::server::Server;
use crate::support::termination;

/// Serves the driver until SIGTERM or SIGINT, then stops nginx and the relay.
pub async fn run(args: Args, limits: Limits) -> Result<()> {
    let shutdown = termination()?;
    serve(Server::bind(&args.server).await?, args, limits, udp::launch_process, shutdown).await
}

/// Dropping this future leaves nginx and the relay serving, as a crash does.
async fn serve(
    server: Server,
    args: Args,
    limits: Limits,
    launch_relay: udp::Launch,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let (engine, handle) = Engine::start(&args, &limits, launch_relay).await?;
    let address = server.address()?;
    if address.ip().is_unspecified() || args.addresses.contains(&address.ip()) {
        warn!("whoever can reach a balancer can reach the hooks at {address}; give --listen a private address");
    }
    let host_ports = HostPorts {
        balancers: args.addresses.clone(),
        hooks: address,
        listed: limits.reserved_ports,
        own: handle.sockets.clone(),
    };
    let certificate_dir = args.certificate_dir.clone();
    let renewing = renewal::follow(handle.clone(), certificate_dir.as_deref());
    let hooks = Hooks::new(handle, args, host_ports);
    let closed = CancellationToken::new();
    let serving = async {
        let served = tokio::select! {
            served = server.serve(hooks, shutdown) => served,
            never = renewing => match never {},
        };
        closed.cancel();
        served
    };
    let (served, stopped) = tokio::join!(serving, engine.run(&closed));
    served.and(stopped)
}
