//! A pod's public address and ports, each in an annotation of its own, for environment variables.

use crate::api::{Endpoint, PUBLIC_ADDRESS_ANNOTATION, PUBLIC_PORT_PREFIX};
use crate::cluster::Labels;

/// A pod with more has only the list.
const MAX_PORTS: usize = 16;

/// They are those of the first balancer that is listed, which in a move is the new one.
pub(super) fn of(endpoints: &[Endpoint]) -> Labels {
    let Some(first) = endpoints.first() else { return Labels::new() };
    let together: Vec<_> = endpoints.iter().filter(|endpoint| endpoint.balancer == first.balancer).collect();
    if together.len() > MAX_PORTS {
        return Labels::new();
    }
    let mut values = Labels::from([(PUBLIC_ADDRESS_ANNOTATION.to_owned(), first.address.clone())]);
    for Endpoint { name, protocol, external_port, .. } in together.iter().copied() {
        // Two ports without names can have one number of their own, and differ in public.
        let is_ambiguous = together.iter().any(|other| other.name == *name && other.external_port != *external_port);
        let suffix = if is_ambiguous { format!("-{}", protocol.to_ascii_lowercase()) } else { String::new() };
        values.insert(format!("{PUBLIC_PORT_PREFIX}{name}{suffix}"), external_port.to_string());
    }
    values
}
