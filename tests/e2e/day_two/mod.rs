//! Living with Berth: from a workstation, as one team of several, through drains, and when it goes.

mod capacity;
mod drains;
mod forwarding_node;
mod names;
mod numbers;
mod own_address;
mod teams;
mod uninstall;
mod workstation;

use crate::support::manifests::*;
use crate::support::*;

/// The tests play the kubelet. The pool is called `edge`, and `more` is merged into its spec.
async fn with_pool(more: Value) -> Result<Cluster> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, more)]).await?;
    Ok(cluster)
}

/// The answer of a history command, as JSON.
async fn answer(cluster: &Cluster, args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&cluster.ask(&[args, &["-o", "json"]].concat()).await?)?)
}
