//! The pools that the driver or its provider cannot serve. Each refusal names the limit.

use std::net::IpAddr;

use super::providers::{AddressRequest, Limit, NodePorts};
use super::settings::service_name;
use crate::api::{self, BalancerPoolSpec, IpFamily, ServiceSpec, TargetType};
use crate::cluster::NODE_PORTS;

/// Far more than this makes each write of the Service, and each sync of kube-proxy, slow.
const MAX_DECLARED_PORTS: usize = 2000;
/// They are copied into the log and into each `Balancer` object.
const MAX_METADATA_BYTES: usize = 16 << 10;
/// SSH, the API server and the kubelet.
const VITAL_PORTS: [u16; 3] = [22, 6443, 10250];

fn require(holds: bool, refusal: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(refusal()) }
}

/// Whether an annotation's value has each of these parts, which have commas between them.
fn includes(value: &str, parts: &str) -> bool {
    parts.split(',').all(|part| value.split(',').any(|given| given.trim().eq_ignore_ascii_case(part)))
}

impl ServiceSpec {
    pub(super) fn check_settings(&self) -> Result<(), String> {
        let provider = self.provider();
        let preset = self.preset();
        self.check_addresses()?;
        self.check_metadata()?;
        self.registration().map_err(|why| format!("registrationDelay: {why}"))?;
        if let Some(why) = preset.refuses_agent.filter(|_| self.agent) {
            return Err(format!("the agent cannot work with provider {provider}: {why}"));
        }
        require(!self.protocols().is_empty(), || format!("provider {provider} serves no UDP"))?;
        let declares_pairs = self.declare_ports && self.protocols().len() > 1;
        require(!declares_pairs || preset.registration.is_none(), || {
            format!("provider {provider} leads both halves of a number to the same pods; declare only one of protocols")
        })?;
        require(preset.node_ports != NodePorts::Required || self.has_node_ports(), || {
            format!("provider {provider} sends traffic to node ports, so nodePorts cannot be false")
        })?;
        match self.class() {
            Some(_) if preset.refuses_class => {
                Err(format!("provider {provider} skips every Service that has a loadBalancerClass, so give none"))
            }
            Some(api::LOAD_BALANCER_CLASS) => Err(format!(
                "the class {} is for the Services that claim ports, not for balancers",
                api::LOAD_BALANCER_CLASS
            )),
            None if preset.address == AddressRequest::Status => {
                Err(format!("provider {provider} needs a loadBalancerClass that nothing else serves"))
            }
            _ => Ok(()),
        }
    }

    fn check_addresses(&self) -> Result<(), String> {
        if let AddressRequest::Impossible(advice) = self.preset().address {
            return require(self.addresses.is_empty(), || {
                format!("provider {} cannot ask for addresses; {advice}", self.provider())
            });
        }
        for text in &self.addresses {
            let ip: IpAddr = text.trim().parse().map_err(|_| format!("addresses: {text:?} is not one IP address"))?;
            require(!ip.is_unspecified() && !ip.is_multicast(), || {
                format!("addresses: no client can connect to {ip}")
            })?;
            require(ip.is_ipv4() || self.preset().address != AddressRequest::LoadBalancerIp, || {
                format!("addresses: provider {} can be asked only for IPv4 addresses", self.provider())
            })?;
            require(self.ips().filter(|other| *other == ip).count() == 1, || {
                format!("addresses: {ip} is listed twice")
            })?;
            if let Some(family) = self.family().filter(|family| *family != IpFamily::of(ip)) {
                return Err(format!("addresses: {ip} is not {family}; a pool has one family, so use a pool for each"));
            }
        }
        Ok(())
    }

    fn check_metadata(&self) -> Result<(), String> {
        let provider = self.provider();
        let preset = self.preset();
        let all = || self.annotations.iter().chain(&self.labels);
        let bytes: usize = all().map(|(key, value)| key.len() + value.len()).sum();
        require(bytes <= MAX_METADATA_BYTES, || {
            format!("annotations and labels hold at most {} KiB together", MAX_METADATA_BYTES >> 10)
        })?;
        if let Some((key, _)) = all().find(|(key, _)| key.starts_with("berth.dev/")) {
            return Err(format!("{key} cannot be set on a balancer's Service, since berth.dev/ is Berth's own"));
        }
        for (key, needed) in preset.annotations {
            let given = self.annotations.get(*key);
            require(given.is_none_or(|given| includes(given, needed)), || {
                format!("provider {provider} can share a Service only with {key}: {needed:?}")
            })?;
        }
        if let Some((key, what)) = preset.needs_annotation {
            require(self.annotations.contains_key(key), || format!("provider {provider} needs {key}: {what}"))?;
        }
        if let Some((key, why)) = preset.refuses_annotation {
            let is_off = self.annotations.get(key).is_none_or(|value| !includes(value, "true"));
            require(is_off, || format!("provider {provider} cannot share a Service with {key}, since {why}"))?;
        }
        if let AddressRequest::Annotation(v4, v6) = preset.address
            && let Some(key) = [v4, v6].into_iter().find(|key| self.annotations.contains_key(*key))
        {
            return Err(format!("{key} would give every balancer the same address; list it under addresses"));
        }
        Ok(())
    }

