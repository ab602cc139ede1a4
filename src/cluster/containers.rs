//! The ports that a Pod's containers declare, and which of them are the pod's own and not a sidecar's.

use berth_actors::model::Protocol;
use serde::Deserialize;
use serde_json::value::RawValue;

/// What the usual injectors call the containers that they add beside a pod's own.
const INJECTED: [&str; 12] = [
    "agones-gameserver-sidecar",
    "cloud-sql-proxy",
    "consul-dataplane",
    "daprd",
    "envoy",
    "envoy-sidecar",
    "istio-proxy",
    "jaeger-agent",
    "kuma-sidecar",
    "linkerd-proxy",
    "otc-container",
    "vault-agent",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: Option<Box<str>>,
    pub container_port: u16,
    pub host_port: Option<u16>,
    protocol: Option<Box<str>>,
    #[serde(skip)]
    pub role: PortRole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PortRole {
    Own,
    #[default]
    Sidecar,
    /// Several containers declare ports, and nothing says which of them are sidecars.
    Unclear,
}

impl ContainerPort {
    /// The error is the name of a protocol that Berth does not balance.
    pub fn protocol(&self) -> Result<Protocol, &str> {
        super::kinds::protocol(self.protocol.as_deref())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    ports: Vec<ContainerPort>,
    restart_policy: Option<String>,
}

/// The ports of all the containers that run for the whole life of `pod`.
pub(super) fn ports_of(
    mut containers: Vec<Container>,
    init_containers: Vec<Container>,
    pod: &RawValue,
) -> Box<[ContainerPort]> {
    let candidates = own_candidates(&containers, pod);
    let role = if candidates.len() == 1 { PortRole::Own } else { PortRole::Unclear };
    for index in candidates {
        containers[index].ports.iter_mut().for_each(|port| port.role = role);
    }
    let sidecars = init_containers.into_iter().filter(|init| init.restart_policy.as_deref() == Some("Always"));
    containers.into_iter().chain(sidecars).flat_map(|container| container.ports).collect()
}

/// The positions of the containers whose ports may be the pod's own.
fn own_candidates(containers: &[Container], pod: &RawValue) -> Vec<usize> {
    if containers.len() == 1 {
        return vec![0];
    }
    if let Some(name) = default_container(pod)
        && let Some(index) = containers.iter().position(|container| container.name == name)
    {
        return vec![index];
    }
    let may_be_own = |container: &Container| !container.ports.is_empty() && !INJECTED.contains(&&*container.name);
    (0..containers.len()).filter(|index| may_be_own(&containers[*index])).collect()
}

/// Read from the text, since a mesh puts this annotation on every pod, and the cache need not keep it.
fn default_container(pod: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Option<Annotations>,
    }
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "kubectl.kubernetes.io/default-container")]
        default_container: Option<String>,
    }
    serde_json::from_str::<Pod>(pod.get()).ok()?.metadata.annotations?.default_container
}
