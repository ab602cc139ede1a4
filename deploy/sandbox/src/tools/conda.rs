//! Installs conda-forge packages into the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::{self, announce, run_aloud};
use super::{micromamba, on_path};

/// Returns a prefix that holds `packages`, installing them unless an earlier call has.
pub(super) fn install(packages: &[&str]) -> Result<PathBuf> {
    let wanted = packages.join(" ");
    cache::folder(&wanted, |prefix| {
        announce(&format!("Installing {wanted} from conda-forge into {}", prefix.display()));
        create(&cache::root()?, prefix, packages).with_context(|| {
            format!("cannot install {wanted}. Install these from conda-forge or elsewhere, and put them on PATH")
        })
    })
}

fn create(cache: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    let mut command = installer(cache)?;
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(packages);
    run_aloud(command)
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
