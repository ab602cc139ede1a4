//! A balancer's Service: what it should say, and the write that makes it say so.

use std::collections::{BTreeMap, BTreeSet};

use berth_actors::model::{Balancer, EveryPort, ObjectRef};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::objects::Service;
use super::port::Port;
use crate::api::{GENERATED_LABEL, ServiceSpec};
use crate::capabilities::service::{AddressRequest, PROVIDER_ANNOTATION};
use crate::cluster::{BALANCERS, Labels, Meta, SERVICES, ServicePort, Verb, Write};

/// On a Service that Berth made: the id of its creation.
pub const RECORD_ANNOTATION: &str = "berth.dev/record-id";
/// The address that it asked for, if it asked for one.
pub const ADDRESS_ANNOTATION: &str = "berth.dev/balancer-address";
/// What Berth has set from the pool, so that it can go when the pool drops it.
const APPLIED_ANNOTATION: &str = "berth.dev/applied";
pub const LOAD_BALANCER: &str = "LoadBalancer";
const RANGES_FIELD: &str = "loadBalancerSourceRanges";
const MAX_NAME_BYTES: usize = 63;

/// The name for a new Service: the balancer's own if that can be, else one that no other can have.
pub fn name_for(balancer: &Balancer, is_taken: impl Fn(&str) -> bool) -> String {
    let name = &*balancer.name;
    let is_valid =
        name.len() <= MAX_NAME_BYTES && name.starts_with(|char: char| char.is_ascii_lowercase()) && !name.contains('.');
    if is_valid && !is_taken(name) {
        return name.to_owned();
    }
    let hash = hex::encode(&Sha256::digest(balancer.record_id().unwrap_or_default())[..4]);
    format!("lb-{:.50}-{hash}", name.replace('.', "-"))
}

/// The port, if Berth wrote this entry.
pub fn own_port(entry: &ServicePort) -> Option<Port> {
    let name = entry.name.as_ref()?;
    let targets_its_name = matches!(&entry.target_port, Some(IntOrString::String(target)) if target == name);
    if targets_its_name { Port::named(name) } else { None }
}

/// The number and protocol that an entry listens on.
pub fn socket(entry: &ServicePort) -> Option<Port> {
    Some(Port { number: entry.port, protocol: entry.protocol().ok()? })
}

