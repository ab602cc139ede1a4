//! One checker a file. Most keep one of the rules in `docs/architecture.md`.

mod at_rest;
mod bad_objects;
mod copies;
mod copy_first;
mod durable_first;
mod history;
mod inputs;
mod lbcf;
mod never_exposed;
mod newest_wins;
mod no_early_word;
mod no_gaps;
mod no_moves;
mod no_secrets;
mod one_log;
mod one_owner;
mod only_its_own;
mod packets;
mod past;
mod quiet_restart;
mod refusals_show;
mod users_objects;
mod who_may_connect;

pub use inputs::{Change, Evidence, Sending};
pub use newest_wins::check as newest_wins;
pub use one_log::{check_heads as one_log, check_replay as replay};
pub use past::{Answers, Moment, check as past, check_problems as problems};
pub use quiet_restart::check as quiet_restart;
pub use refusals_show::{Waiter, check_ended as refusal_has_ended, check_shown as refusal_shows, is_served};

use crate::outside::Observation;
use crate::support::*;

/// What must hold at the moment when a request leaves.
pub fn on_sending(sending: &Sending) -> Result<()> {
    durable_first::check(sending).context("durable first")?;
    no_early_word::check(sending).context("nothing says that a port works before it does")?;
    copy_first::check(sending).context("the cluster has a copy before the driver hears of it")
}

/// What must come about once the faults have ended. It is asked until it holds.
pub fn in_the_end(now: &Observation) -> Result<()> {
    bad_objects::check(now).context("one bad object hurts only itself")?;
    copies::check(now).context("the cluster is the log's backup")?;
    who_may_connect::check(now).context("a port admits nobody whom its owner or its pool excludes")?;
    packets::check(now).context("a port leads to its owner")?;
    lbcf::check(now).context("LBCF's objects have their balancers and backends")?;
    at_rest::check(now).context("everything comes to rest")
}

/// What no waiting can mend.
pub fn always(change: &Change) -> Result<()> {
    one_owner::check(change).context("one owner per port")?;
    never_exposed::check(change).context("a port never admits whom its owner or its pool excludes")?;
    no_moves::check(change).context("a granted port never moves")?;
    no_gaps::check(change).context("no decision from a partial view")?;
    only_its_own::check(change.after).context("touch only what Berth made")?;
    users_objects::check(change.after).context("users' objects stay theirs")
}

pub fn on_evidence(now: &Observation, evidence: &Evidence) -> Result<()> {
    no_secrets::check(now, evidence).context("no secret is recorded")?;
    history::check(now, evidence).context("the history names each port's owner")
}
