//! What differs between two states.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use berth_actors::model::balancer::{Backends, Decision, Failure, Grant};
use berth_actors::model::pool::PoolClaim;
use berth_actors::model::{Balancer, ObjectRef, PinnedTarget, Pool, World};
use serde::{Deserialize, Serialize};

use super::served::listener_state;
use super::state::{backend_state, balancer_state, foreign_state};
use super::{Point, Question, Reader};
use crate::history::sentence::{pool_spec, port_list};
use crate::history::text::pairs;
use crate::history::time::Moment;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    pub from: Moment,
    pub to: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub from: Point,
    pub to: Point,
    pub changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub what: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Question for Diff {
    const NAME: &str = "diff";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Changes;

    fn answer(&self, reader: &Reader) -> Result<Changes> {
        let [from, to] = reader.worlds(self.from, self.to)?;
        Ok(Changes { from: Point::of(&from), to: Point::of(&to), changes: changes(&from, &to, None) })
    }
}

/// `only` promises that no other claim of a pool has changed, which saves comparing them all.
pub fn changes(before: &World, after: &World, only: Option<&ObjectRef>) -> Vec<Change> {
    let old = Description::of(before, after, only);
    let mut new = Description::of(after, before, only);
    let mut changes = Vec::new();
    for (what, before) in old.0 {
        let after = new.0.remove(&what);
        if after.as_ref() != Some(&before) {
            changes.push(Change { what, before: Some(before), after });
        }
    }
    changes.extend(new.0.into_iter().map(|(what, after)| Change { what, before: None, after: Some(after) }));
    changes.sort_by(|a, b| a.what.cmp(&b.what));
    changes
}

/// A state in words, less the parts that it shares with the one that it is compared to.
#[derive(Default)]
struct Description(BTreeMap<String, String>);

fn is_shared<T>(own: &Arc<T>, other: Option<&Arc<T>>) -> bool {
    other.is_some_and(|other| Arc::ptr_eq(own, other))
}

fn failure_clause(failure: Option<&Failure>) -> String {
    let Some(failure) = failure else { return String::new() };
    let state = if failure.is_running() { "still running" } else { "failing" };
    format!(", {state}: {}", failure.message)
}

impl Description {
    fn of(world: &World, other: &World, only: Option<&ObjectRef>) -> Self {
        let mut description = Self::default();
        for (_, pool) in world.pools.iter().filter(|(name, pool)| !is_shared(pool, other.pools.get(*name))) {
            description.pool(pool, only);
        }
        for (name, balancer) in &world.balancers {
            let other = other.balancers.get(name);
            if !is_shared(balancer, other) {
                description.balancer(balancer, other.map(Arc::as_ref));
            }
        }
        description
    }

    fn pool(&mut self, pool: &Pool, only: Option<&ObjectRef>) {
        let name = &pool.name;
        self.0.insert(format!("pool {name}"), pool_spec(&pool.spec));
        for (balancer, listed) in &pool.balancers {
            let state = if listed.retire.is_some() { "retired" } else { "member" };
            self.0.insert(format!("pool {name} balancer {balancer}"), state.into());
        }
        let mut add = |claim: &Arc<PoolClaim>| {
            let mut state = format!("asks for {}", port_list(&claim.request.ports));
            for reservation in claim.reservations() {
                let step = if reservation.granted { "placed" } else { "reserved" };
                state += &format!(", {step} on {}", reservation.balancer);
            }
            if let Some(reason) = &claim.waiting {
                state += &format!(", waits: {reason}");
            }
            self.0.insert(format!("pool {name} claim {}", claim.request.owner.claim), state);
        };
        match only {
            Some(claim) => pool.claims.get(claim).into_iter().for_each(&mut add),
            None => pool.claims.values().for_each(&mut add),
        }
    }

    fn balancer(&mut self, balancer: &Balancer, other: Option<&Balancer>) {
        let name = &balancer.name;
        let mut state = balancer_state(balancer).to_owned();
        state.extend(balancer.address.iter().map(|address| format!(" at {address}")));
        if !balancer.spec.attributes.is_empty() {
            state += &format!(", {}", pairs(&balancer.spec.attributes));
        }
        self.0.insert(name.to_string(), state + &failure_clause(balancer.failure.as_ref()));
        for (claim, reservation) in &balancer.reservations {
            let state = match &reservation.decision {
                Decision::Granted => continue,
                Decision::Undecided => "undecided".into(),
                Decision::Waiting { reason, .. } => format!("waits: {reason}"),
                Decision::Refused(reason) => format!("refused: {reason}"),
            };
            self.0.insert(format!("{name} claim {claim}"), state);
        }
        for (key, port) in &balancer.cooling {
            self.0.insert(format!("{name} {key} cooldown"), format!("after {}", port.claim));
        }
        for (key, is_orphan) in &balancer.foreign {
            self.0.insert(format!("{name} {key} unmanaged"), foreign_state(*is_orphan).into());
        }
        if let Some(backends) = balancer.backends(None) {
            self.backends(name, backends, other.and_then(|other| other.backends(None)));
        }
        for (key, listener) in &balancer.listeners {
            let other = other.and_then(|other| other.listeners.get(key));
            if is_shared(listener, other) {
                continue;
            }
            let place = format!("{name} {key}");
            let owner = &listener.grant.owner;
            let details = details(&listener.grant) + &failure_clause(listener.failure.as_ref());
            self.0.insert(
                place.clone(),
                format!("{} (UID {}) {}{details}", owner.claim, owner.uid, listener_state(listener)),
            );
            self.backends(&place, &listener.backends, other.map(|other| &other.backends));
        }
    }

    fn backends(&mut self, place: &str, backends: &Backends, other: Option<&Backends>) {
        for (key, backend) in backends.all() {
            if !is_shared(backend, other.and_then(|other| other.get(key))) {
                let mut state = backend_state(backends, key, backend).to_owned();
                state.extend(backend.address.iter().map(|address| format!(" as {address}")));
                state += &failure_clause(backend.failure.as_deref());
                // A pod that came back under its name is a second backend with the same words.
                let entry = self.0.entry(format!("{place} backend {} of {}", key.target, key.claim));
                entry.and_modify(|known| *known = format!("{known}; {state}")).or_insert(state);
            }
        }
    }
}

/// Its settings and placement, each after a comma.
fn details(grant: &Grant) -> String {
    let mut details = String::new();
    let settings = grant.desired.settings.to_attributes();
    if !settings.is_empty() {
        details += &format!(", {}", pairs(&settings));
    }
    match grant.desired.settings.pinned_target {
        Some(PinnedTarget::Number(number)) => details += &format!(", targetPort pinned to {number}"),
        Some(PinnedTarget::Granted) => details += ", targetPort pinned to its public number",
        None => {}
    }
    if let Some(address) = &grant.placement.address {
        details += &format!(", only at {address}");
    }
    if grant.placement.is_joint() {
        details += &format!(", in pools {}", grant.placement.pools.join(" and "));
    }
    if let Some(number) = grant.chosen {
        details += &format!(", with {number} as its chosen number");
    }
    if grant.placement.stay {
        details += ", spared by drains";
    }
    details
}
