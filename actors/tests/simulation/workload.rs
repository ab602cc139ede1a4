//! What users and operators do. Names and numbers are few, so that they often collide.

use std::sync::Arc;

use berth_actors::Mail;
use berth_actors::model::balancer::{Command, Controls, Retire};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Attributes, DesiredPort, ListenerKey, Name, ObjectRef, Owner, PortRules, Protocol, Request};
use berth_actors::model::{Route, Seen, Settings, Stream};

use crate::cloud::{Device, FOREIGN_FROM_THE_START, OLD_TOOLS_BACKEND, Port, adoptable_keys, handle_of};
use crate::cluster::{CLAIM_KINDS, Claim, GROUP_KIND, Object, POOLS, Pod, STANDALONE_KIND, Standalone};
use crate::process::ToRouter;
use crate::run::Run;

impl Run {
    pub fn populate(&mut self) {
        for pool in POOLS {
            let foreign = Port { id: FOREIGN_FROM_THE_START.into(), ..Port::default() };
            let adopted = |key| {
                (key, Port { id: "legacy".into(), backends: [OLD_TOOLS_BACKEND.into()].into(), ..Port::default() })
            };
            let ports = adoptable_keys().map(adopted).chain([(ListenerKey::new(80, Protocol::Tcp), foreign)]).collect();
            let device = Device {
                is_preexisting: true,
                address: format!("{pool}-existing.example"),
                ports,
                ..Device::default()
            };
            self.cloud.devices.insert(format!("{pool}-existing"), device);
            self.write_pool(pool.into());
        }
        (0..4).for_each(|_| self.change_claim());
    }

    pub fn change_something(&mut self) {
        match self.rng.u8(..24) {
            0..8 => self.change_claim(),
            8..14 => self.churn_pods(),
            14..16 => self.change_pool(),
            16..18 => self.set_controls(),
            18..20 => self.change_standalone(),
            20..22 => self.change_group(),
            22 => self.break_or_mend_an_object(),
            // A watch repeats itself.
            _ => self.edge.unseen.extend(self.rng.choice(self.cluster.objects())),
        }
    }

