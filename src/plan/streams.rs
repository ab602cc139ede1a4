//! The entries of ingress-nginx's `tcp-services` and `udp-services`, as `PortClaim`s.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_actors::model::{ObjectRef, Protocol, SourceRanges};
use berth_actors::runtime::View;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pool::AssumedPool;
use crate::api::{
    ClaimPort, ClaimTarget, ENDPOINTS_ANNOTATION, ListenerSettings, OwnPort, POOL_ANNOTATION, PortClaimSpec, Problem,
    RangeList, TargetKind,
};
use crate::cluster::{Cluster, Kube, Object, PORT_CLAIMS, Resource, SERVICES, Service, ServicePort};
use crate::doors::berth::{Admitted, check_old_safeguards};
use crate::reconcile::objects::{Reader, Settings};
use crate::support::as_meant;

pub(super) const CONFIG_MAPS: Resource = Resource::new("configmap", "", "v1", "ConfigMap", "configmaps");

/// By default ingress-nginx listens on these itself, and skips an entry for any of them.
const OWN_PORTS: [u16; 8] = [80, 442, 443, 8181, 10245, 10246, 10247, 10254];
const FORM: &str = "NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]]";

pub(super) struct Entry {
    pub config_map: ObjectRef,
    pub protocol: Protocol,
    pub key: String,
    pub value: String,
    /// The error is why no `PortClaim` would do the same.
    pub claim: Result<Value, Problem>,
    /// The controller's Service that publishes it, with its port there.
    pub front: Option<(ObjectRef, u16)>,
}

/// What an entry's value says.
struct Destination {
    service: ObjectRef,
    port: OwnPort,
    clients_send_header: bool,
    pods_expect_header: bool,
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Entry {
    /// In the order of their numbers.
    pub async fn all_in(kube: &Kube, name: &ObjectRef, protocol: Protocol) -> Result<Vec<Self>> {
        let found: Option<ConfigMap> =
            kube.get(&CONFIG_MAPS, name).await.with_context(|| format!("cannot read {name}"))?;
        let found =
            found.with_context(|| format!("there is no {name}; the controller's arguments name the right one"))?;
        let mut entries: Vec<Self> = Vec::new();
        for (key, value) in found.data {
            let claim = Err(Problem::invalid("it has yet to be converted"));
            entries.push(Self { config_map: name.clone(), protocol, key, value, claim, front: None });
        }
        entries.sort_by_key(|entry| entry.key.parse::<u16>().ok());
        Ok(entries)
    }

    pub fn convert(&mut self, cluster: &Cluster, pool: &AssumedPool, address: Option<&str>) {
        self.claim = self.make_claim(cluster, pool, address);
    }

    fn make_claim(&mut self, cluster: &Cluster, pool: &AssumedPool, address: Option<&str>) -> Result<Value, Problem> {
        let number = self.number()?;
        let destination = Destination::parse(&self.value, self.protocol)?;
        destination.check(cluster, self.protocol)?;
        let mut external_port = number;
        let mut listener = ListenerSettings::default();
        if let Some((front, service, port)) = self.front_in(cluster, number)? {
            let of_front = |problem: Problem| Problem {
                message: format!("it is published by {}, where {}", front.meta.object, problem.message),
                ..problem
            };
            check_old_safeguards(&front.meta, service, &pool.written).map_err(of_front)?;
            listener.source_ranges = ranges_of(cluster, &front.meta.object).map_err(of_front)?.to_strings();
            external_port = port.port;
            self.front = Some((front.meta.object.clone(), port.port));
        }
        listener.proxy_protocol = if destination.pods_expect_header {
            Some(true)
        } else {
            pool.written.listener.proxy_protocol.map(|_| false)
        };

        let target = ClaimTarget { kind: TargetKind::Service, name: destination.service.name().to_owned() };
        let port =
            ClaimPort { port: destination.port, protocol: self.protocol.into(), external_port: Some(external_port) };
        let spec = PortClaimSpec {
            ports: vec![port],
            listener,
            address: address.map(str::to_owned),
            ..PortClaimSpec::new(pool.name.clone(), target)
        };
        let name = format!("{}-{external_port}", self.protocol).to_ascii_lowercase();
        let metadata = json!({"name": name, "namespace": destination.service.namespace()});
        Ok(
            json!({"apiVersion": PORT_CLAIMS.api_version(), "kind": PORT_CLAIMS.kind, "metadata": metadata, "spec": spec}),
        )
    }

    fn number(&self) -> Result<u16, Problem> {
        let number = self.key.parse().ok().filter(|number: &u16| *number != 0 && number.to_string() == self.key);
        let number = number.ok_or_else(|| invalid("its key is not a port from 1 to 65535, without a leading zero"))?;
        if OWN_PORTS.contains(&number) {
            return Err(not_served(format!("ingress-nginx skips it, since it uses port {number} itself")));
        }
        Ok(number)
    }

    /// The Service that publishes this entry of ingress-nginx. `None` if the controller has none.
    fn front_in<'a>(&self, cluster: &'a Cluster, number: u16) -> Result<Option<Front<'a>>, Problem> {
        let mut controllers = public_services_of_nginx(cluster.services.in_namespace(self.config_map.namespace()));
        if controllers.is_empty() {
            controllers = public_services_of_nginx(cluster.services.iter());
            controllers.retain(|(_, service)| service.selector.values().any(|word| word.contains("ingress")));
        }
        let mut fronts = Vec::new();
        for (found, service) in controllers.iter().copied() {
            let ports = service.ports.iter().filter(|port| port.protocol() == Ok(self.protocol));
            fronts.extend(ports.filter(|port| container_port(port) == number).map(|port| (found, service, port)));
        }
        match (&fronts[..], controllers.first()) {
            ([], None) => Ok(None),
            ([], Some((controller, _))) => {
                Err(not_served(format!("it is not public today: {} has no port for it", controller.meta.object)))
            }
            ([only], _) => Ok(Some(*only)),
            ([(first, _, one), (second, _, other), ..], _) => {
                let places =
                    format!("{} on {} and {} on {}", one.port, first.meta.object, other.port, second.meta.object);
                Err(Problem::new("SeveralFronts", format!("it is published as {places}; write a PortClaim for each")))
            }
        }
    }
}