/// Whether this is the Service that Berth made for the balancer, and not a stranger of the same name.
pub fn is_made_for(balancer: &Balancer, meta: &Meta, service: &Service) -> bool {
    match meta.annotation(RECORD_ANNOTATION) {
        Some(id) => Some(id) == balancer.record_id(),
        // Someone has removed the annotation.
        None => service.ports.iter().any(|entry| own_port(entry).is_some()),
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Applied {
    annotations: BTreeSet<String>,
    labels: BTreeSet<String>,
    spec: BTreeSet<String>,
}

impl Applied {
    fn of(meta: &Meta) -> Self {
        meta.annotation(APPLIED_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// Whether the Service's source ranges are Berth's.
pub fn has_set_ranges(meta: &Meta) -> bool {
    Applied::of(meta).spec.contains(RANGES_FIELD)
}

/// What a balancer's Service should say.
pub struct DesiredService<'a> {
    pub spec: &'a ServiceSpec,
    /// With the balancer's own list in its source ranges.
    pub every_port: EveryPort,
    /// `None` for a Service that was adopted. Of that, Berth changes only its own ports and what the pool names.
    pub record_id: Option<&'a str>,
    pub address: Option<String>,
    pub ports: BTreeSet<Port>,
    /// Listed if there would be no port at all, which Kubernetes refuses.
    pub placeholder: Port,
}

impl DesiredService<'_> {
    pub fn creation(&self, object: &ObjectRef) -> Write {
        let mut body = self.changes(&Meta::of_reply(object, &Value::Null), &Service::default());
        if let Some(family) = self.spec.family() {
            body["spec"]["ipFamilies"] = json!([family]);
        }
        body["metadata"]["annotations"][PROVIDER_ANNOTATION] = self.spec.provider().to_string().into();
        Write::create(&SERVICES, object, body)
    }

    /// `None` if the Service is as it should be.
    pub fn patch(&self, meta: &Meta, service: &Service) -> Option<Write> {
        let changes = self.changes(meta, service);
        // A merge patch replaces the ports whole. A strategic one would mangle a TCP and UDP pair.
        (changes != json!({})).then(|| Write::change(Verb::MergePatch, &SERVICES, meta, changes))
    }

    /// The write that publishes the address, where no provider does.
    pub fn status_patch(&self, meta: &Meta, service: &Service) -> Option<Write> {
        let address = self.address.as_deref()?;
        if self.spec.preset().address != AddressRequest::Status || service.addresses() == [address] {
            return None;
        }
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        Some(Write::change(Verb::MergePatch, &SERVICES, meta, status).of_status())
    }

    fn changes(&self, meta: &Meta, service: &Service) -> Value {
        let before = Applied::of(meta);
        let mut annotations = self.annotations();
        let labels = self.labels();
        let fields = self.fields(service);
        if self.record_id.is_none() {
            // Its owner's choices win over the provider's presets.
            annotations.retain(|key, _| {
                self.spec.annotations.contains_key(key)
                    || before.annotations.contains(key)
                    || !meta.annotations.contains_key(key)
            });
        }
        let applied = Applied {
            annotations: annotations.keys().cloned().collect(),
            labels: labels.keys().cloned().collect(),
            spec: fields.keys().cloned().collect(),
        };
        annotations.insert(APPLIED_ANNOTATION.into(), json!(applied).to_string());

        let mut changes = json!({});
        let mut spec = differences(&json!(service.spec), &fields, &before.spec);
        let ports = self.ports(service);
        if ports != service.ports {
            spec.insert("ports".into(), json!(ports));
        }
        if !spec.is_empty() {
            changes["spec"] = spec.into();
        }
        for (field, present, desired, before) in [
            ("annotations", &meta.annotations, annotations, before.annotations),
            ("labels", &*meta.labels, labels, before.labels),
        ] {
            let desired = desired.into_iter().map(|(key, value)| (key, value.into())).collect();
            let differences = differences(&json!(present), &desired, &before);
            if !differences.is_empty() {
                changes["metadata"][field] = differences.into();
            }
        }
        changes
    }

    fn annotations(&self) -> Labels {
        let preset = self.spec.preset();
        let mut annotations = self.spec.annotations.clone();
        for (key, needed) in preset.annotations {
            // A pool may add to a list.
            if annotations.get(*key).is_none_or(|given| given.split(',').count() <= needed.split(',').count()) {
                annotations.insert(key.to_string(), needed.to_string());
            }
        }
        annotations.extend(self.record_id.map(|id| (RECORD_ANNOTATION.to_owned(), id.to_owned())));
        if let Some(address) = &self.address {
            annotations.insert(ADDRESS_ANNOTATION.into(), address.clone());
            if let AddressRequest::Annotation(v4, v6) = preset.address {
                annotations.insert(if address.contains(':') { v6 } else { v4 }.into(), address.clone());
            }
        }
        annotations
    }

    fn labels(&self) -> Labels {
        let mut labels = self.spec.labels.clone();
        // So that no pool's selector takes it for a claim.
        labels.insert(GENERATED_LABEL.into(), BALANCERS.id.into());
        labels
    }

    /// The fields of its spec, but for the ports. `null` stands for one that must not be set.
    fn fields(&self, service: &Service) -> Map<String, Value> {
        let every_port = &self.every_port;
        let mut fields = Map::new();
        let mut set = |name: &str, value: Value| fields.insert(name.into(), value);
        let is_own = self.record_id.is_some();
        if !every_port.source_ranges.is_empty() {
            set(RANGES_FIELD, json!(every_port.source_ranges.to_strings()));
        } else if is_own {
            set(RANGES_FIELD, Value::Null);
        }
        if is_own || every_port.is_sticky {
            set("sessionAffinity", if every_port.is_sticky { "ClientIP" } else { "None" }.into());
        }
        if is_own {
            set("type", LOAD_BALANCER.into());
            set("selector", Value::Null);
            // With Local, a node that has one tenant's pod would drop the traffic of the others.
            set("externalTrafficPolicy", "Cluster".into());
            set("allocateLoadBalancerNodePorts", self.spec.has_node_ports().into());
            // The class can be set only together with the type.
            let is_balancer = service.spec.type_.as_deref() == Some(LOAD_BALANCER);
            set(
                "loadBalancerClass",
                if is_balancer { json!(service.spec.load_balancer_class) } else { json!(self.spec.class()) },
            );
            if self.spec.preset().address == AddressRequest::LoadBalancerIp {
                set("loadBalancerIP", json!(self.address));
            }
        }
        fields
    }

    /// Other people's ports as they are, and then Berth's in order.
    fn ports(&self, service: &Service) -> Vec<ServicePort> {
        let is_in_the_way = |entry: &ServicePort| {
            let named = entry.name.as_deref().and_then(Port::named);
            named.into_iter().chain(socket(entry)).any(|port| self.ports.contains(&port))
        };
        let foreign = service.ports.iter().filter(|entry| own_port(entry).is_none() && !is_in_the_way(entry));
        let mut entries: Vec<_> = foreign.cloned().collect();
        let placeholder = (entries.is_empty() && self.ports.is_empty()).then_some(self.placeholder);

        let listed = self.node_ports(service);
        for port in self.ports.iter().copied().chain(placeholder) {
            let node_port = [port, port.other_half()].iter().find_map(|half| *listed.get(half)?);
            if self.must_wait_for_other_half(port, service, &listed) {
                continue;
            }
            entries.push(ServicePort {
                name: Some(port.name()),
                port: port.number,
                protocol: Some(port.protocol.to_string()),
                // With a number here, some providers would send each port to the pods of every slice.
                target_port: Some(IntOrString::String(port.name())),
                node_port,
                app_protocol: None,
            });
        }
        // Only a lone port may have no name.
        if entries.len() > 1 {
            for entry in &mut entries {
                entry.name.get_or_insert_with(|| format!("port-{}", entry.port));
            }
        }
        entries
    }

    /// An update gives each half of a pair its own node port, and some providers use only one. So the second half
    /// waits for the first's.
    fn must_wait_for_other_half(&self, port: Port, service: &Service, listed: &BTreeMap<Port, Option<u16>>) -> bool {
        let first = port.other_half();
        let is_new_pair =
            port > first && self.ports.contains(&first) && [port, first].iter().all(|it| !listed.contains_key(it));
        let has_node_ports = match self.record_id {
            Some(_) => self.spec.has_node_ports(),
            None => service.spec.allocate_load_balancer_node_ports != Some(false),
        };
        is_new_pair && has_node_ports && !service.ports.is_empty()
    }

    /// Whether its patch leaves a port for the next one.
    pub fn splits_pair(&self, service: &Service) -> bool {
        let listed = self.node_ports(service);
        self.ports.iter().any(|port| self.must_wait_for_other_half(*port, service, &listed))
    }

    /// Each port that the Service lists, with the node port that it is to keep.
    fn node_ports(&self, service: &Service) -> BTreeMap<Port, Option<u16>> {
        let keeps_them = self.record_id.is_none() || self.spec.has_node_ports();
        let kept = |entry: &ServicePort| if keeps_them { entry.node_port } else { None };
        service.ports.iter().filter_map(|entry| Some((socket(entry)?, kept(entry)))).collect()
    }
}

/// The merge patch that gives `present` the `desired` fields, and removes those that were desired only `before`.
fn differences(present: &Value, desired: &Map<String, Value>, before: &BTreeSet<String>) -> Map<String, Value> {
    let dropped = before.iter().filter(|key| !desired.contains_key(*key)).map(|key| (key, &Value::Null));
    let differing = desired.iter().chain(dropped).filter(|(key, value)| present[key.as_str()] != **value);
    differing.map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use berth_actors::model::{PortRules, Protocol};

    use super::*;
    use crate::cluster::Object;

    const TCP: Port = Port { number: 7001, protocol: Protocol::Tcp };

    fn desired<'a>(spec: &'a ServiceSpec, ports: &[Port]) -> DesiredService<'a> {
        let ports = ports.iter().copied().collect();
        let placeholder = Port { number: 7000, ..TCP };
        DesiredService {
            spec,
            every_port: EveryPort::default(),
            record_id: Some("id"),
            address: None,
            ports,
            placeholder,
        }
    }

    fn spec(fields: Value) -> ServiceSpec {
        serde_json::from_value(fields).unwrap()
    }

    fn created(desired: &DesiredService) -> Value {
        desired.creation(&SERVICES.object("berth-system", "edge-1")).body
    }

    fn patch(desired: &DesiredService, stored: &Value) -> Value {
        let stored = Object::<Service>::parse(&SERVICES, &serde_json::value::to_raw_value(stored).unwrap()).unwrap();
        desired.patch(&stored.meta, stored.get().unwrap()).map(|write| write.body).unwrap_or_default()
    }

    fn names(service: &Value) -> Vec<&str> {
        service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap()).collect()
    }

    #[test]
    fn a_placeholder_stands_in_until_the_first_listener() {
        let spec = spec(json!({}));
        let empty = created(&desired(&spec, &[]));
        assert_eq!((names(&empty), patch(&desired(&spec, &[]), &empty)), (vec!["tcp-7000"], Value::Null));
        assert_eq!(names(&patch(&desired(&spec, &[TCP]), &empty)), ["tcp-7001"]);
    }

    #[test]
    fn each_provider_is_asked_for_an_address_in_its_own_way() {
        for (provider, address, pointer) in [
            ("metallb", "203.0.113.7", "/metadata/annotations/metallb.io~1loadBalancerIPs"),
            ("cilium", "203.0.113.7", "/metadata/annotations/lbipam.cilium.io~1ips"),
            ("kube-vip", "203.0.113.7", "/metadata/annotations/kube-vip.io~1loadbalancerIPs"),
            ("azure", "2001:db8::7", "/metadata/annotations/service.beta.kubernetes.io~1azure-load-balancer-ipv6"),
            ("gke", "203.0.113.7", "/spec/loadBalancerIP"),
        ] {
            let spec = spec(json!({"provider": provider}));
            let service = created(&DesiredService { address: Some(address.into()), ..desired(&spec, &[]) });
            assert_eq!(service.pointer(pointer), Some(&json!(address)), "{provider}");
        }
    }

    #[test]
    fn gke_always_lists_both_ends_of_the_range_and_more_than_five_ports() {
        let declared = spec(json!({"provider": "gke", "protocols": ["UDP"]})).declared(&PortRules {
            from: 7000,
            to: 7999,
            ..PortRules::default()
        });
        assert_eq!(declared.iter().map(|port| port.number).collect::<Vec<_>>(), [7000, 7001, 7002, 7003, 7004, 7999]);
    }

    #[test]
    fn an_annotation_that_the_pool_drops_goes_and_other_peoples_stay() {
        let mut stored = created(&desired(&spec(json!({"annotations": {"a": "1"}})), &[]));
        stored["metadata"]["annotations"]["theirs"] = "2".into();
        let annotations = patch(&desired(&spec(json!({})), &[]), &stored)["metadata"]["annotations"].take();
        assert_eq!(annotations.as_object().unwrap().keys().collect::<Vec<_>>(), ["a", APPLIED_ANNOTATION]);
        assert!(annotations["a"].is_null());
    }

    #[test]
    fn an_adopted_service_keeps_its_own_ports_and_settings() {
        let spec = spec(json!({}));
        let stored = json!({"metadata": {}, "spec": {"type": "LoadBalancer", "sessionAffinity": "ClientIP", "ports": [{"name": "https", "port": 443}]}});
        let patch = patch(&DesiredService { record_id: None, ..desired(&spec, &[TCP]) }, &stored);
        assert_eq!(names(&patch), ["https", "tcp-7001"]);
        assert_eq!(patch["spec"].as_object().unwrap().len(), 1);
    }
}
