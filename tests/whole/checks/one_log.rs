//! The log verifies, its decisions come out the same again, and the standby has exactly the same records.

use crate::support::*;

/// Takes the answer of `replay --verify`. Pruning may have left no record after the last snapshot.
pub fn check_replay(replayed: &Value, is_pruned: bool) -> Result<()> {
    ensure!(replayed["difference"].is_null(), "a replay decides otherwise: {}", replayed["difference"]);
    ensure!(is_pruned || replayed["records"].as_u64() > Some(0), "nothing was replayed: {replayed}");
    Ok(())
}

/// Takes the answers of `log verify`.
pub fn check_heads(leaders: &Value, standbys: &Value) -> Result<()> {
    ensure!(leaders["head"] == standbys["head"], "the logs end at {} and {}", leaders["head"], standbys["head"]);
    Ok(())
}
