//! The EndpointSlices of one port: which endpoints belong there, and the writes that get them there.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::Target;
use internment::ArcIntern;
use serde_json::json;

use super::objects::{Conditions, Endpoint, MANAGER, MANAGER_LABEL, Slice, SlicePort, TargetRef};
use super::port::Port;
use crate::api::{IpFamily, ServiceSpec};
use crate::cluster::{Cluster, ENDPOINT_SLICES, Meta, Object, SERVICE_NAME_LABEL, SERVICES, Verb, Write};
use crate::edge::agent::contract::{TERMS_ANNOTATION, Terms};

/// As in Kubernetes' own slices. Each change sends its whole slice to every node.
const ENDPOINTS_PER_SLICE: usize = 100;

pub type Endpoints = BTreeMap<SocketAddr, Endpoint>;

/// A backend's address in the log.
pub fn address(target: &Target) -> Option<SocketAddr> {
    match target {
        Target::Address(address) => address.parse().ok(),
        _ => target.socket(),
    }
}

/// The endpoint for a target, or why it must not be published.
///
/// Whoever writes a slice can aim the balancer at any address, past every NetworkPolicy. So only the
/// address that Berth itself sees on a living pod is ever written, or one that the pool permits.
pub fn endpoint(
    target: &Target,
    cluster: &Cluster,
    pool: &str,
    spec: &ServiceSpec,
    family: IpFamily,
) -> Result<(SocketAddr, Endpoint), String> {
    const REFUSED: &str = "the service driver sends traffic only to pods, and to the pool's externalBackends";
    let address = address(target).ok_or(REFUSED)?;
    let ip = address.ip();
    let mut endpoint =
        Endpoint { addresses: vec![ip.to_string()], conditions: Conditions::of(false), ..Endpoint::default() };
    match target {
        Target::Host { ip, .. } if is_external_backend(cluster, pool, ip) => {}
        Target::Pod { pod: object, uid, .. } => {
            let pod =
                cluster.pods.get(object).filter(|found| found.meta.uid == *uid && found.owned_ips().contains(&ip));
            let pod = pod.and_then(|found| found.get()).ok_or("the pod is gone")?;
            if pod.is_on_host_network && !spec.allow_host_network {
                return Err(
                    "it uses its node's network, which the pool refuses without driver.service.allowHostNetwork".into(),
                );
            }
            endpoint.node_name = pod.node().map(str::to_owned);
            endpoint.target_ref = Some(TargetRef {
                kind: "Pod".into(),
                namespace: object.namespace().into(),
                name: object.name().into(),
                uid: uid.to_string(),
            });
        }
        _ => return Err(REFUSED.into()),
    }
    if IpFamily::of(ip) != family {
        return Err(format!(
            "the balancer is {family}, and the pod was found at {ip}; check the pool's driver.service.ipFamily"
        ));
    }
    if !is_routable(ip) {
        return Err(format!("an EndpointSlice cannot hold the address {ip}"));
    }
    Ok((address, endpoint))
}

/// Whether a pool may send traffic to `ip`, as to a host outside the cluster.
fn is_external_backend(cluster: &Cluster, pool: &str, ip: &str) -> bool {
    let Ok(ip) = ip.parse() else { return false };
    let pool = cluster.pools.named("", pool).and_then(|pool| pool.get());
    let external = pool.and_then(|pool| pool.spec.external_networks().ok()).unwrap_or_default();
    cluster.check_external(ip, &external).is_ok()
}

