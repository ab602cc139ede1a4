//! The objects in the API server, and the desired state that doors make of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_actors::model::balancer::{
    AdoptedBackend, AdoptedListener, BackendKey, BalancerCopy, Controls, Origin, Retire, Spec,
};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{
    Attributes, BackendSpec, BackendSpecs, DesiredPort, Name, ObjectRef, Placement, Request, Seen, Stamp, Target,
};
use berth_actors::{Desired, DesiredBackends, DesiredBalancer, DesiredClaim, DesiredPool, OldBackends};

use crate::cloud::{OLD_TOOLS_BACKEND, addresses_of, adoptable_keys, handle_of};

pub const POOLS: [&str; 2] = ["red", "blue"];
pub const CLAIM_KINDS: [&str; 3] = ["service", "clbingress", "pod"];
pub const GROUP_KIND: &str = "backendgroup";
pub const STANDALONE_KIND: &str = "loadbalancer";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Pool(Name),
    Claim(ObjectRef),
    Standalone(Name),
    Balancer(Name),
}

#[derive(Default)]
pub struct Cluster {
    pub pools: BTreeMap<Name, Arc<PoolSpec>>,
    pub claims: BTreeMap<ObjectRef, Claim>,
    pub standalones: BTreeMap<Name, Standalone>,
    pub balancers: BTreeMap<Name, BalancerObject>,
    pub unreadable: BTreeSet<Object>,
    pub epoch: u64,
    /// The log's head as the Lease has it. No two records share a stamp, so it stands for the hash.
    pub noted_head: Stamp,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// `None` for a group.
    pub ask: Option<(Name, Arc<Request>)>,
    /// It wants the same numbers in both pools.
    pub is_in_both: bool,
    /// Which of its first pool's addresses it names.
    pub address: Option<usize>,
    pub stays: bool,
    /// The stand-alone balancers of a group.
    pub groups: BTreeSet<Name>,
    pub pods: Vec<Pod>,
    /// Pods that it has lost, and that would still answer.
    pub former_pods: Vec<Pod>,
    pub by_node: bool,
    pub spec: BackendSpec,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub uid: u32,
    pub ip: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Standalone {
    pub uid: String,
    pub attributes: Attributes,
    pub is_terminating: bool,
    /// Its status and its backends' records, which are written behind the log.
    pub handle: Option<Attributes>,
    pub records: Vec<AdoptedBackend>,
}

#[derive(Default)]
pub struct BalancerObject {
    pub copy: BalancerCopy,
    pub controls: Controls,
    pub was_drained: bool,
}

impl Claim {
    pub fn backend_specs(&self, port: &DesiredPort) -> Arc<BackendSpecs> {
        Arc::new(self.targets(&self.pods, port).map(|target| (target, self.spec.clone())).collect())
    }

    fn targets(&self, pods: &[Pod], port: &DesiredPort) -> impl Iterator<Item = Arc<Target>> {
        let (port, protocol) = (port.wanted.port, port.wanted.protocol);
        let target = move |Pod { uid, ip }: &Pod| match self.by_node {
            true => {
                let (node, service) = (format!("node-{}", ip % 2).into(), ObjectRef::new("service", "a", "shared"));
                Target::Node {
                    node,
                    ip: format!("10.1.0.{}", ip % 2).into(),
                    service,
                    port,
                    node_port: 30000,
                    protocol,
                }
            }
            false if uid % 7 == 0 => Target::Address(format!("10.0.0.{ip}:{port}").into()),
            false => {
                let pod = ObjectRef::new("pod", "a", &format!("pod-{uid}"));
                Target::Pod { pod, uid: uid.to_string().into(), ip: format!("10.0.0.{ip}").into(), port, protocol }
            }
        };
        pods.iter().map(target).map(Arc::new)
    }

    pub fn group_backends(&self) -> Arc<BackendSpecs> {
        self.backend_specs(&DesiredPort::new(80, berth_actors::model::Protocol::Tcp))
    }

    fn desire(&self) -> DesiredClaim {
        if self.ask.is_none() {
            let groups = self.groups.iter().map(|name| (name.clone(), self.group_backends()));
            return DesiredClaim { groups: Some(groups.collect()), ..DesiredClaim::default() };
        }
        let (requests, mut backends) = (self.requests(), Vec::new());
        let mut old_backends = BTreeMap::new();
        for (pool, request) in &requests {
            let still_serving = request.ports.iter().flat_map(|port| self.targets(&self.former_pods, port)).collect();
            old_backends
                .insert(pool.clone(), OldBackends { still_serving: Arc::new(still_serving), ..OldBackends::default() });
            let of = |port: &DesiredPort| DesiredBackends {
                pool: pool.clone(),
                port: port.clone(),
                wanted: self.backend_specs(port),
            };
            backends.extend(request.ports.iter().map(of));
        }
        DesiredClaim { requests, backends, old_backends, ..DesiredClaim::default() }
    }

