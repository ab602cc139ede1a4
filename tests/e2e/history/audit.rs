use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use berth::history::ServerArgs;
use berth_sandbox::wait_for;
use serde_json::Value;

use super::rig::{Rig, defaults};

fn auditing(file: &Path) -> ServerArgs {
    ServerArgs { audit_log: Some(file.into()), ..defaults() }
}

/// Waits until the files together hold every record once, in order.
async fn has_all(rig: &Rig, files: &[&Path]) -> Result<()> {
    wait_for("the audit log", async || {
        let text = files.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let numbers: Vec<_> = lines.filter_map(|line| line["seq"].as_u64()).collect();
        ensure!(numbers.iter().copied().eq(1..=rig.journal.world().seq), "it holds {numbers:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_gaps_or_repeats_across_rotation_restarts_and_crashes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [data, file, first, second] = ["data", "audit", "audit.1", "audit.2"].map(|name| dir.path().join(name));
    let rig = Rig::start(&data, auditing(&file)).await?;
    has_all(&rig, &[&file]).await?;
    fs::rename(&file, &first)?;
    rig.serve("a/lobby", 80, 1).await?;
    has_all(&rig, &[&first, &file]).await?;
    rig.stop().await?;

    // As after a crash: the cursor is behind the file, which ends in half a line.
    fs::write(data.join("audit.cursor"), "1")?;
    fs::write(&file, fs::read_to_string(&file)? + "{\"seq\":")?;
    let rig = Rig::resume(&data, auditing(&file)).await?;
    has_all(&rig, &[&first, &file]).await?;
    rig.stop().await?;

    fs::rename(&file, &second)?;
    let rig = Rig::resume(&data, auditing(&file)).await?;
    has_all(&rig, &[&first, &second, &file]).await?;
    rig.stop().await
}

#[tokio::test]
async fn a_broken_or_blocked_sink_stalls_nothing() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [data, logs, moved, pipe] = ["data", "logs", "moved", "pipe"].map(|name| dir.path().join(name));
    fs::create_dir(&logs)?;
    let rig = Rig::start(&data, auditing(&logs.join("audit"))).await?;
    fs::rename(&logs, &moved)?;
    rig.serve("a/lobby", 80, 1).await?;
    fs::create_dir(&logs)?;
    rig.serve("a/arena", 80, 2).await?;
    has_all(&rig, &[&moved.join("audit"), &logs.join("audit")]).await?;
    rig.stop().await?;

    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU)?;
    let rig = Rig::start(&data, auditing(&pipe)).await?;
    rig.serve("a/chat", 22, 3).await?;
    rig.stop().await
}
