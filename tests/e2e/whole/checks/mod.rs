//! One checker a file. Most keep one of the rules in `docs/architecture.md`.

mod at_rest;
mod bad_objects;
mod copies;
mod history;
mod no_moves;
mod no_secrets;
mod one_owner;
mod only_its_own;
mod packets;
mod quiet_restart;
mod users_objects;

use std::collections::BTreeSet;

pub use quiet_restart::check as quiet_restart;

use super::observation::Observation;
use crate::support::pair::Pair;
use crate::support::*;

/// One round, from rest to rest.
pub struct Change<'a> {
    pub before: &'a Observation,
    pub after: &'a Observation,
    /// The claims whose owners gave up their ports, or asked for others.
    pub freed: BTreeSet<String>,
    /// The balancers that were being drained at any time.
    pub drained: BTreeSet<String>,
}

/// What must come about once the faults have ended. It is asked until it holds.
pub fn in_the_end(now: &Observation) -> Result<()> {
    bad_objects::check(now).context("one bad object hurts only itself")?;
    copies::check(now).context("the cluster is the log's backup")?;
    packets::check(now).context("a port leads to its owner")?;
    at_rest::check(now)
}

/// What no waiting can mend.
pub async fn always(change: &Change<'_>, pair: &Pair) -> Result<()> {
    one_owner::check(change).context("one owner per port")?;
    no_moves::check(change).context("a granted port never moves")?;
    only_its_own::check(change.after).context("touch only what Berth made")?;
    users_objects::check(change.after).context("users' objects stay theirs")?;
    no_secrets::check(change.after, pair).await.context("no secret is recorded")?;
    history::check(change.after, &pair.cluster).await.context("the history names each port's owner")
}
