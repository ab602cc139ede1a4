//! The programs that a sandbox runs: from PATH where they are there, otherwise pinned builds from conda-forge.

mod cache;
mod conda;
mod debian;
mod go;
mod micromamba;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::go::GoModule;
pub(crate) use self::nodes::NodeTools;

/// Each program, and the conda-forge package that has it.
const PINNED: [(&str, &str); 6] = [
    ("etcd", "etcd=3.4.16"),
    ("helm", "kubernetes-helm=4.2.0"),
    ("kube-apiserver", "kubernetes-server=1.34.3"),
    ("kube-controller-manager", "kubernetes-server=1.34.3"),
    ("kubectl", "kubernetes-client=1.34.3"),
    ("nginx", "nginx=1.31.1"),
];

/// Where etcd, helm, kube-apiserver, kube-controller-manager, kubectl and nginx are.
#[derive(Clone, Debug)]
pub struct Tools {
    paths: BTreeMap<&'static str, PathBuf>,
}

/// A browser and its WebDriver server.
#[derive(Clone, Debug)]
pub enum Browser {
    Chromium { browser: PathBuf, driver: PathBuf },
    Firefox { browser: PathBuf, driver: PathBuf },
}

impl Browser {
    /// Finds Chromium on PATH. conda-forge has none, so the fallback is to install Firefox.
    pub fn find() -> Result<Self> {
        let chromium = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path);
        if let Some((browser, driver)) = chromium.zip(on_path("chromedriver")) {
            return Ok(Self::Chromium { browser, driver });
        }
        // The package leaves these libraries to the system, and a server has none of them.
        let prefix = conda::install(&["firefox=157.0", "geckodriver=0.37.1", "gtk3", "alsa-lib", "nss"])
            .context("no browser: put chromium and chromedriver on PATH (Debian: chromium and chromium-driver)")?;
        Ok(Self::Firefox { browser: prefix.join("bin/FirefoxApp/firefox"), driver: prefix.join("bin/geckodriver") })
    }
}

impl Tools {
    /// Finds the programs on PATH, and installs the rest into `BERTH_TOOLS_DIR` or the user's cache directory.
    /// Blocks while it, or another process, installs.
    pub fn find() -> Result<Self> {
        let mut tools = Self { paths: BTreeMap::new() };
        let mut missing = Vec::new();
        for (program, package) in PINNED {
            match on_path(program).filter(|path| program != "nginx" || has_stream_module(path)) {
                Some(path) => drop(tools.paths.insert(program, path)),
                None => missing.push((program, package)),
            }
        }
        tools.install(&missing)?;
        Ok(tools)
    }

    /// [`find`](Self::find), with the control plane and kubectl of one Kubernetes release, such as `1.21.2`.
    pub fn kubernetes(version: &str) -> Result<Self> {
        let is_version = version.split('.').all(|number| number.parse::<u16>().is_ok());
        ensure!(is_version, "{version:?} is not a Kubernetes version such as 1.21.2");
        let server = format!("kubernetes-server={version}");
        let client = format!("kubernetes-client={version}");
        let mut tools = Self::find()?;
        tools.install(&[("kube-apiserver", &server), ("kube-controller-manager", &server), ("kubectl", &client)])?;
        Ok(tools)
    }

    /// Installs one more program, from a conda-forge package such as `coredns=1.8.4`, and returns where it is.
    pub fn extra(program: &str, package: &str) -> Result<PathBuf> {
        Ok(conda::install(&[package])?.join("bin").join(program))
    }

    /// The root of a folder with these packages of Debian's, which only one test needs. It blocks.
    pub fn from_debian(packages: &[&str]) -> Result<PathBuf> {
        debian::unpack(packages)
    }

    /// Where `program` is. Any other name comes back as it is, for PATH to resolve.
    pub fn path(&self, program: &str) -> PathBuf {
        self.paths.get(program).cloned().unwrap_or_else(|| program.into())
    }

    fn install(&mut self, programs: &[(&'static str, &str)]) -> Result<()> {
        if programs.is_empty() {
            return Ok(());
        }
        let packages: BTreeSet<_> = programs.iter().map(|&(_, package)| package).collect();
        let prefix = conda::install(&Vec::from_iter(packages))?;
        for &(program, _) in programs {
            let path = prefix.join("bin").join(program);
            ensure!(is_executable(&path), "{program} is missing from {}; delete that directory", prefix.display());
            self.paths.insert(program, path);
        }
        Ok(())
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| is_executable(path));
    std::path::absolute(found?).ok()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// What `nginx -V` says of its build.
fn nginx_build(nginx: &Path) -> Result<String> {
    let output = Command::new(nginx).arg("-V").output().with_context(|| format!("cannot run {}", nginx.display()))?;
    Ok(String::from_utf8_lossy(&output.stderr).into_owned())
}

fn has_stream_module(nginx: &Path) -> bool {
    nginx_build(nginx).is_ok_and(|description| build_has_stream_module(&description))
}

/// Distributions package a dynamic module apart from nginx, so having been built is not enough.
fn build_has_stream_module(description: &str) -> bool {
    let has = |flag| description.split_whitespace().any(|word| word == flag);
    has("--with-stream") || has("--with-stream=dynamic") && stream_module_path(description).is_file()
}

fn stream_module_path(description: &str) -> PathBuf {
    let value = |flag| description.split_whitespace().find_map(|word| word.strip_prefix(flag));
    let prefix = Path::new(value("--prefix=").unwrap_or("/usr/local/nginx"));
    prefix.join(value("--modules-path=").unwrap_or("modules")).join("ngx_stream_module.so")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nginx_needs_its_stream_module_built_in_or_installed() {
        assert!(build_has_stream_module("configure arguments: --with-stream --with-threads"));
        assert!(!build_has_stream_module("configure arguments: --with-stream_ssl_module"));

        let dir = tempfile::tempdir().unwrap();
        let dynamic = format!("--with-stream=dynamic --modules-path={}", dir.path().display());
        assert!(!build_has_stream_module(&dynamic));
        std::fs::write(dir.path().join("ngx_stream_module.so"), "").unwrap();
        assert!(build_has_stream_module(&dynamic));
    }
}
