//! Which numbers a claim gets on one balancer.

use berth_actors::model::balancer::{Answer, Inventory, Listed, Op};
use berth_actors::model::{DesiredPort, PortRules, Protocol, Reason};

use crate::desk::Desk;
use crate::fixture::*;

fn range(from: u16, to: u16) -> PortRules {
    PortRules { from, to, ..PortRules::default() }
}

fn desk_with(rules: PortRules, taken: &[DesiredPort]) -> Desk {
    let mut desk = Desk::new(rules);
    desk.ask("other", &taken.iter().cloned().map(exact).collect::<Vec<_>>()).unwrap();
    desk
}

fn taken_by(name: &str, port: u16) -> Reason {
    Reason::PortTaken { socket: Protocol::Tcp.socket(port), owner: Some(service(name)) }
}

#[test]
fn free_ports_are_kept_before_clashing_ones_shift() {
    for (wanted, granted) in [([80, 443], [81, 444]), ([25, 8000], [25, 8000]), ([23, 24], [25, 24])] {
        let mut desk = desk_with(PortRules::default(), &[22, 23, 80, 443].map(tcp));
        assert_eq!(desk.ask("new", &wanted.map(tcp)), Ok(granted.into()));
    }
}

#[test]
fn a_new_claim_gets_these_numbers() {
    let (any, narrow) = (PortRules::default, || range(10, 12));
    let blocking_81 = || PortRules { blocked: [81].into(), ..any() };
    let none_for = |wanted| Err(Reason::NoFreePort { wanted });
    let cases = [
        ("UDP has its own space", any(), vec![tcp(53)], vec![udp(53)], Ok(vec![53])),
        ("HTTP shares TCP's", any(), vec![http("a", "/")], vec![tcp(80)], Ok(vec![81])),
        ("a pair moves together", any(), vec![udp(53), tcp(54)], vec![tcp(53), udp(53)], Ok(vec![55, 55])),
        ("a pair is whole or not", range(1, 2), vec![udp(1), tcp(2)], vec![tcp(1), udp(1)], none_for(1)),
        (
            "a pair follows its exact half",
            any(),
            vec![],
            vec![udp(5), DesiredPort { exact: Some(9), ..tcp(5) }],
            Ok(vec![9, 9]),
        ),
        ("wrapping", narrow(), vec![tcp(11), tcp(12)], vec![tcp(11)], Ok(vec![10])),
        ("wrapping at the top", any(), vec![tcp(65535)], vec![tcp(65535)], Ok(vec![1])),
        ("outside the range", narrow(), vec![tcp(10)], vec![tcp(80), tcp(5)], Ok(vec![11, 12])),
        ("a full range", narrow(), vec![tcp(10), tcp(11), tcp(12)], vec![tcp(11)], none_for(11)),
        ("a blocked port", blocking_81(), vec![tcp(80)], vec![tcp(80)], Ok(vec![82])),
        ("a run stays consecutive", any(), vec![udp(71), udp(74)], udp_run(70, 72), Ok(vec![75, 76, 77])),
        ("a run never straddles the end", range(10, 14), vec![udp(13)], udp_run(12, 14), Ok(vec![10, 11, 12])),
        ("a run at the top", any(), vec![udp(65534)], udp_run(65534, 65535), Ok(vec![1, 2])),
        ("exact ports go first", any(), vec![tcp(80)], vec![tcp(80), exact(tcp(81))], Ok(vec![82, 81])),
        ("an exact port never shifts", any(), vec![tcp(80)], vec![exact(tcp(80))], Err(taken_by("other", 80))),
        (
            "an exact port is blocked",
            blocking_81(),
            vec![],
            vec![exact(tcp(81))],
            Err(Reason::PortNotAllowed { port: 81 }),
        ),
    ];
    for (case, rules, taken, wanted, granted) in cases {
        assert_eq!(desk_with(rules, &taken).ask("new", &wanted), granted, "{case}");
    }
}

