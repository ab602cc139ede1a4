//! The log verifies, its decisions come out the same again, and the standby has exactly the same records.

use crate::support::*;

/// Takes the answers of `replay --verify`, and of `log verify` on the leader and the standby.
pub fn check(replayed: &Value, [leaders, standbys]: &[Value; 2]) -> Result<()> {
    ensure!(replayed["difference"].is_null(), "a replay decides otherwise: {}", replayed["difference"]);
    ensure!(replayed["records"].as_u64() > Some(0), "nothing was replayed: {replayed}");
    ensure!(leaders["head"] == standbys["head"], "the logs end at {} and {}", leaders["head"], standbys["head"]);
    Ok(())
}