    pub(in crate::capabilities) fn check_pool(&self, pool: &BalancerPoolSpec) -> Result<(), String> {
        require(pool.target_type == TargetType::Pod, || {
            "the service driver sends traffic to pods, so targetType must be Pod".into()
        })?;
        require(pool.existing.iter().all(|handle| service_name(handle).is_some()), || {
            "every entry of existing needs the name of a Service in Berth's namespace, such as {name: shared}".into()
        })?;
        require(pool.create.as_ref().is_none_or(|create| create.parameters.is_empty()), || {
            "the service driver takes no create.parameters; use its annotations and labels".into()
        })?;
        let created = pool.create.as_ref().map_or(0, |create| create.max as usize);
        require(self.preset().address != AddressRequest::Status || created <= self.addresses.len(), || {
            let provider = self.provider();
            let listed = self.addresses.len();
            format!(
                "provider {provider} needs one of addresses for each balancer, but create.max is {created} and {listed} are listed"
            )
        })?;
        let balancers = created + pool.existing.len();
        self.check_host_ports(pool, balancers)?;
        self.check_limits(pool, balancers)
    }

    fn check_host_ports(&self, pool: &BalancerPoolSpec, balancers: usize) -> Result<(), String> {
        let provider = self.provider();
        if !self.preset().uses_host_ports {
            return Ok(());
        }
        require(self.declare_ports, || {
            format!(
                "provider {provider} restarts for every change of ports, so it needs declarePorts: true and a small range of ports"
            )
        })?;
        require(balancers <= 1, || {
            format!("provider {provider} listens on the nodes' own addresses, so a pool has at most 1 balancer")
        })?;
        let is_allowed =
            |number: &u16| (pool.ports.from..=pool.ports.to).contains(number) && !pool.ports.blocked.contains(number);
        match VITAL_PORTS.into_iter().chain(NODE_PORTS).find(is_allowed) {
            Some(number) => Err(format!(
                "provider {provider} would take port {number} from every node; narrow ports, or add it to ports.blocked"
            )),
            None => Ok(()),
        }
    }

    fn check_limits(&self, pool: &BalancerPoolSpec, balancers: usize) -> Result<(), String> {
        let provider = self.provider();
        let preset = self.preset();
        let range = pool.ports.from..=pool.ports.to;
        let blocked: std::collections::BTreeSet<_> =
            pool.ports.blocked.iter().filter(|number| range.contains(number)).collect();
        let numbers = range.len() - blocked.len();
        let protocols = self.protocols().len();
        require(numbers >= preset.anchors.max(1), || {
            format!(
                "provider {provider} needs a range of at least {} ports that are not blocked",
                preset.anchors.max(1)
            )
        })?;
        require(!self.declare_ports || numbers * protocols <= MAX_DECLARED_PORTS, || {
            let declared = numbers * protocols;
            format!(
                "declarePorts lists at most {MAX_DECLARED_PORTS} ports, TCP and UDP counted apart, and this range has {declared}; narrow ports"
            )
        })?;

        let possible = if preset.merges_pairs { numbers } else { numbers * protocols };
        let (ports, remedy) = if self.declare_ports {
            (possible, "narrow ports or protocols")
        } else {
            (possible.min(self.capped(pool.max_listeners) as usize), "lower maxListeners")
        };
        match preset.limit {
            Some(Limit::PerBalancer(limit) | Limit::Cap(limit)) if ports > limit => Err(format!(
                "provider {provider} allows {limit} ports on a balancer, and this pool needs {ports}; {remedy}"
            )),
            Some(Limit::PerCluster(limit)) if ports * balancers > limit => Err(format!(
                "provider {provider} allows {limit} ports in the whole cluster, and this pool needs {}; {remedy}, or lower create.max",
                ports * balancers
            )),
            _ => self.check_firewall(pool, numbers * protocols),
        }
    }

    /// The model counts the rules of ports that are not declared.
    fn check_firewall(&self, pool: &BalancerPoolSpec, declared: usize) -> Result<(), String> {
        let Some(limit) = self.firewall_rules().filter(|_| self.declare_ports) else { return Ok(()) };
        let rules = declared * pool.listener.ranges().readable.0.len().max(1);
        require(rules <= limit as usize, || {
            format!(
                "provider {} allows {limit} firewall rules on a balancer, and these declared ports need {rules}; \
                 narrow ports or protocols, or state a raised quota in maxFirewallRules",
                self.provider()
            )
        })
    }

