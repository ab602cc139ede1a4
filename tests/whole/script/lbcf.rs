//! The moves on LBCF's objects. Each `LoadBalancer` has at most one `BackendGroup`, of the same name.

use fastrand::Rng;

use super::moves::{Action, Move};
use super::objects::*;
use super::users::some_app;
use crate::support::*;

pub fn change(random: &mut Rng) -> Move {
    let name = format!("lbcf{}", random.u8(..2));
    match random.u8(..10) {
        0 => Move::new(format!("delete LoadBalancer {name}"), Action::Delete(LBCF_BALANCERS, name)),
        1 => Move::new(format!("delete BackendGroup {name}"), Action::Delete(LBCF_GROUPS, name)),
        2..6 => {
            let app = some_app(random);
            let pods = json!({"ports": [{"port": APP_PORT, "protocol": "TCP"}], "byLabel": {"selector": {"app": app}}});
            let group = lbcf_object("BackendGroup", &name, json!({"loadBalancers": [name], "pods": pods}));
            Move::new(format!("apply BackendGroup {name} for {app}"), Action::Apply(group))
        }
        _ => {
            let spec = json!({"lbDriver": "lbcf-driver", "lbSpec": {"name": name}});
            Move::new(format!("apply LoadBalancer {name}"), Action::Apply(lbcf_object("LoadBalancer", &name, spec)))
        }
    }
}
