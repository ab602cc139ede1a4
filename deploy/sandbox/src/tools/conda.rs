//! Installs conda-forge packages into a cache that parallel processes share.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{micromamba, on_path};
use crate::Process;

/// Conda prefixes cannot be renamed into place, so this file, written last, tells a whole one from an interrupted one.
const COMPLETE: &str = ".complete";

/// Returns a prefix that holds `packages`, installing them unless an earlier call has.
pub(super) fn install(packages: &[&str]) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let wanted = packages.join(" ");
    let prefix = cache.join(hex::encode(&Sha256::digest(&wanted)[..6]));
    if prefix.join(COMPLETE).exists() {
        return Ok(prefix);
    }
    let _lock = lock(&cache)
        .with_context(|| format!("cannot use {}; set BERTH_TOOLS_DIR to a writable directory", cache.display()))?;
    if !prefix.join(COMPLETE).exists() {
        announce(&format!("Installing {wanted} from conda-forge into {}", prefix.display()));
        create(&cache, &prefix, packages).with_context(|| {
            format!("cannot install {wanted}. Install these from conda-forge or elsewhere, and put them on PATH")
        })?;
        fs::write(prefix.join(COMPLETE), wanted)?;
    }
    Ok(prefix)
}

fn create(cache: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("cannot remove the unfinished {}", prefix.display()))?;
    }
    let mut command = installer(cache)?;
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(packages).stdout(io::stderr());
    let name = command.get_program().display().to_string();
    let status = Process::spawn_unlogged(&name, command)?.wait_blocking()?;
    ensure!(status.success(), "{name} failed ({status}); its output is above");
    Ok(())
}

fn installer(cache: &Path) -> Result<Command> {
    if let Some(path) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) {
        return Ok(Command::new(path));
    }
    let fetched = micromamba::fetch(cache).context("cannot fetch micromamba; put it, mamba or conda on PATH")?;
    let mut command = Command::new(fetched);
    command.env("MAMBA_ROOT_PREFIX", cache.join("mamba"));
    Ok(command)
}

fn cache_dir() -> Result<PathBuf> {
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
