//! What differs between two states.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use berth_actors::model::balancer::{Listener, Standing, Trouble};
use berth_actors::model::pool::PoolClaim;
use berth_actors::model::{Balancer, ListenerKey, ObjectRef, Pool, World};
use serde::{Deserialize, Serialize};

use super::state::{backend_state, balancer_state, foreign_state, listener_state};
use super::{Point, Question, Reader};
use crate::history::sentence::{asks, pool_spec};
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
    type Answer = Changes;

    fn answer(&self, reader: &Reader) -> Result<Changes> {
        let (from, to) = (reader.world(self.from)?, reader.world(self.to)?);
        Ok(Changes { from: Point::of(&from), to: Point::of(&to), changes: changes(&from, &to, None) })
    }
}

/// `only` promises that no other claim of a pool has changed, which saves comparing them all.
pub fn changes(before: &World, after: &World, only: Option<&ObjectRef>) -> Vec<Change> {
    let (old, mut new) = (Facts::of(before, after, only), Facts::of(after, before, only));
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
struct Facts(BTreeMap<String, String>);

fn is_shared<T>(own: &Arc<T>, other: Option<&Arc<T>>) -> bool {
    other.is_some_and(|other| Arc::ptr_eq(own, other))
}

fn setback(trouble: Option<&Trouble>) -> String {
    let say = |t: &Trouble| format!(", {}: {}", if t.running { "still running" } else { "failing" }, t.message);
    trouble.map(say).unwrap_or_default()
}

impl Facts {
    fn of(world: &World, other: &World, only: Option<&ObjectRef>) -> Self {
        let mut facts = Self::default();
        for (_, pool) in world.pools.iter().filter(|(name, pool)| !is_shared(pool, other.pools.get(*name))) {
            facts.pool(pool, only);
        }
        for (name, balancer) in &world.balancers {
            let other = other.balancers.get(name);
            if !is_shared(balancer, other) {
                facts.balancer(balancer, other.map(Arc::as_ref));
            }
        }
        facts
    }

    fn pool(&mut self, pool: &Pool, only: Option<&ObjectRef>) {
        let name = &pool.name;
        self.0.insert(format!("pool {name}"), pool_spec(&pool.spec));
        for (balancer, member) in &pool.members {
            let state = if member.retire.is_some() { "retired" } else { "member" };
            self.0.insert(format!("pool {name} balancer {balancer}"), state.into());
        }
        let mut add = |claim: &Arc<PoolClaim>| {
            let mut state = format!("asks for {}", asks(&claim.asked.ports));
            let seats =
                claim.seats().map(|s| format!(", {} on {}", if s.granted { "placed" } else { "reserved" }, s.balancer));
            state.extend(seats.chain(claim.waiting.iter().map(|reason| format!(", waits: {reason}"))));
            self.0.insert(format!("pool {name} claim {}", claim.asked.owner.claim), state);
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
        state.extend(
            Some(&balancer.spec.attributes).filter(|map| !map.is_empty()).map(|map| format!(", {}", pairs(map))),
        );
        self.0.insert(name.to_string(), state + &setback(balancer.trouble.as_ref()));
        for (claim, tenancy) in &balancer.tenancies {
            let state = match &tenancy.standing {
                Standing::Granted => continue,
                Standing::Undecided => "undecided".into(),
                Standing::Waiting { reason, .. } => format!("waits: {reason}"),
                Standing::Refused(reason) => format!("refused: {reason}"),
            };
            self.0.insert(format!("{name} claim {claim}"), state);
        }
        for (key, port) in &balancer.cooling {
            self.0.insert(format!("{name} {key} cooldown"), format!("after {}", port.claim));
        }
        for (key, is_orphan) in &balancer.foreign {
            self.0.insert(format!("{name} {key} unmanaged"), foreign_state(*is_orphan).into());
        }
        for (key, listener) in &balancer.listeners {
            let other = other.and_then(|other| other.listeners.get(key));
            if !is_shared(listener, other) {
                self.listener(name, key, listener, other.map(Arc::as_ref));
            }
        }
    }

    fn listener(&mut self, balancer: &str, key: &ListenerKey, listener: &Listener, other: Option<&Listener>) {
        let place = if key.is_implicit() { balancer.to_owned() } else { format!("{balancer} {key}") };
        if !key.is_implicit() {
            let (owner, settings) = (&listener.grant.owner, &listener.grant.ask.settings);
            let settings = if settings.is_empty() { String::new() } else { format!(", {}", pairs(settings)) };
            let (state, setback) = (listener_state(listener), setback(listener.trouble.as_ref()));
            self.0.insert(place.clone(), format!("{} (UID {}) {state}{settings}{setback}", owner.claim, owner.uid));
        }
        for (key, holder) in listener.holders.iter().chain(&listener.leaving) {
            if !is_shared(holder, other.and_then(|other| other.holder(key))) {
                let mut state = backend_state(listener, key, holder).to_owned();
                state.extend(holder.address.iter().map(|address| format!(" as {address}")));
                state += &setback(holder.trouble.as_deref());
                // A pod that came back under its name is a second holder with the same words.
                let fact = self.0.entry(format!("{place} backend {} of {}", key.target, key.claim));
                fact.and_modify(|known| *known = format!("{known}; {state}")).or_insert(state);
            }
        }
    }
}