    /// Its request to each pool, with its placement.
    pub fn requests(&self) -> Vec<(Name, Arc<Request>)> {
        let Some((first, request)) = &self.ask else { return Vec::new() };
        let second = POOLS.into_iter().filter(|pool| self.is_in_both && **pool != **first).map(Name::from);
        let pools: Vec<_> = [first.clone()].into_iter().chain(second).collect();
        let request_to = |pool: &Name| {
            let address = self.address.filter(|_| pool == first).map(|index| addresses_of(pool)[index].clone());
            let placement = Placement {
                address,
                pools: if self.is_in_both { pools.clone() } else { Vec::new() },
                stay: self.stays,
                ..Placement::default()
            };
            (pool.clone(), Arc::new(Request { placement, ..Request::clone(request) }))
        };
        pools.iter().map(request_to).collect()
    }
}

impl Standalone {
    fn desire(&self, is_first: bool) -> DesiredBalancer {
        let spec = Spec {
            origin: Origin::Created { id: self.uid.clone() },
            attributes: self.attributes.clone(),
            retire: self.is_terminating.then_some(Retire::Delete),
            ..Spec::default()
        };
        DesiredBalancer {
            spec: Some(Arc::new(spec)),
            // A status is written behind, so it cannot vouch for what the driver has now.
            adopt: self.handle.clone().filter(|_| is_first).map(|handle| (handle, true)),
            adopted_backends: if is_first { self.records.clone() } else { Vec::new() },
        }
    }
}

impl Cluster {
    pub fn requests(&self) -> impl Iterator<Item = (&ObjectRef, Name, Arc<Request>)> {
        self.claims
            .iter()
            .flat_map(|(name, claim)| claim.requests().into_iter().map(move |(pool, asked)| (name, pool, asked)))
    }

    pub fn objects(&self) -> BTreeSet<Object> {
        let pools = self.pools.keys().cloned().map(Object::Pool);
        let claims = self.claims.keys().cloned().map(Object::Claim);
        let standalones = self.standalones.keys().cloned().map(Object::Standalone);
        pools.chain(claims).chain(standalones).chain(self.balancers.keys().cloned().map(Object::Balancer)).collect()
    }

    /// Like a source, it trusts the older tool's records even after their listeners have gone.
    pub fn adoption(&self, object: &Object) -> Option<Desired> {
        let Object::Claim(claim) = object else { return None };
        let (pool, request) = self.claims.get(claim)?.ask.as_ref()?;
        let stale = AdoptedBackend {
            key: BackendKey { claim: claim.clone(), target: Arc::new(Target::Address(OLD_TOOLS_BACKEND.into())) },
            spec: BackendSpec::default(),
            id: "legacy".into(),
            address: OLD_TOOLS_BACKEND.into(),
            injected: Attributes::new(),
            registered: false,
        };
        let adopted = Arc::new(AdoptedListener { handle: handle_of("legacy"), backends: vec![stale] });
        let asked = adoptable_keys().filter(|key| request.ports.iter().any(|ask| ask.wanted == *key));
        Some(Desired::Adoption(claim.clone(), pool.clone(), asked.map(|key| (key, adopted.clone())).collect()))
    }

    /// What a door makes of the object as it is now. `is_first`: it is listing after a start.
    pub fn desire(&self, object: &Object, is_first: bool) -> Option<Desired> {
        let (is_readable, seen) = (!self.unreadable.contains(object), Seen::new("it changed"));
        Some(match object {
            Object::Pool(name) => {
                let desired = |spec: &Arc<PoolSpec>| {
                    if is_readable { DesiredPool::Spec(spec.clone()) } else { DesiredPool::Frozen }
                };
                Desired::Pool(name.clone(), self.pools.get(name).map(desired), seen)
            }
            Object::Claim(name) => {
                let desired = |claim: &Claim| if is_readable { claim.desire() } else { DesiredClaim::default() };
                Desired::Claim(name.clone(), self.claims.get(name).map(desired), seen)
            }
            Object::Standalone(name) => {
                Desired::Balancer(name.clone(), self.standalones.get(name).map(|object| object.desire(is_first)))
            }
            Object::Balancer(name) => Desired::Controls(name.clone(), self.balancers.get(name)?.controls.clone(), seen),
        })
    }
}
