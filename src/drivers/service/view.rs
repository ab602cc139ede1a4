//! One balancer as the log has it, beside its Service as the cluster has it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::balancer::{Inventory, Listed, Listener, Refusal, StrayCheck};
use berth_actors::model::{Balancer, Name, Protocol, SourceRanges, Target};

use super::desired::{self, ADDRESS_ANNOTATION, LOAD_BALANCER};
use super::namespace::Namespace;
use super::objects::{Conditions, Endpoint, Service, Slice};
use super::observed::{Found, Observed};
use super::port::Port;
use super::settings::{name_of, spec_of};
use super::signals::ProviderError;
use super::slices::{self, Endpoints};
use super::{address, merged, ranges};
use crate::api::{IpFamily, ServiceSpec};
use crate::capabilities::service::AddressRequest;
use crate::cluster::{Cluster, Meta};
use crate::support::now;

/// A port that no claim holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForeignPort {
    SomeoneElses,
    /// Berth once made it, and it still leads somewhere.
    Orphan,
}

pub struct BalancerView {
    pub balancer: Arc<Balancer>,
    pub spec: ServiceSpec,
    /// Of its Service.
    pub name: String,
    pub found: Found,
    /// A port that the log lacks is then one that Berth has closed before, and no orphan.
    has_revived_ports: bool,
    pub provider_error: Option<ProviderError>,
}

impl BalancerView {
    /// Fails if the Service is another balancer's.
    pub fn of(namespace: &Namespace, balancer: Arc<Balancer>) -> Result<Self, String> {
        let spec = spec_of(&balancer).ok_or("the balancer has another driver")?;
        let (name, found) = find_service(&namespace.observed.read(), &balancer);
        let has_it = |other: &Balancer| name_of(other) == Some(&name) && rank(other) < rank(&balancer);
        let others = namespace.context.balancers();
        if let Some(other) = others.iter().find(|other| has_it(other) && !other.gone && spec_of(other).is_some()) {
            return Err(format!("the Service {name} is already the balancer {}", other.name));
        }
        let provider_error = spec.preset().signals.error(&found, now());
        let has_revived_ports = namespace.context.has_cluster_gone_back();
        Ok(Self { balancer, spec, name, found, has_revived_ports, provider_error })
    }

    /// Its Service, unless that is missing or a stranger's.
    pub fn service(&self) -> Option<(&Meta, &Service)> {
        let found = self.found.service.as_ref()?;
        let service = found.get()?;
        let is_adopted = self.balancer.record_id().is_none();
        let is_its_own = is_adopted || desired::is_made_for(&self.balancer, &found.meta, service);
        is_its_own.then_some((&*found.meta, service))
    }

    /// A Service that has been deleted is made again, but only if Berth had made it.
    pub fn has_lost_service(&self) -> bool {
        let balancer = &self.balancer;
        let was_made = balancer.handle.is_some() && balancer.record_id().is_some();
        was_made && balancer.spec.retire.is_none() && self.found.service.is_none()
    }

    pub fn family(&self) -> IpFamily {
        self.service().and_then(|(_, service)| service.family()).or(self.spec.family()).unwrap_or(IpFamily::IPv4)
    }

    /// The one that its claims are shown.
    pub fn address(&self) -> Option<String> {
        let listed = self.service()?.1.addresses();
        address::choose(&listed, self.family(), self.balancer.address.as_deref()).map(str::to_owned)
    }

    /// The source ranges that its Service has now.
    pub fn listed_ranges(&self) -> SourceRanges {
        let listed = self.service().and_then(|(_, service)| service.spec.load_balancer_source_ranges.as_ref());
        listed.and_then(|ranges| ranges.join(",").parse().ok()).unwrap_or_default()
    }

    /// Whether its Service has yet to keep out all that it should.
    pub fn admits_too_many(&self) -> bool {
        !self.balancer.shared_ranges().covers(&self.listed_ranges())
    }

    /// Why the provider may leave the port out although it reports success, if it may.
    pub fn doubt_of_protocol(&self, port: Port) -> Option<String> {
        let proof = self.spec.preset().protocol_proof?;
        let (meta, service) = self.service()?;
        let first = desired::socket(service.ports.first()?)?.protocol;
        let proofs = [&port.protocol.to_string().to_lowercase(), "l3"].map(|name| proof.replace("PROTOCOL", name));
        let is_proved = meta.annotations.keys().any(|key| proofs.iter().any(|proof| key.starts_with(proof)));
        (port.protocol != first && !is_proved).then(|| {
            format!("the provider serves only {first} on this Service; use a pool with protocols: [{}]", port.protocol)
        })
    }

