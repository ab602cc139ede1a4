//! What Berth reads of Gateway API's objects. A status stays as it came, since others write to it too.

use berth_actors::model::{ObjectRef, Protocol};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Body, Custom, Labels, Resource};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const CONTROLLER: &str = "berth.dev/gateway";

pub const CLASSES: Resource = Resource::new("gatewayclass", GROUP, "v1", "GatewayClass", "gatewayclasses");
pub const GATEWAYS: Resource = Resource::new("gateway", GROUP, "v1", "Gateway", "gateways");
pub const TCP_ROUTES: Resource = Resource::new("tcproute", GROUP, "v1", "TCPRoute", "tcproutes");
pub const UDP_ROUTES: Resource = Resource::new("udproute", GROUP, "v1", "UDPRoute", "udproutes");
pub const GRANTS: Resource = Resource::new("referencegrant", GROUP, "v1", "ReferenceGrant", "referencegrants");
pub const OLD_TCP_ROUTES: Resource = Resource { version: "v1alpha2", ..TCP_ROUTES };
pub const OLD_UDP_ROUTES: Resource = Resource { version: "v1alpha2", ..UDP_ROUTES };
pub const OLD_GRANTS: Resource = Resource { version: "v1beta1", ..GRANTS };

pub type Class = Custom<ClassSpec, Value>;
pub type Gateway = Custom<GatewaySpec, Value>;
pub type Grant = Custom<GrantSpec, Value>;

/// The kind of route for a listener of this protocol.
pub fn routes_for(protocol: Protocol) -> &'static Resource {
    if protocol == Protocol::Udp { &UDP_ROUTES } else { &TCP_ROUTES }
}

/// What a route carries.
pub fn protocol_of(route: &ObjectRef) -> Protocol {
    if route.kind() == UDP_ROUTES.id { Protocol::Udp } else { Protocol::Tcp }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub controller_name: String,
    pub parameters_ref: Option<Reference>,
}

/// Every reference of this API has some of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
}

impl Reference {
    /// A group or a kind that is left out counts as that of `resource`.
    pub fn is_to(&self, resource: &Resource) -> bool {
        self.group.as_ref().is_none_or(|group| group == resource.group)
            && self.kind.as_ref().is_none_or(|kind| kind == resource.kind)
    }

    /// The object that it names from within `namespace`, if that is one of `resource`.
    pub fn object(&self, resource: &Resource, namespace: &str) -> Option<ObjectRef> {
        self.is_to(resource).then(|| resource.object(self.namespace.as_deref().unwrap_or(namespace), &self.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaySpec {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: AllowedListeners,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedListeners {
    pub namespaces: RouteNamespaces,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub parameters_ref: Option<Reference>,
    pub annotations: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub protocol: String,
    pub allowed_routes: AllowedRoutes,
}

impl Listener {
    /// `None` for one that Berth does not serve.
    pub fn protocol(&self) -> Option<Protocol> {
        match self.protocol.as_str() {
            "TCP" => Some(Protocol::Tcp),
            "UDP" => Some(Protocol::Udp),
            _ => None,
        }
    }

    /// The kind of route that it takes, if Berth serves that and `allowedRoutes` leaves it in.
    pub fn route_kind(&self) -> Option<&'static Resource> {
        let kinds = &self.allowed_routes.kinds;
        Some(routes_for(self.protocol()?)).filter(|routes| kinds.is_empty() || kinds.iter().any(|it| it.is_to(routes)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedRoutes {
    pub namespaces: RouteNamespaces,
    pub kinds: Vec<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RouteNamespaces {
    pub from: Option<String>,
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub spec: RouteSpec,
    pub status: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Vec<Reference>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub backend_refs: Vec<Reference>,
}

impl Body for Route {
    type Spec = RouteSpec;
    type Status = Value;

    fn project(spec: Option<RouteSpec>, status: Option<Value>, _: &RawValue) -> Result<Self, String> {
        Ok(Self { spec: spec.unwrap_or_default(), status: status.unwrap_or_default() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    fn referents(&self, namespace: &str) -> Vec<ObjectRef> {
        self.spec.parent_refs.iter().filter_map(|parent| parent.object(&GATEWAYS, namespace)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrantSpec {
    pub from: Vec<Reference>,
    pub to: Vec<Reference>,
}
