//! The endpoints of a Service without a selector, which its owner lists in EndpointSlices.
//!
//! Whoever writes a slice can name any address. Unchecked, that would let a tenant publish another's
//! pod, a node, or any host that the balancer can reach.

use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::Target;
use ipnet::IpNet;

use super::Reader;
use super::targets::Found;
use crate::api::IpFamily;
use crate::cluster::{FamilyChoice, Meta, Object, Pod, SERVICE_NAME_LABEL, ServicePort};

#[derive(Default)]
pub struct Endpoints {
    pub allowed: Vec<Endpoint>,
    /// Each says why an endpoint does not count.
    pub refused: Vec<String>,
}

pub struct Endpoint {
    pub found: Found,
    pub family: IpFamily,
    pub node: Option<String>,
}

impl Endpoints {
    /// Keeps those of one family: the preferred one, if there are any of that.
    pub fn narrow_to(&mut self, choice: FamilyChoice) {
        let mut families = self.allowed.iter().map(|endpoint| endpoint.family);
        let preferred = families.clone().find(|family| choice == FamilyChoice::Prefer(*family));
        let family = preferred.or(families.next());
        self.allowed.retain(|endpoint| Some(endpoint.family) == family);
    }
}

/// What stands behind one of the Service's ports. `external` are the networks that its pool permits.
pub fn endpoints(reader: &Reader, service: &Meta, port: &ServicePort, external: &[IpNet]) -> Endpoints {
    let mut endpoints = Endpoints::default();
    let Ok(protocol) = port.protocol() else { return endpoints };
    let selector = Arc::new([(SERVICE_NAME_LABEL.to_owned(), service.name().to_owned())].into());
    for slice in reader.slices().select(service.namespace(), &selector).into_iter().filter_map(|slice| slice.get()) {
        let Some(port) = slice.number_of(port) else { continue };
        for listed in &slice.endpoints {
            let checked = listed.ip.clone().map_err(|name| format!("{name} is not an IP address")).and_then(|ip| {
                let pod = own_pod(reader, service.namespace(), ip).map(|pod| &pod.meta);
                let text = ip.to_string().into();
                let target = match pod {
                    Some(pod) => {
                        Target::Pod { pod: pod.object.clone(), uid: pod.uid.clone(), ip: text, port, protocol }
                    }
                    None => {
                        reader.check_external(ip, external)?;
                        Target::Host { ip: text, port, protocol }
                    }
                };
                let is_terminating = listed.is_terminating || pod.is_some_and(|pod| pod.terminating);
                let found = (Arc::new(target), is_terminating);
                Ok(Endpoint { found, family: IpFamily::of(ip), node: listed.node.clone() })
            });
            match checked {
                Ok(endpoint) => endpoints.allowed.push(endpoint),
                Err(why) => endpoints.refused.push(why),
            }
        }
    }
    endpoints
}

fn own_pod<'a>(reader: &Reader<'a>, namespace: &str, ip: IpAddr) -> Option<&'a Arc<Object<Pod>>> {
    let own = reader.pods().at(ip).filter(|pod| pod.meta.namespace() == namespace);
    // A new pod can have the address before the old one's object has gone.
    own.min_by_key(|pod| pod.meta.terminating)
}

/// Whether a pool may send traffic to `ip`, as to a host outside the cluster.
pub fn is_external_backend(reader: &Reader, pool: &str, ip: &str) -> bool {
    let pool = reader.pools().named("", pool).and_then(|pool| pool.get());
    let external = pool.and_then(|pool| pool.spec.external_networks().ok()).unwrap_or_default();
    ip.parse().is_ok_and(|ip| reader.check_external(ip, &external).is_ok())
}