    /// The address that its Service asks for.
    pub fn requested_address(&self) -> Option<String> {
        let balancer = &self.balancer;
        let preset = self.spec.preset();
        let noted = self.service().and_then(|(meta, _)| meta.annotation(ADDRESS_ANNOTATION)).map(str::to_owned);
        let logged = balancer.handle.as_ref().and_then(|handle| handle.get("address").cloned());
        let is_lost = self.service().is_none() || preset.address == AddressRequest::Status;
        let former = if is_lost && preset.returns_addresses { balancer.address.clone() } else { None };
        match balancer.record_id() {
            Some(_) => logged.or(former).or(noted),
            None if preset.address == AddressRequest::Status => former.or(noted).or_else(|| self.address()),
            None => None,
        }
    }

    pub fn has_port(&self, port: Port) -> bool {
        self.service().is_some_and(|(_, service)| {
            let mut entries = service.ports.iter().filter(|entry| entry.port == port.number);
            entries.any(|entry| desired::own_port(entry) == Some(port) && desired::socket(entry) == Some(port))
        })
    }

    pub fn listeners(&self) -> impl Iterator<Item = (Port, &Listener)> {
        self.balancer.listeners.iter().filter_map(|(key, listener)| Some((Port::of(key)?, &**listener)))
    }

    pub fn cluster_ip(&self) -> Option<IpAddr> {
        self.service()?.1.spec.cluster_ip.as_ref()?.parse().ok()
    }

    /// The backends in the port's slices. A dead end is none.
    pub fn listed(&self, port: Port) -> Endpoints {
        let mut endpoints = if self.spec.preset().merges_slices {
            merged::listed(&self.found, port)
        } else {
            slices::listed(self.found.slices_of(port))
        };
        let cluster_ip = self.cluster_ip();
        endpoints.retain(|socket, _| Some(socket.ip()) != cluster_ip);
        endpoints
    }

    pub fn slices_of(&self, port: Port) -> impl Iterator<Item = &Slice> {
        self.found.slices_of(port).iter().filter_map(|slice| slice.get())
    }

    pub fn has_dead_end(&self, port: Port) -> bool {
        let Some((_, service)) = self.service() else { return false };
        // A dead end is alone in its slice.
        let mut addresses = self.slices_of(port).filter_map(|slice| slice.endpoints.first()?.addresses.first());
        port.protocol == Protocol::Udp && addresses.any(|address| Some(address) == service.spec.cluster_ip.as_ref())
    }

    /// Whether Berth once made the port and it still leads somewhere, but no claim holds it.
    pub fn is_orphan(&self, port: Port) -> bool {
        // A write that hung, or one of a lost leader, can bring back a slice after its port was closed.
        let was_closed = self.has_revived_ports || self.balancer.released.get(port.key().socket()).is_some();
        let is_held = self.balancer.listeners.contains_key(&port.key());
        !was_closed && !is_held && self.has_port(port) && !self.listed(port).is_empty()
    }

    pub fn foreign(&self) -> BTreeMap<Port, ForeignPort> {
        let entries = self.service().into_iter().flat_map(|(_, service)| &service.ports);
        let ports = entries.filter(|entry| desired::own_port(entry).is_none()).filter_map(desired::socket);
        let others = ports.filter(|port| !self.balancer.listeners.contains_key(&port.key()));
        let others = others.map(|port| (port, ForeignPort::SomeoneElses));
        let orphans = self.found.slices.keys().copied().filter(|port| self.is_orphan(*port));
        others.chain(orphans.map(|port| (port, ForeignPort::Orphan))).collect()
    }

    /// The port to list on a Service that would otherwise have none.
    pub fn placeholder(&self) -> Port {
        let rules = &self.balancer.spec.rules;
        let number = (rules.from..=rules.to).find(|number| rules.allows(*number)).unwrap_or(rules.to);
        Port { number, protocol: self.spec.protocols().first().copied().unwrap_or(Protocol::Tcp) }
    }

    /// Why the port cannot be restricted as it should be.
    pub fn refusal(&self, listener: &Listener) -> Option<Refusal> {
        ranges::refusal(&self.spec, &self.balancer.shared_ranges(), self.family(), listener)
    }

    pub fn endpoint(&self, target: &Target, cluster: &Cluster) -> Result<(SocketAddr, Endpoint), String> {
        let pool = self.balancer.spec.pool_name();
        slices::endpoint(target, cluster, pool, &self.spec, self.family())
    }

