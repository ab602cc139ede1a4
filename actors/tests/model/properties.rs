//! Rules 2 and 3, over random histories of one balancer.

use std::collections::{BTreeMap, BTreeSet};

use berth_actors::model::{Balancer, DesiredPort, ListenerKey, Millis, ObjectRef, PortRules, Socket};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::desk::Desk;
use crate::fixture::*;

const COOLDOWN: Millis = 100;

#[derive(Clone, Debug)]
enum Change {
    Ask(u8, Vec<DesiredPort>),
    Release(u8),
    Confirm,
    Wait(Millis),
    EditPool(PortRules),
}

fn rules() -> impl Strategy<Value = PortRules> {
    let rules = |(from, to, blocked, max_listeners)| PortRules {
        from,
        to,
        blocked: [blocked].into(),
        max_listeners,
        cooldown: COOLDOWN,
        ..PortRules::default()
    };
    (1..4u16, 6..14u16, 1..14u16, 2..14u32).prop_map(rules)
}

fn change() -> impl Strategy<Value = Change> {
    let ask = |((port, is_udp), is_exact)| {
        let ask = if is_udp { udp(port) } else { tcp(port) };
        if is_exact { exact(ask) } else { ask }
    };
    let ports = btree_map((2..6u16, any::<bool>()), prop::bool::weighted(0.1), 1..4);
    prop_oneof![
        5 => (0..4u8, ports).prop_map(move |(who, ports)| Change::Ask(who, ports.into_iter().map(ask).collect())),
        2 => (0..4u8).prop_map(Change::Release),
        2 => Just(Change::Confirm),
        1 => (1..COOLDOWN * 2).prop_map(Change::Wait),
        1 => rules().prop_map(Change::EditPool),
    ]
}

/// Shows `check` the balancer before each change, and the desk after it.
fn for_all_histories<Memory: Default>(check: impl Fn(&mut Memory, &Balancer, &Change, &Desk)) {
    let config = Config { cases: 1000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(rules(), vec(change(), 1..40)), |(rules, changes)| {
        let (mut desk, mut memory) = (Desk::new(rules), Memory::default());
        for change in changes {
            let before = desk.balancer.clone();
            match change.clone() {
                Change::Ask(who, ports) => drop(desk.ask(&who.to_string(), &ports)),
                Change::Release(who) => desk.release(&who.to_string()),
                Change::Confirm => desk.confirm(),
                Change::Wait(time) => desk.wait(time),
                Change::EditPool(rules) => desk.configure(rules),
            }
            check(&mut memory, &before, &change, &desk);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_port_has_one_owner_until_it_is_gone_and_has_cooled() {
    for_all_histories(|last_held: &mut BTreeMap<Socket, (ObjectRef, Millis)>, before, change, desk| {
        for (key, held) in before.listeners.iter().chain(&desk.balancer.listeners) {
            let owner = &held.grant.owner.claim;
            if let Some((earlier, time)) = last_held.insert(key.socket(), (owner.clone(), desk.now())) {
                assert!(earlier == *owner || desk.now() >= time + COOLDOWN, "{owner} got {key} from {earlier}");
            }
        }
        let is_kept = before.listeners.keys().all(|key| desk.balancer.listeners.contains_key(key));
        assert!(is_kept || matches!(change, Change::Confirm), "a port was freed without the driver's word");
    });
}

#[test]
fn a_granted_port_moves_only_at_its_owners_request() {
    for_all_histories(|(): &mut (), before, _, desk| {
        for (key, held) in before.listeners.iter().filter(|(_, held)| held.is_live()) {
            let Some(arrived) = desk.balancer.reservations.get(&held.grant.owner.claim) else { continue };
            let ask = arrived.request.ports.iter().find(|ask| ask.wanted == held.grant.desired.wanted);
            if ask.is_some_and(|ask| ask.exact.is_none_or(|exact| exact == key.port)) {
                let now = desk.balancer.listeners.get(key);
                assert!(now.is_some_and(|now| now.is_live() && now.grant.id == held.grant.id), "{key} moved");
            }
        }
    });
}

#[test]
fn a_new_claim_is_granted_whole_within_the_rules_or_not_at_all() {
    for_all_histories(|(): &mut (), before, change, desk| {
        let Change::Ask(who, ports) = change else { return };
        let (name, rules) = (who.to_string(), &before.spec.rules);
        if before.claims().any(|claim| *claim == service(&name)) {
            return;
        }
        let Ok(numbers) = desk.numbers(&name) else { return assert_eq!(desk.balancer.listeners, before.listeners) };
        let keys: BTreeSet<ListenerKey> = ports.iter().zip(&numbers).map(|(ask, port)| ask.at(*port)).collect();
        assert_eq!(keys.len(), ports.len());
        assert!(desk.balancer.listeners.len() <= rules.max_listeners as usize);
        for (ask, &port) in ports.iter().zip(&numbers) {
            assert!(rules.allows(port) && ask.exact.is_none_or(|exact| exact == port));
            let mut pair = ports.iter().zip(&numbers).filter(|(other, _)| other.wanted.port == ask.wanted.port);
            assert!(pair.all(|(_, other)| *other == port), "a pair was split");
        }
    });
}
