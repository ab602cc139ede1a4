//! Unpacks Debian packages into the cache, so that nothing is installed on the machine and no service starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::{self, announce, run_aloud};

/// Returns a root folder that holds `packages`, and those of their dependencies that this machine lacks.
pub(super) fn unpack(packages: &[&str]) -> Result<PathBuf> {
    let wanted = packages.join(" ");
    cache::folder(&format!("apt {wanted}"), |root| {
        announce(&format!("Unpacking {wanted} from apt into {}", root.display()));
        download_and_extract(root, packages).with_context(|| format!("cannot get {wanted}, which needs apt"))
    })
}

fn download_and_extract(root: &Path, packages: &[&str]) -> Result<()> {
    let scratch = root.join("apt");
    let (lists, archives) = (scratch.join("lists"), scratch.join("archives"));
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir_all(archives.join("partial"))?;
    let apt_get = |args: &[&str]| {
        let mut command = Command::new("apt-get");
        command.args(["--quiet=2", "--option=Debug::NoLocking=1", "--option=APT::Sandbox::User=root"]);
        command.arg(format!("--option=Dir::State::lists={}", lists.display()));
        command.arg(format!("--option=Dir::Cache={}", scratch.display())).args(args);
        run_aloud(command)
    };
    // One unreachable source fails the update, though the packages may well come from another.
    if let Err(error) = apt_get(&["update"]) {
        announce(&format!("{error:#}. Trying the sources that answered"));
    }
    apt_get(&[&["install", "--download-only", "--reinstall", "--no-install-recommends"], packages].concat())?;

    for entry in fs::read_dir(&archives)? {
        let package = entry?.path();
        if package.extension().is_some_and(|extension| extension == "deb") {
            let mut extract = Command::new("dpkg-deb");
            extract.arg("--extract").arg(package).arg(root);
            run_aloud(extract)?;
        }
    }
    Ok(fs::remove_dir_all(scratch)?)
}
