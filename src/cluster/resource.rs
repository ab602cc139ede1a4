use berth_actors::model::ObjectRef;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request};
use sha2::{Digest, Sha256};

/// A kind of object on the API server.
#[derive(Debug, PartialEq, Eq)]
pub struct Resource {
    /// Its name in an [`ObjectRef`].
    pub id: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

pub const PODS: Resource = Resource::new("pod", "", "v1", "Pod", "pods");
pub const SERVICES: Resource = Resource::new("service", "", "v1", "Service", "services");
pub const NODES: Resource = Resource::new("node", "", "v1", "Node", "nodes");
pub const NAMESPACES: Resource = Resource::new("namespace", "", "v1", "Namespace", "namespaces");
pub const SECRETS: Resource = Resource::new("secret", "", "v1", "Secret", "secrets");
pub const EVENTS: Resource = Resource::new("event", "", "v1", "Event", "events");
pub const ENDPOINT_SLICES: Resource =
    Resource::new("endpointslice", "discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
pub const STATEFUL_SETS: Resource = Resource::new("statefulset", "apps", "v1", "StatefulSet", "statefulsets");
pub const LEASES: Resource = Resource::new("lease", "coordination.k8s.io", "v1", "Lease", "leases");
pub const CRDS: Resource =
    Resource::new("crd", "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const GAME_SERVERS: Resource = Resource::new("gameserver", "agones.dev", "v1", "GameServer", "gameservers");
pub const POOLS: Resource =
    Resource::new(berth_actors::POOL_KIND, "berth.dev", "v1alpha1", "BalancerPool", "balancerpools");
pub const BALANCERS: Resource = Resource::new("balancer", "berth.dev", "v1alpha1", "Balancer", "balancers");
pub const PORT_CLAIMS: Resource = Resource::new("portclaim", "berth.dev", "v1alpha1", "PortClaim", "portclaims");

impl Resource {
    pub const fn new(
        id: &'static str,
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { id, group, version, kind, plural }
    }

    /// The namespace is empty for a cluster-scoped object.
    pub fn object(&self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef::new(self.id, namespace, name)
    }

    /// Whether Kubernetes itself serves it, of the kinds that Berth watches. The others have a CRD.
    pub(super) fn is_built_in(&self) -> bool {
        !self.group.contains('.') || *self == ENDPOINT_SLICES
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }

    /// As in `kubectl get` and in the name of its CRD.
    pub fn qualified(&self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }

    /// Where the API server lists the kinds of its group.
    pub(super) fn group_path(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    /// Builds the requests for its objects in `namespace`, or in all if that is empty.
    pub(super) fn requests(&self, namespace: &str) -> Request {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.kind), self.plural);
        let namespace = (!namespace.is_empty()).then(|| escape(namespace));
        Request::new(<DynamicObject as kube::Resource>::url_path(&resource, namespace.as_deref()))
    }
}

/// Some names come from users' fields, and must stay one segment of the path.
pub(super) fn escape(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

/// `text` if it fits in `max` bytes, else its start and a hash of the whole.
pub fn shortened(text: String, max: usize) -> String {
    if text.len() <= max {
        return text;
    }
    let start = text[..text.floor_char_boundary(max - 11)].trim_end_matches(['.', '-']);
    format!("{start}-{}", hex::encode(&Sha256::digest(&text)[..5]))
}
