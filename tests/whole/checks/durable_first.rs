//! The cluster hears of no decision before it is on the sender's disk. A driver hears of one later still.

use serde::Deserialize;

use super::inputs::Sending;
use crate::support::*;

#[derive(Deserialize)]
struct Copy {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    sequence: u64,
}

pub fn check(Sending { sent, data_dir, .. }: &Sending) -> Result<()> {
    if !sent.path.contains("/balancers/") || sent.body.is_empty() {
        return Ok(());
    }
    let Some(Status { sequence: shown }) = serde_json::from_slice::<Copy>(sent.body)?.status else { return Ok(()) };
    // The high-water mark starts with the number of the last record on disk.
    let mark = std::fs::read(data_dir.join("head"))?;
    let on_disk = u64::from_be_bytes(*mark.first_chunk().context("the mark is empty")?);
    ensure!(shown <= on_disk, "the copy shows record {shown}, and the disk has {on_disk}");
    Ok(())
}
