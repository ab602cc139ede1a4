//! Neither a driver nor the cluster hears of a balancer or a grant before it is on the sender's disk.

use std::path::Path;

use super::inputs::Sending;
use crate::support::*;

pub fn check(sending: &Sending) -> Result<()> {
    // A balancer's own id follows from its record, and does not stand in it.
    let listener = sending.creation().filter(|(request, _)| request["lbSpec"]["listenerPort"].is_string());
    let mut ids = Vec::from_iter(listener.map(|(_, id)| id));
    let sent = sending.sent;
    if sent.path.contains("/balancers/") && !sent.body.is_empty() {
        let copy: Value = serde_json::from_slice(sent.body)?;
        let grants = items(&copy["status"]["grants"]).map(|grant| &grant["recordId"]);
        ids.extend(grants.chain([&copy["metadata"]["name"]]).filter_map(Value::as_str).map(str::to_owned));
    }
    if ids.is_empty() {
        return Ok(());
    }
    let on_disk = bytes_in(sending.data_dir)?;
    let on_disk = String::from_utf8_lossy(&on_disk);
    for id in ids {
        ensure!(on_disk.contains(&id), "{id} is not in the log");
    }
    Ok(())
}

/// The bytes of every file in a folder.
pub fn bytes_in(folder: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        bytes.extend(if entry.file_type()?.is_dir() { bytes_in(&entry.path())? } else { std::fs::read(entry.path())? });
    }
    Ok(bytes)
}
