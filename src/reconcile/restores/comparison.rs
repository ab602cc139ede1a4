//! The one comparison of the log with the cluster's copies. A Berth that finds them apart starts again, to get here.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use berth_actors::model::balancer::BalancerCopy;
use berth_actors::model::{Name, World, tag};
use berth_store::{Archive, Query};
use serde_json::Value;

use super::backup::copy_in;
use super::origin::Origin;
use crate::api::{BalancerStatus, lenient};
use crate::cluster::watch::Watch;
use crate::cluster::{BALANCERS, Custom, Kube, Meta, Object, POOLS, Resource};
use crate::support::blocking;

/// What each `Balancer` object says.
pub type Copies = BTreeMap<Name, BalancerCopy>;

#[derive(Default)]
pub struct Comparison {
    /// Without those of balancers that the log has seen go.
    pub copies: Copies,
    /// One of those, which shows that the cluster went back.
    pub revived: Option<Name>,
    /// Whether a copy that the log lacks has come from a backup.
    pub has_restored: bool,
    /// Whether a copy that the log lacks says nothing of its origin, as those of 0.1.0 do.
    pub has_nameless: bool,
    /// The mark that the balancers have at their drivers, if an object says.
    pub mark: Option<String>,
}

async fn list(kube: &Kube, resource: &'static Resource) -> Result<Vec<Object<Custom<Value, Value>>>> {
    let listed = Watch::new(kube, resource).list().await;
    Ok(listed.with_context(|| format!("cannot list the {} objects", resource.kind))?.0)
}

/// Whether a pool or a balancer was kept by this log. The cluster is then the log's own, whatever its id is now.
pub async fn names_log(kube: &Kube, id: &str) -> Result<bool> {
    let (pools, balancers) = (list(kube, &POOLS).await?, list(kube, &BALANCERS).await?);
    Ok(pools.iter().chain(&balancers).filter_map(|it| Origin::of(&it.meta)).any(|origin| origin.provenance.log == id))
}

pub async fn compare(kube: &Kube, world: &World, archive: Archive) -> Result<Comparison> {
    let mut comparison = Comparison::default();
    let mut origins = Vec::new();
    for object in list(kube, &BALANCERS).await? {
        let name = Name::from(object.meta.name());
        let meta = object.meta.clone();
        let Some(copy) = copy_of(object, world)? else { continue };
        if !world.balancers.contains_key(&name) {
            if was_closed_in(&archive, &meta, &copy).await {
                comparison.revived = Some(name);
                continue;
            }
            comparison.has_restored |= Origin::of_restored(&meta).is_some();
            comparison.has_nameless |= Origin::of(&meta).is_none();
        }
        origins.extend(Origin::of(&meta));
        comparison.copies.insert(name, copy);
    }

    // A pool's manifest may have been copied from a cluster that still runs, so only this log's word counts there.
    let is_own = |origin: &Origin| origin.provenance.log == archive.identity().id;
    if origins.is_empty() && !world.balancers.is_empty() {
        origins.extend(list(kube, &POOLS).await?.iter().filter_map(|pool| Origin::of(&pool.meta)).filter(is_own));
    }
    let origin = origins.iter().find(|it| is_own(it)).or(origins.first());
    comparison.mark = origin.map(|origin| origin.provenance.mark.clone());
    Ok(comparison)
}

fn copy_of(object: Object<Custom<Value, Value>>, world: &World) -> Result<Option<BalancerCopy>> {
    let name = object.meta.name();
    // Read apart from the object, since a status that cannot be read must not pass for none.
    let status = object.body.ok().and_then(|balancer| balancer.status);
    let stored = status.map(|status| lenient::<BalancerStatus>(status)?.copy()).or_else(|| copy_in(&object.meta));
    match (stored.transpose(), world.balancers.get(name)) {
        (Ok(copy), _) => Ok(copy),
        (Err(_), Some(known)) => Ok(Some(known.copy())),
        (Err(cause), None) => {
            bail!(
                "the log does not know the Balancer {name}, and its status cannot be read: {cause}; mend or delete it"
            )
        }
    }
}

/// For the copy of a balancer that the log's state lacks: whether this very log wrote it, and so has seen it go since.
pub async fn was_closed_in(archive: &Archive, meta: &Meta, copy: &BalancerCopy) -> bool {
    let stamp = copy.stamp;
    let is_own = Origin::of(meta).is_some_and(|origin| origin.provenance.log == archive.identity().id);
    let query = Query { range: stamp.seq..=stamp.seq, tags: vec![tag::balancer(meta.name())] };
    let archive = archive.clone();
    let look = move || {
        let is_pruned = archive.complete_from().is_ok_and(|cut| cut.is_some_and(|(first, _)| stamp.seq <= first));
        let epoch = archive.scan(&query, |record| ControlFlow::Break(record.epoch));
        is_own && is_pruned || epoch.is_ok_and(|epoch| epoch == Some(stamp.epoch))
    };
    blocking(look).await.unwrap_or(false)
}