/// The API server refuses a whole slice for one address that is not.
fn is_routable(ip: IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// What these slices hold.
pub fn listed(slices: &[Arc<Object<Slice>>]) -> Endpoints {
    slices
        .iter()
        .filter_map(|slice| slice.get())
        .flat_map(sockets)
        .map(|(socket, found)| (socket, Endpoint::clone(found)))
        .collect()
}

/// Those that cannot be read or have another family. No write mends that, so one round deletes them, and the next
/// makes them again.
pub fn unusable(slices: &[Arc<Object<Slice>>], family: IpFamily) -> impl Iterator<Item = &Arc<Object<Slice>>> {
    let family = family.to_string();
    slices.iter().filter(move |found| found.get().is_none_or(|slice| slice.address_type != family))
}

fn sockets(slice: &Slice) -> impl Iterator<Item = (SocketAddr, &ArcIntern<Endpoint>)> {
    let port = slice.ports.first().and_then(|port| port.port);
    slice.ips.iter().zip(&slice.endpoints).filter_map(move |(ip, found)| Some((SocketAddr::new((*ip)?, port?), found)))
}

/// The slices of one port of one Service.
pub struct Slices<'a> {
    pub service: &'a Meta,
    pub family: IpFamily,
    pub port: Port,
    /// How many slices stay although they are empty.
    pub kept_empty: usize,
    /// Whether there must be a slice even without endpoints.
    pub needs_one: bool,
    /// Set if the node agents carry the port.
    pub terms: Option<Terms>,
}

struct Draft<'a> {
    name: String,
    existing: Option<&'a Object<Slice>>,
    /// A slice has one port for all its endpoints.
    pod_port: u16,
    /// The ports that lead to them besides its own.
    other_ports: Vec<Port>,
    /// As they are stored.
    endpoints: Cow<'a, [ArcIntern<Endpoint>]>,
}

impl Draft<'_> {
    fn is_being_emptied(&self) -> bool {
        let slice = self.existing.and_then(|existing| existing.get());
        self.endpoints.is_empty() && slice.is_some_and(|slice| !slice.endpoints.is_empty())
    }
}