/// A Service of the controller, and its port for one entry.
type Front<'a> = (&'a Object<Service>, &'a Service, &'a ServicePort);

/// One that has moved to Berth already is still public.
fn public_services_of_nginx<'a>(
    all: impl Iterator<Item = &'a Arc<Object<Service>>>,
) -> Vec<(&'a Object<Service>, &'a Service)> {
    let is_one = |(found, service): &(&Object<Service>, &Service)| {
        let has_moved = [POOL_ANNOTATION, ENDPOINTS_ANNOTATION].iter().any(|key| found.meta.annotation(key).is_some());
        let mut words = service.selector.values().map(String::as_str).chain([found.meta.name()]);
        (has_moved || ["LoadBalancer", "NodePort"].contains(&service.kind.as_str()))
            && words.any(|it| it.contains("nginx"))
    };
    all.filter_map(|found| Some((&**found, found.get()?))).filter(is_one).collect()
}

/// The chart names a container port after its number, as in `5432-tcp`.
fn container_port(port: &ServicePort) -> u16 {
    let number = match &port.target_port {
        Some(IntOrString::Int(number)) => u16::try_from(*number).ok(),
        Some(IntOrString::String(name)) => name.split('-').next().and_then(|number| number.parse().ok()),
        None => None,
    };
    number.unwrap_or(port.port)
}

/// Empty if the Service admits everyone.
fn ranges_of(cluster: &Cluster, service: &ObjectRef) -> Result<SourceRanges, Problem> {
    let (view, settings) = (View::default(), Settings::default());
    let admitted = Admitted::by(&Reader::new(cluster, &view, &settings, None), RangeList::default(), service);
    admitted.checked().map(|ranges| if ranges.admit_everyone() { SourceRanges::default() } else { ranges })
}

impl Destination {
    fn parse(typed: &str, protocol: Protocol) -> Result<Self, Problem> {
        let wrong = || invalid(format!("its value is not {FORM}"));
        let value = as_meant(typed).to_ascii_lowercase();
        let parts: Vec<_> = value.split(':').map(str::trim).collect();
        let [service, port, headers @ ..] = &parts[..] else { return Err(wrong()) };
        let (namespace, name) = service.split_once('/').ok_or_else(wrong)?;
        if port.is_empty() || headers.len() > 2 || headers.iter().any(|word| !["", "proxy"].contains(word)) {
            return Err(wrong());
        }
        let meant = format!("{}/{}:{port}", namespace.trim(), name.trim());
        let rest = typed.strip_prefix(&meant).filter(|rest| rest.is_ascii() && !rest.contains(char::is_whitespace));
        if rest.is_none() {
            return Err(not_served(format!("ingress-nginx reads {typed:?} just as it is typed, and not as {meant}")));
        }
        // ingress-nginx reads these words only for TCP.
        let has_header = |place: usize| protocol == Protocol::Tcp && headers.get(place) == Some(&"proxy");
        Ok(Self {
            service: SERVICES.object(namespace.trim(), name.trim()),
            port: port.parse().map_or_else(|_| OwnPort::Name((*port).to_owned()), OwnPort::Number),
            clients_send_header: has_header(0),
            pods_expect_header: has_header(1),
        })
    }

    fn check(&self, cluster: &Cluster, protocol: Protocol) -> Result<(), Problem> {
        let name = &self.service;
        if self.clients_send_header {
            let message = "its clients send a PROXY header, which ingress-nginx reads and Berth would pass on";
            return Err(Problem::new("ProxyHeaderFromClients", message));
        }
        let service = cluster.services.get(name).and_then(|found| found.get());
        let service = service.ok_or_else(|| Problem::new("TargetNotFound", format!("{name} does not exist")))?;
        let is_it = |port: &ServicePort| match &self.port {
            OwnPort::Number(number) => port.port == *number,
            OwnPort::Name(name) => port.name.as_ref() == Some(name),
        };
        if !service.ports.iter().any(|port| is_it(port) && port.protocol() == Ok(protocol)) {
            return Err(Problem::new("PortNotFound", format!("{name} has no {protocol} port {}", json!(self.port))));
        }
        if !ranges_of(cluster, name)?.is_empty() {
            let message = format!("the source ranges of {name} would bind a PortClaim, and do not bind ingress-nginx");
            return Err(Problem::new("SourceRangesDiffer", message));
        }
        Ok(())
    }
}

fn invalid(message: impl Into<String>) -> Problem {
    Problem::new("InvalidEntry", message)
}

fn not_served(message: String) -> Problem {
    Problem::new("NotServedToday", message)
}
