//! One balancer as the log has it, beside its Service as the cluster has it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_actors::model::balancer::{Inventory, Listed, Listener, StrayCheck};
use berth_actors::model::{Balancer, Protocol, Target};

use super::objects::{Conditions, Endpoint, Service};
use super::observed::Found;
use super::port::Port;
use super::shape::{self, ADDRESS_ANNOTATION, LOAD_BALANCER};
use super::site::Site;
use super::slices::{self, Endpoints};
use super::{name_of, spec_of};
use crate::api::{IpFamily, ServiceSpec};
use crate::capabilities::service::AddressRequest;
use crate::cluster::{Cluster, Meta};
use crate::support::now;

pub const RANGES_ARE_SHARED: &str = "a shared Service has one list of sourceRanges for all its ports, so this port stays closed; set them in the pool's listener, or use a pool of its own";

pub struct Situation {
    pub balancer: Arc<Balancer>,
    pub spec: ServiceSpec,
    /// Of its Service.
    pub name: String,
    pub found: Found,
}

impl Situation {
    /// Fails if the Service is another balancer's.
    pub fn of(site: &Site, balancer: Arc<Balancer>) -> Result<Self, String> {
        let spec = spec_of(&balancer).ok_or("the balancer has another driver")?;
        let observed = site.observed.read();
        let name = match name_of(&balancer) {
            Some(name) => name.to_owned(),
            None => observed
                .made_for(&balancer)
                .unwrap_or_else(|| shape::name_for(&balancer, |name| observed.has_service(name))),
        };
        let found = observed.find(&name);
        drop(observed);

        let rank = |balancer: &Balancer| {
            (
                balancer.record_id().is_none(),
                balancer.listeners.is_empty(),
                !balancer.has_inventory,
                balancer.name.clone(),
            )
        };
        let has_it = |other: &Balancer| name_of(other) == Some(&name) && rank(other) < rank(&balancer);
        if let Some(other) =
            site.context.balancers().iter().find(|other| has_it(other) && !other.gone && spec_of(other).is_some())
        {
            return Err(format!("the Service {name} is already the balancer {}", other.name));
        }
        Ok(Self { balancer, spec, name, found })
    }

    /// Its Service, unless that is missing or a stranger's.
    pub fn service(&self) -> Option<(&Meta, &Service)> {
        let found = self.found.service.as_ref()?;
        let (meta, service) = (&*found.meta, found.get()?);
        (self.balancer.record_id().is_none() || shape::is_made_for(&self.balancer, meta, service))
            .then_some((meta, service))
    }

    pub fn family(&self) -> IpFamily {
        self.service().and_then(|(_, service)| service.family()).or(self.spec.family()).unwrap_or(IpFamily::IPv4)
    }

    /// Its public address. Of several, the recorded one is kept for as long as it is among them.
    pub fn address(&self) -> Option<String> {
        let addresses = self.service()?.1.addresses();
        let recorded = self.balancer.address.as_deref().filter(|recorded| addresses.contains(recorded));
        recorded.or(addresses.into_iter().min()).map(str::to_owned)
    }

    /// The address that its Service asks for.
    pub fn asked_address(&self) -> Option<String> {
        let (balancer, preset) = (&self.balancer, self.spec.preset());
        let noted = self.service().and_then(|(meta, _)| meta.annotation(ADDRESS_ANNOTATION)).map(str::to_owned);
        let logged = balancer.handle.as_ref().and_then(|handle| handle.get("address").cloned());
        let is_lost = self.service().is_none() || preset.address == AddressRequest::Status;
        let former = balancer.address.clone().filter(|_| is_lost && preset.returns_addresses);
        match balancer.record_id() {
            Some(_) => logged.or(former).or(noted),
            None if preset.address == AddressRequest::Status => former.or(noted).or_else(|| self.address()),
            None => None,
        }
    }

    pub fn has_port(&self, port: Port) -> bool {
        self.service().is_some_and(|(_, service)| {
            service.ports.iter().any(|entry| shape::own_port(entry) == Some(port) && shape::socket(entry) == Some(port))
        })
    }

    pub fn listeners(&self) -> impl Iterator<Item = (Port, &Listener)> {
        self.balancer.listeners.iter().filter_map(|(key, listener)| Some((Port::of(key)?, &**listener)))
    }

