//! The load balancers themselves, and a driver for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Grant, Inventory, Listed, Op, Origin, Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, ListenerKey, Millis, ObjectRef, Protocol, Route, Target};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;

/// How much the driver can list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    Nothing,
    Listeners,
    Backends,
}

pub struct Cloud {
    pub sight: Sight,
    pub devices: BTreeMap<String, Device>,
    /// The ids of balancers and listeners that someone told Berth to leave behind.
    pub given_up: BTreeSet<String>,
    pub mutations: u64,
}

/// A real load balancer.
#[derive(Debug, Default)]
pub struct Device {
    pub is_preexisting: bool,
    pub address: String,
    /// `None` if neither the log nor a status knows any longer what it was sent.
    pub attributes: Option<Attributes>,
    pub ports: BTreeMap<ListenerKey, Port>,
    /// Each listener that Berth deleted, with its grant and the time.
    pub deleted: Vec<(ListenerKey, Grant, Millis)>,
}

/// A real listener.
#[derive(Debug, Default)]
pub struct Port {
    pub id: String,
    /// `None` if Berth did not make it.
    pub owner: Option<ObjectRef>,
    pub settings: Attributes,
    pub backends: BTreeSet<String>,
    /// Backends that Berth cannot be expected to remove.
    pub stranded: BTreeSet<String>,
    /// The log lost changes to its backends, and nothing could show that.
    pub is_beyond_help: bool,
}

/// Where a real balancer that stands alone keeps its backends. No listener has this key.
pub const WHOLE: ListenerKey = ListenerKey::new(0, Protocol::Tcp);

pub const FOREIGN_BACKEND: &str = "192.0.2.1:9";
pub const FOREIGN_FROM_THE_START: &str = "foreign-from-the-start";
/// What an older tool left on each of its listeners, and recorded.
pub const OLD_TOOLS_BACKEND: &str = "192.0.2.2:9";

/// The routes that an older tool made on each balancer that was there before.
pub fn adoptable_keys() -> impl Iterator<Item = ListenerKey> {
    let route = |path: u8| Some(Arc::new(Route { host: "0.example".into(), path: format!("/{path}") }));
    (0..2).map(move |path| ListenerKey { port: 82, protocol: Protocol::Http, route: route(path) })
}

pub fn handle_of(id: &str) -> Attributes {
    [("id".to_owned(), id.to_owned())].into()
}

pub fn device_id(balancer: &Balancer) -> &str {
    match &balancer.spec.origin {
        Origin::Created { id } | Origin::Retained { id } => id,
        Origin::Existing { handle } => &handle["id"],
    }
}

pub fn address_of(target: &Target) -> String {
    match target {
        Target::Pod { ip, port, .. } | Target::Host { ip, port, .. } | Target::Node { ip, node_port: port, .. } => {
            format!("{ip}:{port}")
        }
        Target::Address(address) => address.to_string(),
    }
}

/// What a turn may ask of a driver. The run itself makes the calls.
pub struct DriverAnswers {
    pub knows_addresses: bool,
    pub addresses_in_use: BTreeSet<String>,
}

/// Each pool may create a balancer at each of its first two. Nothing ever has the last.
pub fn addresses_of(pool: &str) -> [String; 4] {
    ["a", "b", "existing", "nowhere"].map(|name| format!("{pool}-{name}.example"))
}

impl Driver for DriverAnswers {
    fn pacing(&self, _: &Spec) -> Pacing {
        unreachable!()
    }

    fn execute(&self, _: Call) -> BoxFuture<'static, Outcome> {
        unreachable!()
    }

    fn known_address(&self, _: &Spec, target: &Target) -> Option<String> {
        self.knows_addresses.then(|| address_of(target))
    }

    fn can_get_address(&self, spec: &Spec, address: &str) -> bool {
        is_for_sale(spec, address) && !self.addresses_in_use.contains(address)
    }
}

fn is_for_sale(spec: &Spec, address: &str) -> bool {
    spec.pool().is_some_and(|pool| addresses_of(pool)[..2].iter().any(|listed| listed == address))
}

/// Whether a real balancer would refuse to have both.
pub fn collide(a: &ListenerKey, b: &ListenerKey) -> bool {
    let are_routes = a.route.is_some() && b.route.is_some() && a.protocol == b.protocol;
    a.socket() == b.socket() && (a == b || !are_routes)
}

impl Cloud {
    pub fn ports_mut(&mut self) -> impl Iterator<Item = (&ListenerKey, &mut Port)> {
        self.devices.values_mut().flat_map(|device| &mut device.ports)
    }

    pub fn addresses_in_use(&self) -> BTreeSet<String> {
        self.devices.values().map(|device| device.address.clone()).collect()
    }

