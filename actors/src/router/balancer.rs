//! The mail for one balancer: its spec, what it may adopt, and its operator's controls.

use std::sync::Arc;

use super::Router;
use crate::model::balancer::{AdoptedListeners, Command, Retire, Spec};
use crate::model::{Balancer, Name, ObjectRef, Pool};
use crate::{DesiredBalancer, Outbox};

impl Router {
    pub(super) fn route_balancer(&self, name: &Name, out: &mut Outbox) {
        if !self.is_open() {
            return;
        }
        let recorded = self.balancers.get(name).map(Arc::as_ref);
        let desired = self.desired_balancers.get(name);
        if let Some(pool) = self.pools.values().find(|pool| pool.balancers.contains_key(name)) {
            self.route_pooled(name, pool, recorded, out);
        } else if let Some(desired) = desired.filter(|desired| recorded.is_none_or(|it| desired.is_for(it))) {
            route_standalone(name, desired, out);
        } else if let Some(recorded) = recorded {
            let is_listed = ObjectRef::parse(name).is_some_and(|object| self.is_listed(&object));
            if desired.is_some() || is_listed {
                let_go(recorded, out);
            }
        }
        if let Some((controls, seen)) = self.controls.get(name)
            && recorded.is_some_and(|recorded| recorded.controls != *controls)
        {
            out.balancer(name, Command::Control(controls.clone(), seen.clone()), None);
        }
    }

    fn route_pooled(&self, name: &Name, pool: &Pool, recorded: Option<&Balancer>, out: &mut Outbox) {
        let spec = pool.balancer_spec(&pool.balancers[name]);
        if recorded.is_none_or(|recorded| *recorded.spec != spec) {
            let is_edit = recorded.is_some_and(|recorded| recorded.spec.retire == spec.retire);
            let cause = if is_edit { self.last_edits.get(&pool.name).copied() } else { Some(pool.seq) };
            out.balancer(name, Command::Configure(Arc::new(spec)), cause);
        }
        let may_have_any = |listeners: &AdoptedListeners| {
            recorded.is_none_or(|it| !it.has_inventory || listeners.keys().any(|key| it.foreign.contains_key(key)))
        };
        for (claim, (its_pool, listeners)) in &self.adoptions {
            if *its_pool == pool.name && may_have_any(listeners) {
                out.balancer(name, Command::Offer(claim.clone(), listeners.clone()), None);
            }
        }
    }
}

fn route_standalone(name: &Name, desired: &DesiredBalancer, out: &mut Outbox) {
    if let Some(spec) = &desired.spec {
        out.balancer(name, Command::Configure(spec.clone()), None);
    }
    let mut adopt = |command| match &desired.spec {
        Some(spec) => out.balancer(name, Command::For(spec.origin.clone(), Box::new(command)), None),
        None => out.balancer(name, command, None),
    };
    if let Some((handle, outdated)) = desired.adopt.clone() {
        adopt(Command::Adopt { handle, outdated });
    }
    if !desired.adopted_backends.is_empty() {
        adopt(Command::AdoptBackends(desired.adopted_backends.clone()));
    }
}

/// Its object went without waiting for Berth, which is how a user says to leave it be. A new object of
/// the same name waits until this one is closed.
fn let_go(balancer: &Balancer, out: &mut Outbox) {
    let command = if balancer.gone {
        Command::Close
    } else {
        Command::Configure(Arc::new(Spec { retire: Some(Retire::Retain), ..Spec::clone(&balancer.spec) }))
    };
    out.balancer(&balancer.name, command, None);
}
