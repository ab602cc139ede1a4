//! Keeps two pools off one real balancer, where each would grant the same ports.

use std::collections::BTreeMap;

use berth_actors::model::balancer::Origin;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Attributes, Millis, PortRules};
use serde_json::json;

use crate::api::Problem;
use crate::capabilities::Reference;
use crate::cluster::Meta;
use crate::doors::pool::check;
use crate::reconcile::objects::Reader;

/// The least of these keeps a balancer: a pool that has it already, then the oldest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_only_listing: bool,
    created: Millis,
    pool: String,
}

/// Pools whose ranges do not meet cannot grant the same port, so they may share a balancer.
fn ranges_meet(a: &PortRules, b: &PortRules) -> bool {
    a.from <= b.to && b.from <= a.to
}

/// Takes out of `spec.existing` the balancers that are another's, and says why.
pub(super) fn refuse_taken(reader: &Reader, pool: &Meta, spec: &mut PoolSpec) -> Option<Problem> {
    if spec.existing.is_empty() {
        return None;
    }
    let mut rivals = rivals(reader, pool, spec);
    let mut problem = None;
    let balancers = reader.recorded_pool(pool.name()).map(|recorded| recorded.balancers.clone()).unwrap_or_default();
    let mut kept = Vec::new();
    for handle in std::mem::take(&mut spec.existing) {
        let Some(identity) = Reference::identify(&spec.driver, &handle) else {
            kept.push(handle);
            continue;
        };
        let has_it = balancers.values().any(|balancer| is_listed_as(&balancer.origin, &handle));
        let own = Rank { is_only_listing: !has_it, created: pool.created, pool: pool.name().to_owned() };
        match rivals.get(&identity).filter(|rival| **rival <= own) {
            Some(_) if kept.contains(&handle) => {}
            Some(rival) => {
                let message =
                    format!("the existing balancer {} is not used: pool {} has it", json!(handle), rival.pool);
                problem = problem.or(Some(Problem::new("BalancerInUse", message)));
            }
            None => {
                rivals.insert(identity, own);
                kept.push(handle);
            }
        }
    }
    spec.existing = kept;
    problem
}

fn is_listed_as(origin: &Origin, handle: &Attributes) -> bool {
    matches!(origin, Origin::Existing { handle: listed } if listed == handle)
}

/// For each real balancer, the best claim to it besides this pool's own list.
fn rivals(reader: &Reader, pool: &Meta, spec: &PoolSpec) -> BTreeMap<String, Rank> {
    let mut claims = Vec::new();
    for other in reader.pools().all().filter(|other| other.meta.name() != pool.name()) {
        let Some(theirs) = check(reader, other).ok().filter(|theirs| ranges_meet(&theirs.rules, &spec.rules)) else {
            continue;
        };
        for identity in theirs.existing.iter().filter_map(|handle| Reference::identify(&theirs.driver, handle)) {
            claims.push((
                identity,
                Rank { is_only_listing: true, created: other.meta.created, pool: other.meta.name().into() },
            ));
        }
    }

    let listed: Vec<_> = spec.existing.iter().filter_map(|handle| Reference::identify(&spec.driver, handle)).collect();
    let recorded = reader.recorded_balancers(|balancer| {
        let is_own_entry = balancer.spec.is_in(pool.name())
            && spec.existing.iter().any(|handle| is_listed_as(&balancer.spec.origin, handle));
        let is_listed = || Reference::identify_recorded(balancer).is_some_and(|identity| listed.contains(&identity));
        !is_own_entry && ranges_meet(&balancer.spec.rules, &spec.rules) && is_listed()
    });
    for balancer in recorded {
        let owner = balancer.spec.pool_name();
        let created = reader.pools().named("", owner).map_or(Millis::MIN, |owner| owner.meta.created);
        let rank = Rank { is_only_listing: false, created, pool: owner.to_owned() };
        claims.extend(Reference::identify_recorded(&balancer).map(|identity| (identity, rank)));
    }
    // Of two entries with one key, a map keeps the later.
    claims.sort_by(|(_, a), (_, b)| b.cmp(a));
    claims.into_iter().collect()
}
