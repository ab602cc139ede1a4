//! What a process has used: CPU time, memory, and room in the log.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Controller, wait_within};

use crate::rig::{DEADLINE, local_client};
use crate::table::Samples;

pub fn peak_megabytes(pid: u32) -> Result<Samples> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
    Ok(Samples(vec![kilobytes.context("no peak memory")? / 1000.0]))
}

pub fn cpu_milliseconds(pid: u32) -> Result<f64> {
    let nanoseconds = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    Ok(fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(nanoseconds).sum::<f64>() / 1e6)
}

/// Berth's CPU time, once it has stopped working. Unlike a scrape, this wait costs it none.
pub async fn cpu_at_rest(berth: &Controller) -> Result<f64> {
    wait_within(DEADLINE, "Berth to rest", async || {
        let before = cpu_milliseconds(berth.process().pid())?;
        tokio::time::sleep(Duration::from_millis(600)).await;
        let after = cpu_milliseconds(berth.process().pid())?;
        ensure!(after - before < 3.0, "it is still working");
        Ok(after)
    })
    .await
}

/// Of all records with their indexes, as a backup has them. Snapshots do not count.
pub async fn log_bytes(berth: &Controller) -> Result<f64> {
    let backup = local_client()?.get(format!("{}/api/v1/log/backup", berth.history_url())).send().await?;
    let backup = backup.error_for_status()?.bytes().await?;
    let mut bytes = 0;
    for file in tar::Archive::new(&backup[..]).entries()? {
        let file = file?;
        bytes += if file.path_bytes().ends_with(b".log") { file.size() } else { 0 };
    }
    Ok(bytes as f64)
}
