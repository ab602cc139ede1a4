//! Taking over listeners that another tool made.

use std::sync::Arc;

use berth_actors::model::balancer::{AdoptedListener, Answer, Command, Inventory, Listed, Op};
use berth_actors::model::{DesiredPort, PortRules, Reason};

use crate::desk::Desk;
use crate::fixture::*;

fn desk_with_foreign(asks: &[DesiredPort]) -> Desk {
    let mut desk = Desk::new(PortRules::default());
    let listeners = asks.iter().map(|ask| (ask.wanted.clone(), Listed::default())).collect();
    desk.report(
        Op::TakeInventory,
        Answer { inventory: Some(Inventory { address: None, listeners }), ..Answer::default() },
    );
    desk
}

fn offer(desk: &mut Desk, name: &str, ask: &DesiredPort) {
    let adopted = AdoptedListener { handle: [("id".into(), "old".into())].into(), backends: Vec::new() };
    desk.tell(Command::Offer(service(name), [(ask.wanted.clone(), Arc::new(adopted))].into()));
}

fn pending(desk: &Desk) -> Vec<&'static str> {
    desk.balancer.pending().iter().map(|work| work.op.name()).collect()
}

#[test]
fn only_the_heir_gets_a_foreign_listener_and_it_is_not_created_again() {
    let port = exact(tcp(80));
    let mut desk = desk_with_foreign(std::slice::from_ref(&port));
    offer(&mut desk, "heir", &port);
    assert!(matches!(desk.ask("other", &[exact(tcp(80))]), Err(Reason::PortTaken { owner: None, .. })));
    assert_eq!(desk.ask("heir", &[port]), Ok(vec![80]));
    assert_eq!(pending(&desk), ["update_listener"]);
    assert!(desk.balancer.foreign.is_empty() && desk.balancer.offers.is_empty());
}

#[test]
fn an_offer_displaces_no_grant_and_invents_no_listener() {
    let mut desk = desk_with_foreign(&[]);
    assert_eq!(desk.ask("holder", &[tcp(80)]), Ok(vec![80]));
    desk.confirm();
    offer(&mut desk, "late", &tcp(80));
    assert!(matches!(desk.ask("late", &[exact(tcp(80))]), Err(Reason::PortTaken { owner: Some(_), .. })));
    offer(&mut desk, "stale", &tcp(81));
    assert_eq!(desk.ask("stale", &[exact(tcp(81))]), Ok(vec![81]));
    assert_eq!(pending(&desk), ["create_listener"]);
}

#[test]
fn an_adopted_port_takes_new_routes_and_keeps_foreign_ones() {
    let mut desk = desk_with_foreign(&[http("shop", "/"), http("blog", "/")]);
    assert!(desk.ask("early", &[http("news", "/")]).is_err());
    offer(&mut desk, "shop", &http("shop", "/"));
    assert_eq!(desk.ask("shop", &[http("shop", "/api"), http("shop", "/")]), Ok(vec![80, 80]));
    assert_eq!(desk.ask("news", &[http("news", "/")]), Ok(vec![80]));
    assert!(matches!(desk.ask("blog", &[http("blog", "/")]), Err(Reason::PortTaken { owner: None, .. })));
}
