//! The moves on Gateways. Each has at most one route, of the same name.

use fastrand::Rng;

use super::moves::{Action, Move};
use super::users::{pick, some_app};
use crate::support::gateway::*;

const LISTENER_CHOICES: [&[&str]; 3] = [&["7000"], &["7000", "7001"], &["7000", "8000"]];

pub fn change(random: &mut Rng) -> Move {
    let name = format!("gateway{}", random.u8(..2));
    match random.u8(..10) {
        0 => Move::new(format!("delete Gateway {name}"), Action::Delete(GATEWAYS, name.clone()))
            .freeing("gateway", &name),
        1 => Move::new(format!("delete TCPRoute {name}"), Action::Delete(TCP_ROUTES, name.clone())).withdrawing(&name),
        2..6 => {
            let app = some_app(random);
            let story = format!("apply TCPRoute {name} to {app}");
            Move::new(story, Action::Apply(tcp_route(&name, &name, &app))).withdrawing(&name)
        }
        _ => {
            let ports = pick(random, LISTENER_CHOICES);
            let object = gateway(&name, ports.iter().map(|port| listener(port)));
            Move::new(format!("apply Gateway {name} with {ports:?}"), Action::Apply(object))
        }
    }
}