    pub fn delete_everything(&mut self) {
        self.edge.unseen.extend(self.cluster.objects());
        std::mem::take(&mut self.cluster.claims).keys().for_each(|claim| self.pins.forget(claim));
        self.cluster.pools.clear();
        self.cluster.standalones.values_mut().for_each(|object| object.is_terminating = true);
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    fn some_attributes(&mut self) -> Attributes {
        [("setting".to_owned(), self.rng.u8(..3).to_string())].into()
    }

    fn some_pool(&mut self) -> Name {
        POOLS[usize::from(self.one_in(4))].into()
    }

    fn change_pool(&mut self) {
        let name = self.some_pool();
        match (self.rng.u8(..8), self.cluster.pools.get_mut(&name)) {
            (_, Some(spec)) if spec.deleting => drop(self.cluster.pools.remove(&name)),
            (0, Some(spec)) => Arc::make_mut(spec).deleting = true,
            (1, Some(_)) => drop(self.cluster.pools.remove(&name)),
            _ => self.write_pool(name.clone()),
        }
        trace!("{:>7} user: pool {name} is {:?}", self.now, self.cluster.pools.get(&name));
        self.edge.unseen.insert(Object::Pool(name));
    }

    fn write_pool(&mut self, name: Name) {
        let rules = PortRules {
            from: self.rng.u16(79..82),
            to: self.rng.u16(84..92),
            blocked: self.one_in(3).then(|| self.rng.u16(80..86)).into_iter().collect(),
            max_listeners: self.rng.u32(2..9),
            cooldown: self.cooldown * self.rng.i64(1..3),
            ..PortRules::default()
        };
        let spec = PoolSpec {
            create_max: (!self.one_in(8)).then(|| self.rng.u32(1..5)),
            existing: self.one_in(2).then(|| handle_of(&format!("{name}-existing"))).into_iter().collect(),
            rules,
            per_namespace: self.one_in(4),
            spread: self.one_in(3),
            reclaim: [None, Some(Retire::Delete), Some(Retire::Delete), Some(Retire::Retain)][self.rng.usize(..4)],
            max_ports_per_namespace: self.one_in(4).then(|| self.rng.u32(2..7)),
            batch_window: if self.one_in(4) { 500 } else { 0 },
            ..PoolSpec::default()
        };
        self.cluster.pools.insert(name, Arc::new(spec));
    }

    pub fn change_claim(&mut self) {
        let kind = CLAIM_KINDS[[0, 0, 0, 1, 2][self.rng.usize(..5)]];
        let name = ObjectRef::new(kind, ["a", "b"][self.rng.usize(..2)], &self.rng.u8(..2).to_string());
        let old = self.cluster.claims.remove(&name);
        let new = match old.clone() {
            Some(_) if self.one_in(4) => None,
            Some(claim) => Some(self.edit_claim(claim)),
            None => Some(self.new_claim(&name)),
        };
        trace!("{:>7} user: {name} is {new:?}", self.now);
        self.pins.edited(&name, old.as_ref(), new.as_ref());
        self.cluster.claims.extend(new.map(|new| (name.clone(), new)));
        self.edge.unseen.insert(Object::Claim(name));
    }

    fn new_claim(&mut self, name: &ObjectRef) -> Claim {
        let owner = Owner { claim: name.clone(), uid: self.fresh_number().to_string(), target: None };
        let mut request = Request::new(owner, self.now, Vec::new());
        (0..self.rng.u8(1..3)).for_each(|_| self.add_ports(&mut request));
        let (pods, by_node) = (vec![self.new_pod()], name.kind() == "service" && self.one_in(3));
        let mut claim = Claim { ask: Some((self.some_pool(), Arc::new(request))), pods, by_node, ..Claim::default() };
        self.maybe_change_placement(&mut claim, 2);
        claim
    }

    /// Returns whether it changed any. Only Berth's own API has placements.
    fn maybe_change_placement(&mut self, claim: &mut Claim, chances: u8) -> bool {
        if !self.has_placements
            || claim.ask.as_ref().unwrap().1.owner.claim.kind() == "clbingress"
            || !self.one_in(chances)
        {
            return false;
        }
        match self.rng.u8(..6) {
            0..3 => claim.is_in_both ^= true,
            3 | 4 => claim.address = (!self.one_in(4)).then(|| self.rng.usize(..4)),
            _ => claim.stays ^= true,
        }
        true
    }

    fn edit_claim(&mut self, mut claim: Claim) -> Claim {
        if self.maybe_change_placement(&mut claim, 4) {
            return claim;
        }
        let (pool, request) = claim.ask.as_mut().unwrap();
        let request = Arc::make_mut(request);
        let (index, number) = (self.rng.usize(..request.ports.len()), self.rng.u16(80..86));
        let renumbered = request.ports[index].at(number);
        let is_plain = request.ports[index].run.is_none() && request.ports.iter().all(|ask| ask.wanted != renumbered);
        match self.rng.u8(..8) {
            0 => *pool = self.some_pool(),
            1 if request.ports.len() > 1 => drop(request.ports.remove(index)),
            2 if is_plain => request.ports[index].wanted = renumbered,
            3 => request.ports[index].exact = self.rng.bool().then_some(number),
            4 => request.ports[index].settings = Settings::from_attributes(self.some_attributes()),
            5 => request.owner.uid = self.fresh_number().to_string(),
            6 => request.ports[index].name = format!("name-{}", self.fresh_number()),
            _ => self.add_ports(request),
        }
        claim
    }

    fn add_ports(&mut self, request: &mut Request) {
        let number = self.rng.u16(80..84);
        let ask = |protocol| DesiredPort::new(number, protocol);
        let exact = |ask: DesiredPort| DesiredPort { exact: Some(number), ..ask };
        let asks = match (request.owner.claim.kind(), self.rng.u8(..6)) {
            ("clbingress", 0) | ("service", 0) => vec![exact(ask(Protocol::Tcp))],
            ("clbingress", which) => {
                let route =
                    Route { host: format!("{}.example", self.rng.u8(..2)), path: format!("/{}", self.rng.u8(..3)) };
                let mut ask = exact(ask(if which == 1 { Protocol::Https } else { Protocol::Http }));
                ask.wanted.route = Some(Arc::new(route));
                vec![ask]
            }
            ("pod", 0..3) => {
                let in_run = |port| DesiredPort { run: Some(number), ..DesiredPort::new(port, Protocol::Udp) };
                (number..number + 2).map(in_run).collect()
            }
            (_, 1) => vec![ask(Protocol::Tcp), ask(Protocol::Udp)],
            (_, 3) => vec![ask(Protocol::Udp)],
            _ => vec![ask(Protocol::Tcp)],
        };
        if !asks.iter().any(|new| request.ports.iter().any(|old| old.wanted == new.wanted || old.is_namesake(new))) {
            request.ports.extend(asks);
        }
    }

    fn new_pod(&mut self) -> Pod {
        Pod { uid: self.fresh_number(), ip: self.rng.u8(..4) }
    }

    fn churn_pods(&mut self) {
        let (pod, parameters) = (self.new_pod(), self.some_attributes());
        let Some((name, claim)) = self.rng.choice(&mut self.cluster.claims) else { return };
        let (room, index) = (if name.kind() == "pod" { 1 } else { 3 }, self.rng.usize(..claim.pods.len().max(1)));
        claim.former_pods = if self.rng.bool() { claim.pods.clone() } else { Vec::new() };
        match (self.rng.u8(..6), claim.pods.get_mut(index)) {
            (0, _) if self.rng.bool() => claim.spec.terminating ^= true,
            (0, _) => claim.spec.parameters = Arc::new(parameters),
            (1, Some(_)) => drop(claim.pods.remove(index)),
            // Another pod gets its IP.
            (2, Some(old)) => old.uid = pod.uid,
            // It comes back as it was, as after a failed probe, if the IP happens to be the same.
            (3, Some(old)) => old.ip = pod.ip,
            _ => {
                claim.pods.insert(0, pod);
                claim.pods.truncate(room);
            }
        }
        trace!("{:>7} user: {name} has {:?}", self.now, claim.pods);
        self.edge.unseen.insert(Object::Claim(name.clone()));
    }

    fn set_controls(&mut self) {
        let Some((name, object)) = self.rng.choice(&mut self.cluster.balancers) else { return };
        let (controls, copy) = (&mut object.controls, &object.copy);
        match self.rng.u8(..8) {
            0 => controls.unschedulable = true,
            1 | 2 => (controls.drain, controls.remove, object.was_drained) = (true, self.rng.bool(), true),
            3..6 => {
                let released = copy.grants.values().filter(|grant| grant.released.is_some()).map(|grant| &*grant.id);
                let retired = self.process.view.balancers.get(name).filter(|balancer| balancer.spec.retire.is_some());
                controls.abandon.extend(released.chain(retired.and_then(|found| found.record_id())).map(str::to_owned));
                self.cloud.given_up.extend(controls.abandon.iter().cloned());
            }
            _ => *controls = Controls::default(),
        }
        if controls.drain {
            self.pins.drained(name);
        }
        trace!("{:>7} operator: {name}: {controls:?}", self.now);
        self.edge.unseen.insert(Object::Balancer(name.clone()));
    }

    fn some_standalone(&mut self) -> Name {
        ObjectRef::new(STANDALONE_KIND, "a", &self.rng.u8(..2).to_string()).as_str().into()
    }

    fn change_standalone(&mut self) {
        let (name, attributes, number) = (self.some_standalone(), self.some_attributes(), self.fresh_number());
        match (self.rng.u8(..8), self.cluster.standalones.get_mut(&name)) {
            (_, None) => {
                let object = Standalone { uid: format!("standalone-{number}"), attributes, ..Standalone::default() };
                self.cluster.standalones.insert(name.clone(), object);
            }
            // Its finalizer is removed by hand.
            (0, Some(_)) => self.cloud.given_up.extend(self.cluster.standalones.remove(&name).map(|object| object.uid)),
            (1 | 2, Some(object)) => object.is_terminating = true,
            (3, Some(_)) => self.abandon_backend(&name),
            (_, Some(object)) => object.attributes = attributes,
        }
        trace!("{:>7} user: {name} is {:?}", self.now, self.cluster.standalones.get(&name));
        self.edge.unseen.insert(Object::Standalone(name));
    }

    fn abandon_backend(&mut self, name: &Name) {
        let Some(object) = self.cluster.standalones.get(name).filter(|_| self.edge.has_listed) else { return };
        let Some(record) = self.rng.choice(&object.records) else { return };
        let mail = Mail::Balancer(Command::AbandonBackend(record.key.clone(), Seen::new("forced")), None);
        self.process.to_router.push_back(ToRouter::Forward(Stream::Balancer(name.clone()), mail));
    }

    fn change_group(&mut self) {
        let name = ObjectRef::new(GROUP_KIND, "a", &self.rng.u8(..3).to_string());
        if self.one_in(4) {
            self.cluster.claims.remove(&name);
        } else {
            let new = Claim { pods: vec![self.new_pod()], by_node: self.one_in(3), ..Claim::default() };
            let groups = [self.some_standalone(), self.some_standalone()].into();
            self.cluster.claims.entry(name.clone()).or_insert(new).groups = groups;
        }
        trace!("{:>7} user: {name} is {:?}", self.now, self.cluster.claims.get(&name));
        self.edge.unseen.insert(Object::Claim(name));
    }

    fn break_or_mend_an_object(&mut self) {
        let mut object = self.cluster.unreadable.pop_first();
        if object.is_none() {
            object = self.rng.choice(self.cluster.objects());
            self.cluster.unreadable.extend(object.clone());
        }
        trace!("{:>7} unreadable: {:?}", self.now, self.cluster.unreadable);
        self.edge.unseen.extend(object);
    }
}
