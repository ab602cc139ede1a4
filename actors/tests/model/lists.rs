//! Balancers that have one list of source ranges, one listener for each number, or few firewall rules.

use berth_actors::Desired;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{DesiredPort, EveryPort, OwnRanges, PortRules, Reason, SourceRanges};

use crate::fixture::*;
use crate::rig::Rig;

const OFFICE: &str = "192.0.2.0/24";
const HOME: &str = "198.51.100.0/24";
const LAB: &str = "203.0.113.0/24";

fn pool(balancers: u32) -> PoolSpec {
    let every_port = EveryPort { has_one_list: true, ..EveryPort::default() };
    PoolSpec { every_port, max_lists_per_namespace: 2, ..pool_of(balancers, 50) }
}

/// Without `is_listed`, it is a request of 0.1.0.
fn asking(name: &str, ranges: &str, is_listed: bool) -> Desired {
    let ranges: SourceRanges = ranges.parse().unwrap();
    let mut port: DesiredPort = tcp(80);
    port.settings.source_ranges = ranges.clone();
    let mut request = request(name, &[port]);
    request.placement.own_ranges = is_listed.then(|| ranges.clone());
    let mut desired = claim_with_backends(request, &[]);
    let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
    claim.ranges = Some(OwnRanges::Exactly(ranges));
    desired
}

fn join(rig: &mut Rig, name: &str, ranges: &str) {
    rig.desire([asking(name, ranges, true)]);
}

fn lists(rig: &Rig) -> Vec<String> {
    rig.world.balancers.values().map(|balancer| balancer.shared_ranges().to_string()).collect()
}

#[test]
fn claims_share_a_balancer_only_if_their_lists_are_equal() {
    let mut rig = Rig::new(pool(4));
    let teams = [("a/db", OFFICE), ("b/db", HOME), ("c/db", "192.0.2.0/25,192.0.2.128/25"), ("d/db", "")];
    rig.desire(teams.map(|(name, ranges)| asking(name, ranges, true)));
    assert_eq!(lists(&rig), [OFFICE, HOME, ""]);
    assert_eq!(rig.endpoints("c/db"), ["games-1 81/TCP"]);
}

#[test]
fn an_edit_is_followed_by_a_balancer_of_its_own_and_otherwise_moves_the_claim() {
    let mut rig = Rig::new(pool(3));
    join(&mut rig, "a/db", OFFICE);
    join(&mut rig, "a/db", HOME);
    assert_eq!((lists(&rig), rig.count("move-needed")), (vec![HOME.to_owned()], 0));

    join(&mut rig, "b/db", HOME);
    join(&mut rig, "a/db", LAB);
    assert_eq!(lists(&rig), [HOME, LAB]);
    assert!(rig.endpoints("a/db").contains(&"games-2 80/TCP".to_owned()));
    assert_eq!(rig.endpoints("b/db"), ["games-1 81/TCP"]);
}

#[test]
fn a_claim_moves_if_a_neighbour_came_while_a_mistake_had_narrowed_its_list() {
    const HALF: &str = "192.0.2.0/25";
    let mut rig = Rig::new(pool(3));
    join(&mut rig, "a/db", OFFICE);
    let mut mistaken = asking("a/db", OFFICE, true);
    let Desired::Claim(_, Some(claim), _) = &mut mistaken else { unreachable!() };
    claim.requests.clear();
    claim.ranges = Some(OwnRanges::AtMost(HALF.parse().unwrap()));
    rig.desire([mistaken]);
    join(&mut rig, "b/db", HALF);
    assert_eq!((lists(&rig), rig.count("move-needed")), (vec![HALF.to_owned()], 0));

    join(&mut rig, "a/db", OFFICE);
    assert_eq!(lists(&rig), [HALF, OFFICE]);
    assert!(rig.endpoints("a/db").contains(&"games-2 80/TCP".to_owned()));
}

#[test]
fn a_claim_that_is_let_in_for_its_list_gets_it_though_its_neighbour_never_asked_the_pool() {
    let mut rig = Rig::new(pool(1));
    rig.desire([asking("a/db", OFFICE, false)]);
    assert_eq!(lists(&rig), [""]);
    join(&mut rig, "b/db", OFFICE);
    assert_eq!((lists(&rig), rig.endpoints("b/db")), (vec![OFFICE.to_owned()], vec!["games-1 81/TCP".to_owned()]));
}

#[test]
fn no_namespace_uses_up_the_pool_with_lists() {
    let mut rig = Rig::new(pool(4));
    for (name, ranges) in
        [("a/one", OFFICE), ("a/two", HOME), ("a/three", LAB), ("b/one", LAB), ("c/one", "10.0.0.0/8")]
    {
        join(&mut rig, name, ranges);
    }
    assert_eq!(rig.waiting("a/three"), Some(Reason::TooManyLists { max: 2 }));
    assert_eq!(rig.waiting("c/one"), Some(Reason::LastBalancer));

    // Nor by an edit of a claim that is alone on the last balancer.
    join(&mut rig, "d/one", "");
    join(&mut rig, "d/one", "172.16.0.0/12");
    assert_eq!(rig.waiting("d/one"), Some(Reason::LastBalancer));
    assert_eq!(lists(&rig), [OFFICE, HOME, LAB, ""]);
}

#[test]
fn neither_an_upgrade_nor_an_edit_of_the_pool_moves_a_claim() {
    let mut rig = Rig::new(pool_of(3, 50));
    rig.desire([asking("a/db", "", false), asking("b/db", OFFICE, false)]);
    rig.desire([desired_pool(pool(3)), asking("a/db", "", true), asking("b/db", OFFICE, true)]);
    let mut narrowed = pool(3);
    narrowed.every_port.source_ranges = "192.0.0.0/8".parse().unwrap();
    rig.desire([desired_pool(narrowed)]);
    assert_eq!((lists(&rig), rig.count("move-needed")), (vec!["192.0.0.0/8".to_owned()], 0));
}

#[test]
fn both_halves_of_a_whole_number_have_one_owner() {
    let rules = PortRules { has_whole_numbers: true, ..PortRules::default() };
    let mut rig = Rig::new(PoolSpec { rules, ..pool_of(1, 50) });
    rig.desire([claim("web", &[tcp(80)])]);
    rig.desire([claim("game", &[udp(80)]), claim("web", &[tcp(80), udp(80)])]);
    assert_eq!(rig.endpoints("game"), ["games-1 81/UDP"]);
    assert_eq!(rig.endpoints("web"), ["games-1 80/TCP", "games-1 80/UDP"]);
}

#[test]
fn a_shifted_port_is_not_paired_with_another_port_of_its_claim() {
    let rules = PortRules { has_whole_numbers: true, ..PortRules::default() };
    let mut rig = Rig::new(PoolSpec { rules, ..pool_of(1, 50) });
    rig.desire([claim("web", &[tcp(80)])]);
    rig.desire([claim("game", &[tcp(80), udp(81)])]);
    assert_eq!(rig.endpoints("game"), ["games-1 81/UDP", "games-1 82/TCP"]);
}

#[test]
fn a_balancer_takes_no_more_ports_than_its_firewall_has_rules_for() {
    let rules = PortRules { max_firewall_rules: Some(5), ..PortRules::default() };
    let mut rig = Rig::new(PoolSpec { rules, ..pool(3) });
    for name in ["a/one", "a/two", "a/three"] {
        join(&mut rig, name, &format!("{OFFICE},{HOME}"));
    }
    assert_eq!(rig.endpoints("a/three"), ["games-2 80/TCP"]);
}
