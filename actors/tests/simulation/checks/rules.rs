//! The rules that can be checked at a single step.

use berth_actors::Call;
use berth_actors::model::balancer::Op;
use berth_actors::model::{Balancer, BalancerEvent, Entry, Event, ListenerKey, ObjectRef};

use crate::cloud::{FOREIGN_BACKEND, collide, device_id};
use crate::run::Run;

pub fn decided(entries: &[Entry], has_listed: bool) {
    // The publisher may finish with a balancer that was gone before the start.
    let is_closing = |entry: &&Entry| matches!(entry.event, Event::Balancer(_, BalancerEvent::Closed {}));
    if let Some(entry) = entries.iter().find(|entry| !has_listed && !is_closing(entry)) {
        panic!("rule 4: {} is recorded before the watches have listed", entry.event.describe().0);
    }
}

fn exclude(a: (&ListenerKey, &ObjectRef), b: (&ListenerKey, &ObjectRef)) -> bool {
    let is_one_host = a.0.route.as_ref().zip(b.0.route.as_ref()).is_some_and(|(a, b)| a.host == b.host);
    collide(a.0, b.0) || a.0.port == b.0.port && is_one_host && a.1.namespace() != b.1.namespace()
}

pub fn ports(balancer: &Balancer) {
    let held: Vec<_> = balancer.listeners.iter().map(|(key, held)| (key, &held.grant.owner.claim)).collect();
    for (index, &ours) in held.iter().enumerate() {
        let cooling = balancer.cooling.iter().map(|(key, port)| (key, &port.claim)).filter(|port| port.1 != ours.1);
        if let Some(theirs) = held[..index].iter().copied().chain(cooling).find(|&theirs| exclude(ours, theirs)) {
            panic!("rule 2: on {}, {} has {} while {} has {}", balancer.name, ours.1, ours.0, theirs.1, theirs.0);
        }
    }
}

pub fn call_started(run: &Run, call: &Call) {
    let Call { op, balancer, .. } = call;
    assert!(balancer.seq <= run.process.durable.seq, "rule 1: {op} starts before record {} is on disk", balancer.seq);
    assert!(run.edge.has_listed, "rule 4: {op} starts before the watches have listed");

    let mut others =
        run.process.calls.iter().map(|(other, _)| other).filter(|other| other.balancer.name == balancer.name);
    assert!(!others.any(|other| other.op == *op), "{op} is in flight twice");

    let copy = run.cluster.balancers.get(&balancer.name).map(|object| &object.copy);
    let is_copied = match op {
        Op::CreateBalancer if balancer.spec.is_pooled() => {
            copy.is_some_and(|copy| copy.spec.origin == balancer.spec.origin)
        }
        Op::CreateListener(key) => {
            copy.and_then(|copy| copy.grants.get(key)).map(|g| &g.id) == call.grant().map(|g| &g.id)
        }
        _ => true,
    };
    assert!(is_copied, "rule 8: {op} starts before the cluster has a copy of it");

    if let (Op::CreateListener(key), Some(grant)) = (op, call.grant().filter(|grant| grant.serving.is_none())) {
        let (claim, granted) = (&grant.owner.claim, &run.ledger.granted);
        let is_in = |pool: &str| granted.contains(&(pool.into(), claim.clone(), key.clone()));
        let is_move = run.ledger.served.contains(&(balancer.spec.pool().unwrap().clone(), claim.clone(), key.clone()));
        let pool = balancer.spec.pool().unwrap().clone();
        let latest = run.process.tip.pools.get(&pool).and_then(|pool| pool.claims.get(claim));
        let was_edited = latest.is_some_and(|latest| !latest.request.placement.is_joint())
            || run.ledger.asked_alone.contains(&(pool, claim.clone()));
        assert!(
            is_move || was_edited || grant.placement.pools.iter().all(|pool| is_in(pool)),
            "{op} starts before all of its pools have granted it"
        );
    }

    if let Op::Deregister(key, _) = op {
        let address = &call.backend().unwrap().address;
        let is_held = balancer.backends(key.as_ref()).unwrap().wanted.values().any(|holder| holder.address == *address);
        assert!(!is_held, "{op} starts although another holder has that address");
    }
}

pub fn call_arrived(run: &Run, call: &Call) {
    let Some(device) = run.cloud.devices.get(device_id(&call.balancer)) else { return };
    let is_managed = |id: &String| !run.cloud.given_up.contains(id);
    let mut managed = device.ports.iter().filter(|(_, port)| is_managed(&port.id));
    match &call.op {
        Op::DeleteBalancer => {
            assert!(!device.is_preexisting, "rule 5: a balancer that Berth did not make is deleted");
            assert!(!managed.any(|(_, port)| port.owner.is_some()), "a balancer is deleted with listeners on it");
        }
        Op::CreateListener(key) if is_managed(&call.grant().unwrap().id) => {
            let (grant, name) = (call.grant().unwrap(), &call.balancer.name);
            let ours = (key, &grant.owner.claim);
            for (other, port) in managed.filter(|(_, port)| port.id != grant.id) {
                let is_clash = port.owner.as_ref().is_some_and(|owner| exclude(ours, (other, owner)));
                assert!(!is_clash, "rule 2: {key} is created on {name} while {other} of {:?} is there", port.owner);
            }
            let is_heir = |owner: &ObjectRef| {
                owner.namespace() == ours.1.namespace() && run.ledger.named.contains(&(ours.1.clone(), key.clone()))
            };
            // An abandoned listener cools from then on, even if a deletion that was under way lands later.
            for (other, old, time) in device.deleted.iter().filter(|(_, old, _)| is_managed(&old.id)) {
                let owner = &old.owner.claim;
                let is_early = owner != ours.1 && run.now < time + run.cooldown && exclude(ours, (other, owner));
                assert!(
                    !is_early || is_heir(owner) || run.clock.has_hidden(*time),
                    "rule 2: {key} is created on {name} while it cools down after {owner}"
                );
            }
        }
        Op::Deregister(key, _) if call.backend().unwrap().address.as_deref() == Some(FOREIGN_BACKEND) => {
            let is_swept = key.is_some() && run.ledger.recovered.contains(&call.grant().unwrap().id);
            assert!(is_swept, "rule 5: a foreign backend is removed from {key:?}");
        }
        _ => {}
    }
}
