//! A temporary directory that never outlives its owner.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// It tries again, since a process that is being killed may still write there.
const REMOVE_AT_END_OF_INPUT: &str =
    r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done"#;

/// Is removed on drop, and also if the owner is killed, or exits with this value in a `static`.
#[derive(Debug)]
pub struct ScratchDir {
    dir: TempDir,
    watchdog: Child,
}

impl ScratchDir {
    /// Makes an empty one.
    pub fn create() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", REMOVE_AT_END_OF_INPUT, "sh"]).arg(dir.path()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { dir, watchdog: command.spawn().context("cannot start /bin/sh")? })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.watchdog.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_when_its_owner_vanishes() {
        let mut scratch = ScratchDir::create().unwrap();
        std::fs::write(scratch.path().join("file"), "").unwrap();
        scratch.watchdog.stdin = None;
        scratch.watchdog.wait().unwrap();
        assert!(!scratch.path().exists());
    }
}
