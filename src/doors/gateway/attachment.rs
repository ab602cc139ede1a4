//! Which routes attach to which listeners.

use std::sync::Arc;

use berth_actors::model::Protocol;

use super::api::{GATEWAYS, GatewaySpec, Listener, Reference, Route, RouteSpec};
use super::tables::TABLES;
use crate::api::Problem;
use crate::cluster::{Meta, Object, selects};
use crate::reconcile::objects::Reader;

/// The routes on one listener.
#[derive(Clone, Copy, Default)]
pub struct Attached<'a> {
    pub count: usize,
    /// The only one that gets traffic.
    pub oldest: Option<&'a Arc<Object<Route>>>,
}

/// For each of the Gateway's listeners, in order.
pub fn routes_on<'a>(reader: &Reader<'a>, gateway: &Meta, spec: &GatewaySpec) -> Vec<Attached<'a>> {
    let mut attached = vec![Attached::default(); spec.listeners.len()];
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        for found in reader.noting(reader.part(&TABLES).routes(protocol)).referring_to(&gateway.object) {
            let Some(route) = found.get() else { continue };
            let parents = route.spec.parent_refs.iter().filter(|parent| names(parent, &found.meta, gateway));
            let by_parent =
                parents.filter_map(|it| listeners_for(reader, (gateway, spec), (&found.meta, &route.spec), it).ok());
            let mut listeners: Vec<_> = by_parent.flatten().collect();
            listeners.sort_unstable();
            listeners.dedup();
            for index in listeners {
                let Attached { count, oldest } = &mut attached[index];
                *count += 1;
                // Routes come in the order of their names, which settles a tie.
                if oldest.is_none_or(|oldest| found.meta.created < oldest.meta.created) {
                    *oldest = Some(found);
                }
            }
        }
    }
    attached
}

fn names(parent: &Reference, route: &Meta, gateway: &Meta) -> bool {
    parent.is_to(&GATEWAYS)
        && parent.name == gateway.name()
        && parent.namespace.as_deref().unwrap_or(route.namespace()) == gateway.namespace()
}

/// The positions of the listeners that one of a route's parents attaches it to, or why there are none.
pub fn listeners_for(
    reader: &Reader,
    (gateway, spec): (&Meta, &GatewaySpec),
    (route, route_spec): (&Meta, &RouteSpec),
    parent: &Reference,
) -> Result<Vec<usize>, Problem> {
    if route_spec.rules.len() > 1 {
        return Err(Problem::new("UnsupportedValue", "a route has one rule, since nothing could choose among several"));
    }
    let is_named = |listener: &Listener| {
        parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
    };
    let mut named = spec.listeners.iter().enumerate().filter(|(_, listener)| is_named(listener)).peekable();
    if named.peek().is_none() {
        let message = format!("{} has no listener with that sectionName and port", gateway.object);
        return Err(Problem::new("NoMatchingParent", message));
    }
    let admitting = named.filter(|(_, listener)| admits(reader, gateway, listener, route));
    let positions: Vec<_> = admitting.map(|(index, _)| index).collect();
    if positions.is_empty() {
        let kind = route.object.kind();
        let namespace = route.namespace();
        let message = format!("no such listener of {} admits a {kind} from namespace {namespace}", gateway.object);
        return Err(Problem::new("NotAllowedByListeners", message));
    }
    Ok(positions)
}

fn admits(reader: &Reader, gateway: &Meta, listener: &Listener, route: &Meta) -> bool {
    let allowed = &listener.allowed_routes.namespaces;
    let is_selected = |selector| {
        let namespace = reader.namespaces().named("", route.namespace());
        namespace.is_some_and(|namespace| selects(selector, &namespace.meta.labels) == Ok(true))
    };
    listener.route_kind().is_some_and(|routes| routes.id == route.object.kind())
        && match allowed.from.as_deref().unwrap_or("Same") {
            "All" => true,
            "Same" => route.namespace() == gateway.namespace(),
            "Selector" => allowed.selector.as_ref().is_some_and(is_selected),
            _ => false,
        }
}
