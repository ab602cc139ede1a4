//! What a Gateway says that has no effect.

use crate::api::{self, is_for_berth};
use crate::cluster::Meta;
use crate::doors::gateway::api::GatewaySpec;

pub(super) fn of_gateway(meta: &Meta, spec: &GatewaySpec) -> Vec<String> {
    let mut messages = Vec::new();
    for key in meta.annotations.keys().filter(|key| is_for_berth(key)) {
        let instead = match key.as_str() {
            api::ADDRESS_ANNOTATION => "; use spec.addresses",
            api::POOL_ANNOTATION => "; its class names the pool",
            api::SOURCE_RANGES_ANNOTATION => ", which admits all whom its pool admits",
            _ => "",
        };
        messages.push(format!("the annotation {key} has no effect on a Gateway{instead}"));
    }
    if spec.allowed_listeners.namespaces.from.as_deref().is_some_and(|from| from != "None") {
        messages.push("allowedListeners has no effect, since Berth serves no ListenerSet".to_owned());
    }
    if !spec.infrastructure.annotations.is_empty() {
        let keys: Vec<_> = spec.infrastructure.annotations.keys().map(String::as_str).collect();
        messages.push(format!("the pool's balancers do not follow infrastructure.annotations: {}", keys.join(", ")));
    }
    messages
}
