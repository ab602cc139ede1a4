//! `berth agent`: has a node's kernel carry the ports of the `service` driver, so that pods see their clients.
//!
//! ```text
//! wiring ─────────────┬─► ties ─────────────► kernel::pods       closes a pod's IP when its device goes
//! watches ─► objects ─┼─► ports ─┬─► rules ─► kernel::table      nftables picks a backend for each new flow
//!                     │          └─► flows ─► kernel::conntrack  ends those that may not go on
//!                     ├─► arrivals ─► rules                      keeps a peer's old rules from a new pod
//! probes ───► peers ──┴─► mesh ─────────────► kernel::tunnel     takes a flow to its pod's node, and back
//! ```
//!
//! Only `kernel` needs privileges. What it should hold is a pure function of the objects, the probes and the wiring.

mod args;
mod arrivals;
pub mod contract;
mod flows;
mod follower;
mod kernel;
mod marks;
mod mesh;
mod metrics;
mod objects;
mod peers;
mod ports;
mod rules;
mod server;
#[cfg(test)]
mod tests;
mod ties;
mod watches;
mod wiring;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::net::TcpListener;

pub use args::Args;

use crate::support::termination;

/// It leaves its rules in place when it ends.
pub async fn run(args: Args) -> Result<()> {
    if args.remove {
        return kernel::remove(&args.network).await;
    }
    let node = args.node.context("give the name of this node with --node")?;
    let client = connect(args.kubeconfig.as_deref()).await?;
    let namespace = args.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    let listener = TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;

    let report = Arc::default();
    let changes = watches::follow(&client, &namespace, &node);
    let follower = follower::Follower::new(node, args.network, Arc::clone(&report));
    tokio::select! {
        outcome = follower.run(changes) => outcome,
        outcome = server::serve(listener, report) => outcome,
        () = termination()? => Ok(()),
    }
}

async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => {
            kube::Config::infer().await.ok().context("found no cluster; give --kubeconfig FILE, or run in a pod")?
        }
    };
    Ok(config.try_into()?)
}
