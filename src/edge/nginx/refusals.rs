//! Counts the connections that nginx refused because a limit was reached.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::metrics::{Metrics, PortLabels};

const MAX_BYTES: u64 = 4 << 20;

/// Empties nginx's log of refusals. Lines that nginx adds meanwhile go uncounted.
pub fn count(path: &Path, metrics: &Metrics) -> io::Result<()> {
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut log = Vec::new();
    if (&file).take(MAX_BYTES).read_to_end(&mut log)? == 0 {
        return Ok(());
    }
    file.set_len(0)?;
    let log = String::from_utf8_lossy(&log);
    let mut counts = BTreeMap::<&str, u64>::new();
    for whole_line in log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        *counts.entry(whole_line).or_default() += 1;
    }
    for (line, count) in counts {
        if let [protocol, address, port] = line.split(' ').collect::<Vec<_>>()[..] {
            let labels = PortLabels { protocol: protocol.into(), address: address.into(), port: port.into() };
            metrics.refused.get_or_create(&labels).inc_by(count);
        }
    }
    Ok(())
}
