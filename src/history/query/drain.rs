//! What a drain of one balancer would do now.

use anyhow::{Result, bail};
use berth_actors::model::{Balancer, ForeseenMove, ListenerKey, Name, World, preview_drain};
use serde::{Deserialize, Serialize};

use super::{Question, Reader, Unanswerable};
use crate::history::PortFilter;
use crate::history::time::Moment;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    pub balancer: String,
}

#[derive(Serialize, Deserialize)]
pub struct Preview {
    pub balancer: String,
    pub claims: Vec<Move>,
    /// Those that the pool would have to create.
    pub new_balancers: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub claim: String,
    /// `None` if it cannot move yet.
    pub balancer: Option<String>,
    pub ports: Vec<MovedPort>,
    /// What would keep its old ports open.
    pub waits_for: String,
}

/// An endpoint has no address if its balancer has none yet.
#[derive(Serialize, Deserialize)]
pub struct MovedPort {
    pub from: PortFilter,
    pub to: Option<PortFilter>,
}

impl Question for Drain {
    const NAME: &str = "drain";
    type Answer = Preview;

    fn answer(&self, reader: &Reader) -> Result<Preview> {
        let world = reader.world(Moment::Now)?;
        let name = Name::from(self.balancer.as_str());
        let Some((drained, moves)) = world.balancers.get(&name).zip(preview_drain(&world, &name)) else {
            bail!(Unanswerable(format!("no pool has a balancer {name:?}; see `kubectl get balancers`")));
        };
        Ok(Preview {
            balancer: self.balancer.clone(),
            claims: moves.iter().map(|foreseen| Move::of(foreseen, drained)).collect(),
            new_balancers: new_balancers(&moves, &world),
            notes: reader.caveats(world.seq)?,
        })
    }
}

impl Move {
    fn of(ForeseenMove { claim, to, wait }: &ForeseenMove, drained: &Balancer) -> Self {
        let new_endpoint = |wanted: &ListenerKey| {
            let to = to.as_ref()?;
            let (key, _) = to.listeners_of(claim).find(|(_, new)| new.grant.desired.wanted == *wanted)?;
            Some(PortFilter::of(to, key))
        };
        let ports = drained.listeners_of(claim).map(|(key, old)| MovedPort {
            from: PortFilter::of(drained, key),
            to: new_endpoint(&old.grant.desired.wanted),
        });
        let balancer = to.as_ref().map(|to| to.name.to_string());
        Self { claim: claim.to_string(), balancer, ports: ports.collect(), waits_for: wait.to_string() }
    }
}

fn new_balancers(moves: &[ForeseenMove], world: &World) -> Vec<String> {
    let names = moves.iter().filter_map(|foreseen| Some(&foreseen.to.as_ref()?.name));
    let mut new: Vec<_> = names.filter(|name| !world.balancers.contains_key(*name)).map(Name::to_string).collect();
    new.sort();
    new.dedup();
    new
}
