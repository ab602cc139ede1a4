//! The node agents, as their pods show them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use super::{Labels, Node, Object, Pod};

const NODES_NAMED: usize = 5;

pub static SELECTOR: LazyLock<Arc<Labels>> =
    LazyLock::new(|| Arc::new([("app.kubernetes.io/component".to_owned(), "agent".to_owned())].into()));

/// Each live node by its name, with where its agent listens if it has a ready one.
pub struct Agents(pub BTreeMap<String, Option<SocketAddr>>);

impl Agents {
    /// `pods` are those that [`SELECTOR`] picks in the agents' namespace.
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Arc<Object<Node>>>, pods: &[&Arc<Object<Pod>>]) -> Self {
        let ready = pods.iter().filter(|pod| !pod.meta.terminating).filter_map(|pod| pod.get());
        let addresses: BTreeMap<_, _> = ready.filter(|pod| pod.can_serve).filter_map(address_of).collect();
        let live = nodes.filter(|node| node.get().is_some_and(|node| node.is_live));
        let linux = live.filter(|node| node.meta.label("kubernetes.io/os").is_none_or(|system| system == "linux"));
        Self(linux.map(|node| (node.meta.name().to_owned(), addresses.get(node.meta.name()).copied())).collect())
    }

    pub fn is_ready_on(&self, node: &str) -> bool {
        self.0.get(node).is_some_and(Option::is_some)
    }

    /// The live nodes that have no ready agent, for a message. `None` if there are none.
    pub fn lacking(&self) -> Option<String> {
        let nodes = self.0.iter().filter(|(_, agent)| agent.is_none()).map(|(node, _)| node.as_str());
        Some(name_nodes(nodes)).filter(|named| !named.is_empty())
    }
}

fn address_of(pod: &Pod) -> Option<(&str, SocketAddr)> {
    Some((pod.node()?, SocketAddr::new(pod.ip.as_ref()?.parse().ok()?, pod.ports.first()?.container_port)))
}

/// Such as `node-1, node-2`, and no more than fit in a message.
pub fn name_nodes<'a>(nodes: impl IntoIterator<Item = &'a str>) -> String {
    let mut nodes = nodes.into_iter();
    let named = nodes.by_ref().take(NODES_NAMED).collect::<Vec<_>>().join(", ");
    if nodes.next().is_some() { format!("{named} and other nodes") } else { named }
}
