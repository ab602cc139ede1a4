//! The folder of installed programs, which parallel processes share.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::Process;

/// Conda prefixes cannot be renamed into place, so this file, written last, tells a whole one from an interrupted one.
const COMPLETE: &str = ".complete";

/// Returns the folder for `key`. Unless an earlier call has, `create` makes it first.
pub(super) fn folder(key: &str, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = root()?;
    let folder = cache.join(hex::encode(&Sha256::digest(key)[..6]));
    if folder.join(COMPLETE).exists() {
        return Ok(folder);
    }
    let _lock = lock(&cache)
        .with_context(|| format!("cannot use {}; set BERTH_TOOLS_DIR to a writable directory", cache.display()))?;
    if !folder.join(COMPLETE).exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("cannot remove the unfinished {}", folder.display()))?;
        }
        create(&folder)?;
        fs::write(folder.join(COMPLETE), key)?;
    }
    Ok(folder)
}

/// Runs an installer to its end, with its output on stderr.
pub(super) fn run_aloud(mut command: Command) -> Result<()> {
    command.stdout(io::stderr());
    let name = command.get_program().display().to_string();
    let status = Process::spawn_unlogged(&name, command)?.wait_blocking()?;
    ensure!(status.success(), "{name} failed ({status}); its output is above");
    Ok(())
}

pub(super) fn root() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let dir = variable("BERTH_TOOLS_DIR").or_else(|| Some(user_cache()?.join("berth/tools")));
    Ok(std::path::absolute(dir.context("there is no home directory to install programs in; set BERTH_TOOLS_DIR")?)?)
}

fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("lock"))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            announce(&format!("Waiting for another installation into {}", cache.display()));
            file.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    Ok(file)
}

/// Unlike `eprintln!`, this is not captured in tests, where a silent first run would look like a hang.
pub(super) fn announce(progress: &str) {
    let _ = writeln!(io::stderr(), "{progress}");
}