impl Slices<'_> {
    /// The writes after which `existing` holds `desired`. No endpoint moves from one slice to another,
    /// since kube-proxy could see it leave the first before it joins the second.
    ///
    /// With `only`, `desired` is about just these addresses, and the others stay as they are.
    pub fn writes(
        &self,
        existing: &[Arc<Object<Slice>>],
        mut desired: Endpoints,
        only: Option<&BTreeSet<SocketAddr>>,
    ) -> Vec<Write> {
        let deletions = unusable(existing, self.family).map(|found| Write::delete(&ENDPOINT_SLICES, &found.meta));
        let deletions: Vec<_> = deletions.collect();
        if !deletions.is_empty() {
            return deletions;
        }
        let mut drafts = Vec::new();
        for (found, slice) in existing.iter().filter_map(|found| Some((found, found.get()?))) {
            let other_ports: Vec<_> = slice.ports.iter().skip(1).filter_map(|port| Port::named(&port.name)).collect();
            let keep = |(socket, listed): (SocketAddr, &ArcIntern<Endpoint>)| {
                if only.is_some_and(|only| !only.contains(&socket)) {
                    return Some(listed.clone());
                }
                desired.get(&socket).filter(|endpoint| endpoint.other_ports == other_ports)?;
                let stored = self.stored(desired.remove(&socket)?);
                Some(if **listed == stored { listed.clone() } else { stored.into() })
            };
            let is_untouched = only.is_some_and(|only| sockets(slice).all(|(socket, _)| !only.contains(&socket)));
            let endpoints =
                if is_untouched { slice.endpoints[..].into() } else { sockets(slice).filter_map(keep).collect() };
            let pod_port = slice.ports.first().and_then(|port| port.port).unwrap_or(self.port.number);
            drafts.push(Draft {
                name: found.meta.name().to_owned(),
                existing: Some(found),
                pod_port,
                other_ports,
                endpoints,
            });
        }
        for (socket, endpoint) in desired {
            let has_room = |draft: &Draft| {
                draft.pod_port == socket.port()
                    && draft.other_ports == endpoint.other_ports
                    && (1..ENDPOINTS_PER_SLICE).contains(&draft.endpoints.len())
            };
            // A slice that loses its last endpoint comes before an empty one, so that one write swaps the two.
            let place = drafts
                .iter()
                .position(has_room)
                .or_else(|| drafts.iter().position(Draft::is_being_emptied))
                .or_else(|| drafts.iter().position(|draft| draft.endpoints.is_empty()))
                .unwrap_or_else(|| self.add_draft(&mut drafts));
            drafts[place].pod_port = socket.port();
            drafts[place].other_ports.clone_from(&endpoint.other_ports);
            drafts[place].endpoints.to_mut().push(self.stored(endpoint).into());
        }
        if self.needs_one && drafts.is_empty() {
            self.add_draft(&mut drafts);
        }
        drafts.into_iter().enumerate().filter_map(|(index, draft)| self.write(draft, index < self.kept_empty)).collect()
    }

    fn stored(&self, desired: Endpoint) -> Endpoint {
        Endpoint { other_ports: Vec::new(), weight: self.terms.as_ref().and(desired.weight), ..desired }
    }

    fn add_draft(&self, drafts: &mut Vec<Draft>) -> usize {
        let mut names = (0..).map(|index| self.port.slice_name(self.service.name(), index));
        let name = names.find(|name| drafts.iter().all(|draft| draft.name != *name)).unwrap_or_default();
        drafts.push(Draft {
            name,
            existing: None,
            pod_port: self.port.number,
            other_ports: Vec::new(),
            endpoints: Cow::default(),
        });
        drafts.len() - 1
    }

    fn write(&self, draft: Draft, may_be_empty: bool) -> Option<Write> {
        if let Some(existing) = draft.existing
            && draft.endpoints.is_empty()
            && !may_be_empty
        {
            return Some(Write::delete(&ENDPOINT_SLICES, &existing.meta));
        }
        let others = draft.other_ports.iter().filter(|_| !draft.endpoints.is_empty());
        let entry = |port: &Port| SlicePort {
            name: port.name(),
            protocol: port.protocol.to_string(),
            port: Some(draft.pod_port),
        };
        let ports: Vec<_> = [&self.port].into_iter().chain(others).map(entry).collect();
        let is_as_desired =
            |slice: &Slice| slice.ports == ports && slice.endpoints == *draft.endpoints && slice.terms == self.terms;
        if draft.existing.is_some_and(|it| it.get().is_some_and(is_as_desired) && self.is_attached(&it.meta)) {
            return None;
        }
        let (address_type, endpoints) = (self.family.to_string(), draft.endpoints.into_owned());
        let slice = Slice { address_type, ports, endpoints, terms: self.terms.clone(), ..Slice::default() };
        let (slice, terms) = slice.hidden();
        let mut body = json!(slice);
        body["metadata"] = json!({
            "labels": {SERVICE_NAME_LABEL: self.service.name(), MANAGER_LABEL: MANAGER},
            "ownerReferences": [self.service.reference(&SERVICES)],
        });
        if let Some(terms) = terms {
            body["metadata"]["annotations"] = json!({TERMS_ANNOTATION: json!(terms).to_string()});
        }
        Some(match draft.existing {
            Some(existing) => Write::change(Verb::Replace, &ENDPOINT_SLICES, &existing.meta, body),
            None => {
                Write::create(&ENDPOINT_SLICES, &ENDPOINT_SLICES.object(self.service.namespace(), &draft.name), body)
            }
        })
    }

    fn is_attached(&self, slice: &Meta) -> bool {
        slice.label(SERVICE_NAME_LABEL) == Some(self.service.name())
            && slice.label(MANAGER_LABEL) == Some(MANAGER)
            && slice.owner.as_ref().is_some_and(|owner| owner.uid == *self.service.uid)
    }
}

#[cfg(test)]
mod tests {
    use berth_actors::model::Protocol;

    use super::*;
    use crate::cluster::PODS;

    /// A ready pod, `shop/a`.
    fn pod() -> serde_json::Value {
        let status =
            json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
        json!({"metadata": {"namespace": "shop", "name": "a", "uid": "uid-a"}, "spec": {"nodeName": "n"}, "status": status})
    }