    pub fn execute(&mut self, call: &Call, now: Millis) -> Outcome {
        self.mutations += u64::from(!matches!(call.op, Op::TakeInventory | Op::Resolve(..)));
        self.carry_out(call, now).map_or_else(Outcome::failed, Outcome::Done)
    }

    fn carry_out(&mut self, call: &Call, now: Millis) -> Result<Answer, &'static str> {
        let (id, spec, done) = (device_id(&call.balancer), &call.balancer.spec, Answer::default());
        match &call.op {
            Op::CreateBalancer => {
                let ports = (!spec.is_pooled()).then(|| (WHOLE, Port::default())).into_iter().collect();
                let is_free = |asked: &&str| is_for_sale(spec, asked) && !self.addresses_in_use().contains(*asked);
                let asked = call.balancer.expected_address().filter(is_free);
                let address = asked.map_or_else(|| format!("{id}.example"), str::to_owned);
                let device = Device { address, attributes: Some(spec.attributes.clone()), ports, ..Device::default() };
                let device = self.devices.entry(id.to_owned()).or_insert(device);
                Ok(Answer { handle: handle_of(id), address: Some(device.address.clone()), ..done })
            }
            Op::DeleteBalancer => {
                self.devices.remove(id);
                Ok(done)
            }
            Op::Resolve(_, holder) => Ok(Answer { address: Some(address_of(&holder.target)), ..done }),
            Op::DeleteListener(_) | Op::Deregister(..) if !self.devices.contains_key(id) => Ok(done),
            _ => self.devices.get_mut(id).ok_or("no such balancer")?.carry_out(call, self.sight, now),
        }
    }
}

impl Port {
    fn change_backend(&mut self, op: &Op, address: &str) {
        if matches!(op, Op::Register(..)) {
            self.backends.insert(address.to_owned());
        } else {
            self.backends.remove(address);
            self.stranded.remove(address);
        }
    }
}

impl Device {
    fn carry_out(&mut self, call: &Call, sight: Sight, now: Millis) -> Result<Answer, &'static str> {
        let done = Answer::default();
        let address = call.backend().and_then(|backend| backend.address.as_deref()).unwrap_or_default();
        let (Some(key), Some(grant)) = (call.op.listener(), call.grant()) else {
            if call.op.backend().is_some() {
                self.ports.get_mut(&WHOLE).unwrap().change_backend(&call.op, address);
                return Ok(done);
            }
            if call.op == Op::UpdateBalancer {
                self.attributes = Some(call.balancer.spec.attributes.clone());
                return Ok(done);
            }
            return Ok(Answer { inventory: (sight != Sight::Nothing).then(|| self.inventory(sight)), ..done });
        };
        // Like a real driver, it goes by the handle if there is one.
        let id = grant.handle.as_ref().map_or(&grant.id, |handle| &handle["id"]);
        let port = self.ports.get_mut(key).filter(|port| grant.adopted || port.id == *id);
        match (&call.op, port) {
            (Op::CreateListener(_), Some(_)) => return Ok(Answer { handle: handle_of(id), ..done }),
            (Op::CreateListener(_), None) => {
                if self.ports.keys().any(|other| collide(key, other)) {
                    return Err("the port is taken");
                }
                let (owner, settings) = (Some(grant.owner.claim.clone()), grant.desired.settings.to_attributes());
                self.ports.insert(key.clone(), Port { id: id.clone(), owner, settings, ..Port::default() });
                return Ok(Answer { handle: handle_of(id), ..done });
            }
            (Op::DeleteListener(_), Some(_)) => {
                self.ports.remove(key);
                self.deleted.push((key.clone(), Grant::clone(grant), now));
            }
            (Op::UpdateListener(_), Some(port)) => {
                // From its first update on, an adopted listener is checked like one that Berth made.
                (port.id, port.owner) = (grant.id.clone(), Some(grant.owner.claim.clone()));
                port.settings = grant.desired.settings.to_attributes();
            }
            (Op::Register(..) | Op::Deregister(..), Some(port)) => port.change_backend(&call.op, address),
            (Op::DeleteListener(_) | Op::Deregister(..), None) => {}
            _ => return Err("no such listener"),
        }
        Ok(done)
    }

    fn inventory(&self, sight: Sight) -> Inventory {
        let listed = |port: &Port| Listed {
            id: Some(port.id.clone()),
            marked: port.owner.is_some(),
            backends: (sight == Sight::Backends).then(|| port.backends.clone()),
        };
        Inventory {
            address: Some(self.address.clone()),
            listeners: self.ports.iter().map(|(key, port)| (key.clone(), listed(port))).collect(),
        }
    }
}
