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
    for endpoint in together {
        let key = format!("{PUBLIC_PORT_PREFIX}{}", endpoint.name);
        values.entry(key).or_insert_with(|| endpoint.external_port.to_string());
    }
    values
}