    fn endpoints(hosts: impl IntoIterator<Item = u8>, port: u16) -> Endpoints {
        let at = |host| {
            (
                SocketAddr::from(([10, 0, 0, host], port)),
                Endpoint { addresses: vec![format!("10.0.0.{host}")], ..Endpoint::default() },
            )
        };
        hosts.into_iter().map(at).collect()
    }

    /// Carries out the writes, and returns the names of the slices that they were for.
    fn sync(stored: &mut Vec<Arc<Object<Slice>>>, desired: Endpoints) -> Vec<String> {
        let service = Meta::of_reply(&SERVICES.object("berth-system", "edge-1"), &json!({"metadata": {"uid": "u"}}));
        let port = Port { number: 80, protocol: Protocol::Tcp };
        let writes =
            Slices { service: &service, family: IpFamily::IPv4, port, kept_empty: 1, needs_one: false, terms: None }
                .writes(stored, desired.clone(), None);
        for write in &writes {
            stored.retain(|slice| slice.meta.name() != write.object.name());
            if !write.body.is_null() {
                let raw = serde_json::value::to_raw_value(&write.body).unwrap();
                stored.push(Arc::new(Object::parse(&ENDPOINT_SLICES, &raw).unwrap()));
            }
        }
        stored.sort_by_key(|slice| slice.meta.object.clone());
        assert_eq!(listed(stored), desired);
        writes.iter().map(|write| write.object.name().to_owned()).collect()
    }

    #[test]
    fn a_change_writes_only_the_slice_that_it_is_in() {
        let mut stored = Vec::new();
        assert_eq!(sync(&mut stored, endpoints(1..=250, 8080)).len(), 3);
        assert_eq!(sync(&mut stored, endpoints(1..=250, 8080)), [""; 0]);
        assert_eq!(sync(&mut stored, endpoints(2..=250, 8080)), ["edge-1-tcp-80"]);
        assert_eq!(sync(&mut stored, endpoints(3..=251, 8080)), ["edge-1-tcp-80"]);
        sync(&mut stored, Endpoints::new());
        assert_eq!(stored.len(), 1);
    }

    #[test]
    fn pods_on_different_ports_get_different_slices() {
        let mut stored = Vec::new();
        assert_eq!(sync(&mut stored, endpoints([1], 8080).into_iter().chain(endpoints([2], 9090)).collect()).len(), 2);
        assert_eq!(sync(&mut stored, endpoints([2], 9090)), ["edge-1-tcp-80"]);
    }

    #[test]
    fn only_the_address_of_a_living_pod_is_published() {
        let mut on_host = pod();
        let mut reborn = pod();
        on_host["spec"]["hostNetwork"] = true.into();
        reborn["metadata"]["uid"] = "another".into();
        let target = Target::Pod {
            pod: PODS.object("shop", "a"),
            uid: "uid-a".into(),
            ip: "10.0.0.1".into(),
            port: 80,
            protocol: Protocol::Tcp,
        };
        let refusal = |object: serde_json::Value, target: &Target, family| {
            let mut cluster = Cluster::default();
            cluster.pods.put(Object::parse(&PODS, &serde_json::value::to_raw_value(&object).unwrap()).unwrap());
            endpoint(target, &cluster, "edge", &ServiceSpec::default(), family).err()
        };

        assert_eq!(refusal(pod(), &target, IpFamily::IPv4), None);
        assert!(refusal(pod(), &target, IpFamily::IPv6).unwrap().contains("the balancer is IPv6"));
        assert!(refusal(on_host, &target, IpFamily::IPv4).unwrap().contains("allowHostNetwork"));
        assert_eq!(refusal(reborn, &target, IpFamily::IPv4).unwrap(), "the pod is gone");
        let bare = Target::Host { ip: "10.0.0.1".into(), port: 80, protocol: Protocol::Tcp };
        assert!(refusal(pod(), &bare, IpFamily::IPv4).unwrap().contains("only to pods"));
    }
}