#[test]
fn an_edit_finds_each_port_by_number_and_then_by_name() {
    let (web, admin) = (|port| named("web", tcp(port)), |port| named("admin", tcp(port)));
    let cases = [
        ("renamed", vec![named("site", tcp(80)), admin(90)], vec![81, 90]),
        ("renumbered", vec![web(8080), admin(90)], vec![81, 90]),
        ("reordered", vec![admin(90), web(80)], vec![90, 81]),
        ("names swapped", vec![admin(80), web(90)], vec![81, 90]),
        ("renamed and renumbered", vec![named("site", tcp(8080)), admin(90)], vec![8080, 90]),
        ("a new port wants a shifted one's number", vec![tcp(81), web(80), admin(90)], vec![82, 81, 90]),
        ("a UDP half is added", vec![web(80), udp(80), admin(90)], vec![81, 81, 90]),
        ("its owner asks for a number", vec![DesiredPort { exact: Some(85), ..web(80) }, admin(90)], vec![85, 90]),
    ];
    for (case, edited, granted) in cases {
        let mut desk = desk_with(PortRules::default(), &[tcp(80)]);
        assert_eq!(desk.ask("app", &[web(80), admin(90)]), Ok(vec![81, 90]));
        assert_eq!(desk.ask("app", &edited), Ok(granted), "{case}");
    }
}

#[test]
fn a_port_is_free_for_others_only_after_its_removal_and_cooldown() {
    let mut desk = desk_with(PortRules::default(), &[tcp(80)]);
    desk.release("other");
    desk.wait(3_600_000);
    assert_eq!(desk.ask("new", &[exact(tcp(80))]), Err(taken_by("other", 80)));
    desk.confirm();
    desk.wait(599_999);
    assert_eq!(desk.ask("new", &[exact(tcp(80))]).unwrap_err().code(), "PortCooling");
    assert_eq!(desk.balancer.free_slots(), 50);
    desk.wait(1);
    assert_eq!(desk.ask("new", &[exact(tcp(80))]), Ok(vec![80]));
}

#[test]
fn a_claim_that_comes_back_gets_its_port_again() {
    for is_removed in [false, true] {
        let mut desk = desk_with(PortRules::default(), &[tcp(80), tcp(81)]);
        assert_eq!(desk.ask("app", &[tcp(80)]), Ok(vec![82]));
        desk.release("other");
        desk.confirm();
        desk.wait(600_000);
        desk.release("app");
        if is_removed {
            desk.confirm();
        }
        assert_eq!(desk.ask("app", &[tcp(80)]), if is_removed { Ok(vec![82]) } else { Err(Reason::Releasing) });
        desk.confirm();
        assert_eq!(desk.numbers("app"), Ok(vec![82]));
    }
}

#[test]
fn a_port_added_on_a_full_balancer_waits_for_a_slot() {
    let mut desk = desk_with(PortRules { max_listeners: 2, ..PortRules::default() }, &[tcp(80)]);
    assert_eq!(desk.ask("app", &[tcp(80)]), Ok(vec![81]));
    assert_eq!(desk.ask("app", &[tcp(80), tcp(90)]), Err(Reason::BalancerFull { max: 2 }));
    desk.release("other");
    desk.confirm();
    assert_eq!(desk.numbers("app"), Ok(vec![81, 90]));
}

#[test]
fn routes_share_a_port_but_a_host_belongs_to_one_namespace() {
    let mut desk = Desk::new(PortRules { max_listeners: 1, ..PortRules::default() });
    assert_eq!(desk.ask("a/shop", &[http("shop", "/")]), Ok(vec![80]));
    assert_eq!(desk.ask("a/cart", &[http("shop", "/cart")]), Ok(vec![80]));
    assert_eq!(desk.ask("b/blog", &[http("blog", "/")]), Ok(vec![80]));
    assert_eq!(desk.ask("a/twin", &[http("shop", "/")]), Err(taken_by("a/shop", 80)));
    assert_eq!(desk.ask("b/thief", &[http("shop", "/pay")]), Err(taken_by("a/shop", 80)));
}

#[test]
fn a_foreign_listener_keeps_its_port_and_its_slot() {
    let mut desk = Desk::new(PortRules::default());
    let inventory = Inventory { address: None, listeners: [(tcp(80).wanted, Listed::default())].into() };
    desk.report(Op::TakeInventory, Answer { inventory: Some(inventory), ..Answer::default() });
    let foreign = Reason::PortTaken { socket: Protocol::Tcp.socket(80), owner: None };
    assert_eq!(desk.ask("app", &[exact(tcp(80))]), Err(foreign));
    assert_eq!(desk.ask("app", &[tcp(80)]), Ok(vec![81]));
    assert_eq!(desk.balancer.free_slots(), 48);
}