    /// Where a listener should lead. With `only`, it leaves out all other addresses.
    pub fn endpoints(
        &self,
        port: Port,
        listener: &Listener,
        only: Option<&BTreeSet<SocketAddr>>,
        cluster: &Cluster,
    ) -> Endpoints {
        if !listener.is_live() {
            return Endpoints::new();
        }
        // After a lost log, its backends are unknown until its claim has been read again.
        let mut endpoints =
            if listener.stray_check == StrayCheck::AwaitingBackends { self.listed(port) } else { Endpoints::new() };
        for address in listener.backends.leaving.keys().filter_map(|backend| slices::address(&backend.target)) {
            endpoints.remove(&address);
        }
        let is_asked = |target| only.is_none_or(|only| slices::address(target).is_some_and(|it| only.contains(&it)));
        for (key, backend) in listener.backends.wanted.iter().filter(|(key, _)| is_asked(&key.target)) {
            let Ok((address, endpoint)) = self.endpoint(&key.target, cluster) else { continue };
            let conditions = Conditions::of(backend.spec.terminating);
            let weight = backend.spec.parameters.get("weight").and_then(|weight| weight.parse().ok());
            endpoints.insert(address, Endpoint { conditions, weight, ..endpoint });
        }
        endpoints
    }

    /// Why the Service cannot take a new port.
    pub fn obstacle(&self, namespace: &str) -> Option<String> {
        let name = format!("the Service {namespace}/{}", self.name);
        let Some((meta, service)) = self.service() else {
            return Some(match self.found.service {
                Some(_) => format!("{name} is not the one that Berth made"),
                None => format!("{name} does not exist"),
            });
        };
        match self.unfitness(meta, service) {
            Some(cause) => Some(format!("{name} {cause}")),
            None => self.provider_error.as_ref().map(|error| error.message.clone()),
        }
    }

    /// Kubernetes wants a name on each of several ports, and a renamed port would lose its endpoints.
    pub fn has_unnamed_port(&self) -> bool {
        let is_adopted = self.balancer.record_id().is_none();
        is_adopted && self.service().is_some_and(|(_, service)| service.ports.iter().any(|entry| entry.name.is_none()))
    }

    /// What about the Service itself keeps it from being shared.
    fn unfitness(&self, meta: &Meta, service: &Service) -> Option<String> {
        let spec = &service.spec;
        let family = self.family();
        if meta.terminating {
            Some("is being deleted".into())
        } else if spec.type_.as_deref() != Some(LOAD_BALANCER) {
            Some("must have type LoadBalancer".into())
        } else if spec.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            Some("has a selector, so its own pods would get every port's traffic".into())
        } else if spec.external_traffic_policy.as_deref() == Some("Local") {
            Some("must have externalTrafficPolicy Cluster, or nodes would drop other tenants' traffic".into())
        } else if self.has_unnamed_port() {
            Some("has a port without a name, which can have no neighbour; name it, and in its endpoints too".into())
        } else if self.spec.family().is_some_and(|of_pool| of_pool != family) {
            Some(format!("is {family}, unlike its pool"))
        } else {
            None
        }
    }

    /// What is wrong with the balancer as a whole.
    pub fn failure(&self, namespace: &str) -> Option<String> {
        let lacks_address =
            || self.address().is_none().then(|| format!("the Service {namespace}/{} has no address", self.name));
        self.obstacle(namespace).or_else(lacks_address).or_else(|| self.intrusion())
    }

    /// Any slice with the Service's label adds backends, to whichever port it names.
    fn intrusion(&self) -> Option<String> {
        self.found.foreign_slices.iter().find_map(|found| {
            let slice = found.get().filter(|slice| !slice.endpoints.is_empty())?;
            let port =
                slice.ports.iter().filter_map(|port| Port::named(&port.name)).find(|port| self.has_port(*port))?;
            Some(format!(
                "the EndpointSlice {} is not Berth's, and adds backends to port {}; delete it",
                found.meta.name(),
                port.key()
            ))
        })
    }

    pub fn inventory(&self) -> Inventory {
        let mut inventory = Inventory { address: self.address(), ..Inventory::default() };
        for (port, kind) in self.foreign() {
            let marked = kind == ForeignPort::Orphan;
            inventory.listeners.insert(port.key(), Listed { marked, ..Listed::default() });
        }
        for (port, _) in self.listeners().filter(|(port, _)| self.has_port(*port)) {
            let backends = Some(self.listed(port).keys().map(SocketAddr::to_string).collect());
            inventory.listeners.insert(port.key(), Listed { id: None, marked: true, backends });
        }
        inventory
    }
}

/// The name that a balancer's Service has or is to get, and what is there under that name.
fn find_service(observed: &Observed, balancer: &Balancer) -> (String, Found) {
    let known = name_of(balancer).map(str::to_owned).or_else(|| observed.made_for(balancer));
    let name = known.unwrap_or_else(|| desired::name_for(balancer, |name| observed.has_service(name)));
    let found = observed.find(&name);
    (name, found)
}

/// Of the balancers that name one Service, the lowest has it.
fn rank(balancer: &Balancer) -> (bool, bool, bool, bool, &Name) {
    let is_adopted = balancer.record_id().is_none();
    (balancer.is_being_taken_back(), is_adopted, balancer.listeners.is_empty(), !balancer.has_inventory, &balancer.name)
}