    /// Kubernetes fixes these when a Service is made, and a Service is never made again.
    pub(in crate::capabilities) fn check_change_from(&self, old: &Self) -> Result<(), String> {
        require(self.class() == old.class(), || {
            "the loadBalancerClass cannot change while the pool has balancers".into()
        })?;
        let is_other_family = self.family().zip(old.family()).is_some_and(|(new, old)| new != old);
        require(!is_other_family, || "the ipFamily cannot change while the pool has balancers".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use strum::VariantArray;

    use super::*;
    use crate::api::Provider;

    fn verdict(service: Value, fields: Value) -> String {
        let mut pool = json!({"driver": {}, "create": {"max": 1}, "ports": {"from": 7000, "to": 7049}});
        pool.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let spec: ServiceSpec = serde_json::from_value(service).unwrap();
        let checked = spec.check_settings().and_then(|()| spec.check_pool(&serde_json::from_value(pool).unwrap()));
        checked.err().unwrap_or_else(|| "accepted".into())
    }

    #[test]
    fn every_provider_serves_a_short_pool() {
        for provider in Provider::VARIANTS {
            let addresses = Vec::from_iter((*provider == Provider::Static).then_some(" 203.0.113.7 "));
            let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-security-groups": "sg-1"});
            let declares = *provider == Provider::K3s;
            let service = json!({"provider": provider, "declarePorts": declares, "addresses": addresses, "annotations": annotations});
            assert_eq!(verdict(service, json!({})), "accepted", "{provider}");
        }
    }

    #[test]
    fn a_pool_that_cannot_be_served_is_told_the_limit() {
        let ip = json!(["203.0.113.7"]);
        let none = json!({});
        let range = |from: u16, to: u16| json!({"ports": {"from": from, "to": to}});
        let ip_targets = json!({"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"});
        let ha_ports = json!({"service.beta.kubernetes.io/azure-load-balancer-enable-high-availability-ports": "True"});
        for (service, fields, cause) in [
            (json!({"provider": "aws", "declarePorts": true}), range(7000, 7050), "allows 50 ports on a balancer"),
            (json!({"provider": "aws"}), json!({"maxListeners": 51, "ports": {}}), "needs 51; lower maxListeners"),
            (json!({"provider": "aws", "nodePorts": false}), none.clone(), "nodePorts cannot be false"),
            (json!({"provider": "aws", "addresses": ip}), none.clone(), "eip-allocations"),
            (json!({"provider": "aws", "annotations": ip_targets}), none.clone(), "\"instance\""),
            (json!({"provider": "azure"}), json!({"create": {"max": 7}}), "300 ports in the whole cluster"),
            (json!({"provider": "azure", "loadBalancerClass": "a.b/c"}), none.clone(), "give none"),
            (json!({"provider": "aws", "declarePorts": true}), none.clone(), "60 firewall rules"),
            (json!({"provider": "aws", "declarePorts": true, "maxFirewallRules": 100}), none.clone(), "accepted"),
            (json!({"provider": "aws-ip"}), none.clone(), "security group of your own"),
            (json!({"provider": "azure", "annotations": ha_ports}), none.clone(), "probes only the first port"),
            (json!({"provider": "hetzner", "protocols": ["UDP"]}), none.clone(), "serves no UDP"),
            (json!({"provider": "hetzner", "declarePorts": true}), none.clone(), "allows 5 ports"),
            (json!({"provider": "gke", "addresses": ["2001:db8::1"]}), none.clone(), "only for IPv4"),
            (json!({"provider": "gke"}), range(7000, 7004), "at least 6 ports"),
            (json!({"provider": "k3s"}), none.clone(), "needs declarePorts"),
            (json!({"provider": "k3s", "declarePorts": true}), json!({"create": {"max": 2}}), "at most 1 balancer"),
            (json!({"provider": "k3s", "declarePorts": true}), range(20, 30), "port 22 from every node"),
            (json!({"provider": "k3s", "declarePorts": true}), range(7000, 7100), "allows 200 ports"),
            (json!({"provider": "static"}), none.clone(), "create.max is 1 and 0 are listed"),
            (json!({"provider": "static", "addresses": ["203.0.113.0/24"]}), none.clone(), "not one IP address"),
            (json!({"provider": "static", "addresses": ip, "ipFamily": "IPv6"}), none.clone(), "is not IPv6"),
            (
                json!({"provider": "static", "addresses": ip, "loadBalancerClass": ""}),
                none.clone(),
                "nothing else serves",
            ),
            (json!({"provider": "hetzner", "agent": true}), none.clone(), "the PROXY protocol"),
            (json!({"provider": "cilium", "agent": true}), none.clone(), "forwarding-mode: dsr"),
            (json!({"addresses": ip}), none.clone(), "generic cannot ask for addresses"),
            (json!({"declarePorts": true}), json!({"ports": {}}), "at most 2000 ports"),
            (json!({"annotations": {"berth.dev/pool": "x"}}), none.clone(), "Berth's own"),
            (json!({}), json!({"targetType": "NodePort"}), "targetType must be Pod"),
            (json!({}), json!({"existing": [{"address": "x"}]}), "the name of a Service"),
        ] {
            let verdict = verdict(service.clone(), fields);
            assert!(verdict.contains(cause), "{service}: {verdict}");
        }
    }
}
