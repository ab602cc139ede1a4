//! Which provider serves a cluster's `LoadBalancer` Services, by the pods of its controller or by the nodes.

use crate::api::Provider;
use crate::cluster::Cluster;

/// The labels in which charts and manifests name a pod's program.
const NAME_LABELS: [&str; 3] = ["app.kubernetes.io/name", "component", "app"];
/// kube-vip by itself may serve only the API server's address.
const CONTROLLERS: [(&str, Provider); 3] = [
    ("metallb", Provider::Metallb),
    ("kube-vip-cloud-provider", Provider::KubeVip),
    ("aws-load-balancer-controller", Provider::Aws),
];
/// By the start of a node's provider id.
const CLOUDS: [(&str, Provider); 6] = [
    ("azure", Provider::Azure),
    ("digitalocean", Provider::Digitalocean),
    ("hcloud", Provider::Hetzner),
    ("k3s", Provider::K3s),
    ("oci", Provider::Oci),
    ("ocid1", Provider::Oci),
];
/// The first release that serves the class of GKE's preset.
const FIRST_GKE: [u32; 3] = [1, 33, 1];

/// Label selectors that find, between them, every pod by which a provider is recognised.
pub fn controllers_selectors() -> impl Iterator<Item = String> {
    let programs = CONTROLLERS.map(|(program, _)| program).join(",");
    NAME_LABELS.into_iter().map(move |label| format!("{label} in ({programs})"))
}

/// A controller that someone has installed wins over the nodes' own cloud. Any doubt gives `generic`.
pub fn recognise(cluster: &Cluster) -> Provider {
    let runs = |program: &str| {
        cluster.pods.iter().any(|pod| NAME_LABELS.iter().any(|label| pod.meta.label(label) == Some(program)))
    };
    let mut found: Vec<_> = CONTROLLERS.iter().filter(|(name, _)| runs(name)).map(|(_, provider)| *provider).collect();
    if found.is_empty() {
        found = cluster
            .nodes
            .iter()
            .filter_map(|node| node.get())
            .filter_map(|it| cloud_of(&it.cloud, &it.kubelet_version))
            .collect();
    }
    found.dedup();
    if let [only] = found[..] { only } else { Provider::Generic }
}

fn cloud_of(cloud: &str, version: &str) -> Option<Provider> {
    let numbers = version.trim_start_matches('v').split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    let is_gke = cloud == "gce" && version.contains("-gke") && numbers.ge(FIRST_GKE);
    CLOUDS.iter().find(|(name, _)| *name == cloud).map(|(_, provider)| *provider).or(is_gke.then_some(Provider::Gke))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gke_is_recognised_only_where_it_serves_its_class() {
        assert_eq!(cloud_of("gce", "v1.34.0-gke.1200"), Some(Provider::Gke));
        assert_eq!([cloud_of("gce", "v1.33.0-gke.1200"), cloud_of("gce", "v1.34.0")], [None; 2]);
    }
}
