//! nginx's error log, the only place where it reports a refused configuration.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

const MAX_BYTES: u64 = 8 << 20;

/// Reads what is logged after it was opened.
pub struct ErrorLog {
    reader: BufReader<File>,
    line: Vec<u8>,
    busy: Option<String>,
}

impl ErrorLog {
    pub fn follow(path: &Path) -> Result<Self> {
        let mut file = open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { reader: BufReader::new(file), line: Vec::new(), busy: None })
    }

    /// Why the master gave up on a configuration, if it has.
    pub fn refusal(&mut self, master_pid: i32) -> Option<String> {
        let marker = format!("[emerg] {master_pid}#");
        while self.reader.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned();
            // Only the start of a line counts: further on, it can quote a client's request.
            let entry = line.splitn(3, ' ').nth(2).and_then(|entry| entry.strip_prefix(&marker));
            let Some((_, message)) = entry.and_then(|entry| entry.split_once(": ")) else {
                continue;
            };
            let message = message.trim_end();
            // nginx tries a busy port five times, and then says that it still cannot.
            if message.contains("(98: ") {
                self.busy = Some(message.to_owned());
            } else {
                return Some(self.busy.take().unwrap_or_else(|| message.to_owned()));
            }
        }
        None
    }
}

pub fn open(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Copies a full log aside and empties it in place, since every old worker keeps it open.
pub fn rotate(path: &Path) -> Result<()> {
    let file = open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        let copied = fs::copy(path, path.with_extension("log.1"));
        file.set_len(0)?;
        copied.context("cannot keep the old error log")?;
    }
    Ok(())
}
