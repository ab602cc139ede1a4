//! Once the faults have ended, the cluster, the log and the real balancers all agree.

use std::collections::BTreeSet;

use berth_actors::model::balancer::{Decision, Listener, Op};
use berth_actors::model::pool::{PoolClaim, Reservation};
use berth_actors::model::{BackendSpecs, Balancer, ListenerKey, ObjectRef, Pool, Reason, World};

use crate::cloud::{FOREIGN_BACKEND, Port, WHOLE, address_of, device_id};
use crate::run::Run;

pub fn check(run: &Run) {
    let world = &run.process.durable;
    trace!("{world:#?}\n{:#?}", run.cloud.devices);
    for (name, spec) in run.cluster.pools.iter().filter(|(_, spec)| !spec.deleting) {
        assert!(world.pools.get(name).is_some_and(|pool| pool.spec == *spec), "pool {name} lacks its spec");
    }
    for (claim, pool, request) in run.cluster.requests() {
        let known = world.pools.get(&pool).map(|pool| pool.claims.get(claim));
        let is_heard = known.is_none_or(|known| known.is_some_and(|known| known.request.asks_the_same(&request)));
        assert!(is_heard, "{pool} has not heard what {claim} asks");
    }
    super::joint::check(run);
    world.pools.values().for_each(|pool| check_pool(run, pool));
    world.balancers.values().for_each(|balancer| check_balancer(run, balancer));
    for (name, object) in &run.cluster.standalones {
        assert!(!object.is_terminating, "{name} is never deleted");
        let device = run.cloud.devices.get(&object.uid).unwrap_or_else(|| panic!("{name} is never created"));
        assert!(device.attributes.as_ref().is_none_or(|sent| *sent == object.attributes), "{name} has old attributes");
    }
    for name in run.cluster.balancers.keys() {
        assert!(world.balancers.contains_key(name), "the object of {name} has leaked");
    }
    for (id, device) in &run.cloud.devices {
        let balancer = world.balancers.values().find(|balancer| device_id(balancer) == id);
        assert!(
            balancer.is_some() || device.is_preexisting || run.cloud.given_up.contains(id),
            "balancer {id} has leaked"
        );
        for (key, port) in device.ports.iter().filter(|(_, port)| port.owner.is_some()) {
            let held = balancer.and_then(|balancer| balancer.listeners.get(key));
            let is_known = held.is_some_and(|held| held.grant.id == port.id);
            assert!(is_known || run.cloud.given_up.contains(&port.id), "listener {key} has leaked on {id}");
        }
    }
}

pub fn nothing_is_left(run: &Run) {
    let World { pools, balancers, .. } = &run.process.durable;
    let names: Vec<_> = pools.keys().chain(balancers.keys()).collect();
    assert!(names.is_empty(), "{names:?} remain after everything was deleted");
}

fn check_pool(run: &Run, pool: &Pool) {
    let (world, name) = (&run.process.durable, &pool.name);
    assert!(pool.spec.deleting || run.cluster.pools.contains_key(name), "pool {name} outlives its object");
    for (member, state) in &pool.balancers {
        let balancer = world.balancers.get(member).unwrap_or_else(|| panic!("{member} is never configured"));
        assert!(*balancer.spec == pool.balancer_spec(state), "{member} has an old spec");
        let is_reclaimed = pool.spec.reclaim.is_some() && state.origin.record_id().is_some();
        let must_go = is_reclaimed || pool.spec.deleting || balancer.controls.remove || balancer.spec.delisted;
        assert!(!(must_go && balancer.is_empty()), "the empty {member} is never retired");
    }
    for (claim, known) in &pool.claims {
        let wanted: Vec<_> = run.cluster.requests().filter(|(of, ..)| *of == claim).map(|(_, pool, _)| pool).collect();
        assert!(!wanted.is_empty(), "{claim} is never withdrawn from {name}");
        let is_served = |pool: &Pool| {
            let reservation = pool.claims.get(claim).and_then(|known| known.current_reservation());
            reservation.is_some_and(|reservation| world.balancers[&reservation.balancer].is_serving(claim))
        };
        if wanted.contains(name) {
            check_claim(world, pool, claim, known);
            let is_pinned =
                |reservation: &Reservation| stays(known) && world.balancers[&reservation.balancer].controls.drain;
            assert!(
                known.previous.as_ref().is_none_or(is_pinned) || !is_served(pool),
                "the move of {claim} never ends"
            );
        } else {
            let has_left = wanted.iter().all(|name| world.pools.get(name).is_some_and(|pool| is_served(pool)));
            assert!(known.reservation.is_some() && !has_left, "{claim} never leaves {name}");
        }
    }
}