    pub fn listed(&self, port: Port) -> Endpoints {
        self.found.slices.get(&port).map(|slices| slices::listed(slices)).unwrap_or_default()
    }

    /// Whether Berth once made the port and it still leads somewhere, but no claim holds it.
    pub fn is_orphan(&self, port: Port) -> bool {
        !self.balancer.listeners.contains_key(&port.key()) && !self.listed(port).is_empty()
    }

    /// The ports that someone else has listed, and the orphans, which are `true`.
    pub fn foreign(&self) -> BTreeMap<Port, bool> {
        let entries = self.service().into_iter().flat_map(|(_, service)| &service.ports);
        let ports = entries.filter(|entry| shape::own_port(entry).is_none()).filter_map(shape::socket);
        let others = ports.filter(|port| !self.balancer.listeners.contains_key(&port.key())).map(|port| (port, false));
        let orphans = self.found.slices.keys().copied().filter(|port| self.is_orphan(*port));
        others.chain(orphans.map(|port| (port, true))).collect()
    }

    /// The port to list on a Service that would otherwise have none.
    pub fn placeholder(&self) -> Port {
        let rules = &self.balancer.spec.rules;
        let number = (rules.from..=rules.to).find(|number| rules.allows(*number)).unwrap_or(rules.to);
        Port { number, protocol: self.spec.protocols().first().copied().unwrap_or(Protocol::Tcp) }
    }

    pub fn honours(&self, listener: &Listener) -> bool {
        super::settings::honours(&self.balancer.spec.every_port, &listener.grant.desired.settings, self.family())
    }

    pub fn endpoint(&self, target: &Target, cluster: &Cluster) -> Result<(SocketAddr, Endpoint), String> {
        let pool = self.balancer.spec.pool_name();
        slices::endpoint(target, cluster, (pool, &self.spec), self.family())
    }

    /// Where a listener should lead.
    pub fn endpoints(&self, port: Port, listener: &Listener, cluster: &Cluster) -> Endpoints {
        if !listener.is_live() {
            return Endpoints::new();
        }
        // After a lost log, its backends are unknown until its claim has been read again.
        let mut endpoints =
            if listener.stray_check == StrayCheck::AwaitingBackends { self.listed(port) } else { Endpoints::new() };
        for address in listener.backends.leaving.keys().filter_map(|holder| slices::address(&holder.target)) {
            endpoints.remove(&address);
        }
        for (key, holder) in &listener.backends.wanted {
            let Ok((address, endpoint)) = self.endpoint(&key.target, cluster) else { continue };
            let conditions = Conditions::of(holder.spec.terminating);
            endpoints.insert(address, Endpoint { conditions, ..endpoint });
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
        let (spec, family) = (&service.spec, self.family());
        let obstacles = [
            (meta.terminating, "is being deleted".to_owned()),
            (spec.type_.as_deref() != Some(LOAD_BALANCER), "must have type LoadBalancer".into()),
            (
                spec.selector.as_ref().is_some_and(|by| !by.is_empty()),
                "has a selector, so its own pods would get every port's traffic".into(),
            ),
            (
                spec.external_traffic_policy.as_deref() == Some("Local"),
                "must have externalTrafficPolicy Cluster, or nodes would drop other tenants' traffic".into(),
            ),
            (self.spec.family().is_some_and(|wanted| wanted != family), format!("is {family}, unlike its pool")),
        ];
        let own = obstacles.into_iter().find(|(applies, _)| *applies).map(|(_, cause)| format!("{name} {cause}"));
        own.or_else(|| self.spec.preset().signals.error(&self.found, now()))
    }

    /// What is wrong with the balancer as a whole.
    pub fn trouble(&self, namespace: &str) -> Option<String> {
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
        for (port, marked) in self.foreign() {
            inventory.listeners.insert(port.key(), Listed { marked, ..Listed::default() });
        }
        for (port, _) in self.listeners().filter(|(port, _)| self.has_port(*port)) {
            let backends = Some(self.listed(port).keys().map(SocketAddr::to_string).collect());
            inventory.listeners.insert(port.key(), Listed { id: None, marked: true, backends });
        }
        inventory
    }
}