fn stays(known: &PoolClaim) -> bool {
    known.request.placement.stay
}

/// It has its ports, or a true reason why not.
fn check_claim(world: &World, pool: &Pool, claim: &ObjectRef, known: &PoolClaim) {
    if let Some(reservation) = &known.reservation {
        let balancer = &world.balancers[&reservation.balancer];
        let arrived = balancer.reservations.get(claim).unwrap_or_else(|| panic!("{claim} never reaches its balancer"));
        assert!(reservation.granted && reservation.on(balancer).is_some(), "the reservation of {claim} never ends");
        assert!(!known.has_pending_edit() || known.waiting.is_some(), "the edit of {claim} is ignored");
        assert!(!balancer.controls.drain || known.waiting.is_some() || stays(known), "{claim} is never drained");
        let is_at_its_address = known
            .request
            .placement
            .address
            .as_deref()
            .is_none_or(|address| balancer.address.as_deref() == Some(address));
        assert!(is_at_its_address || known.waiting.is_some(), "{claim} is at another address, and does not say so");
        match &arrived.decision {
            Decision::Granted => {
                let held: Vec<_> = balancer.listeners_of(claim).collect();
                let is_met = reservation.request.ports.iter().all(|ask| {
                    held.iter()
                        .any(|(key, held)| held.grant.desired == *ask && ask.exact.is_none_or(|port| port == key.port))
                });
                assert!(
                    is_met && held.len() == reservation.request.ports.len(),
                    "{claim} has other ports than it asks for"
                );
            }
            Decision::Waiting { reason, .. } if reason.is_joint() => {}
            Decision::Waiting { reason, .. } if !reason.is_passing() => {
                assert!(
                    balancer.fits(&reservation.request, &reservation.numbers).is_err(),
                    "{claim} waits for ports that are free"
                );
            }
            standing => panic!("{claim} stays {standing:?}"),
        }
        return;
    }
    let reason = known.waiting.as_ref().unwrap_or_else(|| panic!("{claim} waits without a reason"));
    assert!(!reason.is_passing(), "{claim} never stops waiting: {reason}");
    if reason.is_joint()
        || matches!(*reason, Reason::PoolDeleting | Reason::NamespaceLimit { .. } | Reason::TooManyPorts { .. })
    {
        return;
    }
    for balancer in pool.balancers.keys().map(|name| &world.balancers[name]).filter(|found| found.is_schedulable()) {
        let is_barred =
            pool.spec.per_namespace && balancer.claims().any(|other| other.namespace() != claim.namespace());
        let is_elsewhere = known
            .request
            .placement
            .address
            .as_deref()
            .is_some_and(|address| balancer.address.as_deref() != Some(address));
        assert!(
            is_barred || is_elsewhere || balancer.fits(&known.request, &known.numbers).is_err(),
            "{claim} waits although {} has room",
            balancer.name
        );
    }
}

fn check_balancer(run: &Run, balancer: &Balancer) {
    let name = &balancer.name;
    let is_closed = |key: &ListenerKey| {
        balancer.listeners[key].grant.serving.is_none()
            && super::joint::is_beside_a_served_port(&run.process.durable, balancer, key)
    };
    let mut pending = balancer.pending();
    pending.retain(|work| !matches!(&work.op, Op::CreateListener(key) if is_closed(key)));
    assert!(pending.is_empty(), "{name} never finishes {}", pending[0].op);
    // A recovery can find a claim on a balancer that was about to go, and its ports stay.
    let may_stay = balancer.spec.retire.is_none() || !balancer.reservations.is_empty();
    assert!(!balancer.gone && may_stay, "{name} never goes");
    assert!(balancer.cooling.is_empty(), "a port of {name} never cools down");
    if let Some(pool) = balancer.spec.pool() {
        let object = &run.cluster.balancers[name];
        assert!(object.copy == balancer.copy(), "the object of {name} is out of date");
        assert!(object.controls == balancer.controls, "{name} has other orders than its object");
        let pool = run.process.durable.pools.get(pool).filter(|pool| pool.balancers.contains_key(name));
        let pool = pool.unwrap_or_else(|| panic!("{name} is in no pool"));
        for claim in balancer.claims() {
            let is_reserved = pool
                .claims
                .get(claim)
                .is_some_and(|known| known.reservations().any(|reservation| reservation.balancer == *name));
            assert!(is_reserved, "{claim} is never released from {name}");
        }
    } else {
        let object = run.cluster.standalones.get(name);
        assert!(object.is_some_and(|object| object.uid == device_id(balancer)), "{name} outlives its object");
    }
    let device = run.cloud.devices.get(device_id(balancer)).unwrap_or_else(|| panic!("{name} does not really exist"));
    for (key, held) in balancer.listeners.iter().filter(|(key, _)| !is_closed(key)) {
        let port = device.ports.get(key).filter(|port| port.id == held.grant.id);
        let port = port.unwrap_or_else(|| panic!("listener {key} is missing on {name}"));
        assert!(
            port.settings == held.grant.desired.settings.to_attributes(),
            "listener {key} on {name} has old settings"
        );
        check_backends(&format!("{key} on {name}"), port, &wanted_backends(run, balancer, key, held));
    }
    if !balancer.spec.is_pooled() {
        let groups = run.cluster.claims.values().filter(|claim| claim.groups.contains(name));
        check_backends(
            name,
            &device.ports[&WHOLE],
            &groups.flat_map(|group| addresses(&group.group_backends())).collect(),
        );
    }
}

fn addresses(backends: &BackendSpecs) -> BTreeSet<String> {
    backends.targets().map(|target| address_of(target)).collect()
}

fn wanted_backends(run: &Run, balancer: &Balancer, key: &ListenerKey, held: &Listener) -> BTreeSet<String> {
    let claim = &run.cluster.claims[&held.grant.owner.claim];
    let (_, request) = claim.ask.as_ref().unwrap();
    let is_asked = claim.requests().iter().any(|(pool, _)| balancer.spec.pool() == Some(pool));
    let by_number = request.ports.iter().find(|ask| ask.wanted == held.grant.desired.wanted);
    match by_number.or_else(|| request.ports.iter().find(|ask| ask.is_namesake(&held.grant.desired))) {
        Some(ask) if is_asked => addresses(&claim.backend_specs(ask)),
        // No door speaks for this listener, so it keeps what it has, and a recovery cannot tell what that is.
        _ => {
            let port = &run.cloud.devices[device_id(balancer)].ports[key];
            let is_recovered = run.ledger.recovered.contains(&port.id);
            let unknown = port.backends.iter().filter(|_| is_recovered).cloned();
            // One that only a stale log names may be a stranger's by now, and is not registered again.
            let known = held.backends.wanted.iter().filter(|(_, backend)| backend.registered || !is_recovered);
            known.map(|(backend, _)| address_of(&backend.target)).chain(unknown).collect()
        }
    }
}

fn check_backends(listener: &str, port: &Port, wanted: &BTreeSet<String>) {
    if port.is_beyond_help {
        return;
    }
    if let Some(missing) = wanted.difference(&port.backends).next() {
        panic!("backend {missing} is missing from {listener}");
    }
    for extra in port.backends.difference(wanted) {
        assert!(
            extra == FOREIGN_BACKEND || port.stranded.contains(extra),
            "backend {extra} has leaked from {listener}"
        );
    }
}
