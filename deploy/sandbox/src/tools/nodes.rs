//! The programs that only real nodes need.

use std::env::{self, consts};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Tools, cache, conda, debian, nginx_build, stream_module_path};

const FROM_CONDA: [&str; 5] =
    ["kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "runc=1.4.1", "cni-plugins=1.3.0", "coredns=1.8.4"];
/// conda-forge has none of these.
const FROM_DEBIAN: [&str; 6] = ["containerd", "nftables", "iptables", "conntrack", "iproute2", "ethtool"];
const SAMPLE_SOURCE: &str = include_str!("../bin/berth-sample.rs");

#[derive(Clone, Debug)]
pub(crate) struct NodeTools {
    pub common: Tools,
    pub cni_plugins: PathBuf,
    /// The server of the sample pods.
    pub sample: PathBuf,
    /// The whole environment of a machine's programs.
    pub environment: [(&'static str, OsString); 3],
}

impl NodeTools {
    /// Installs what is missing, and blocks meanwhile.
    pub fn find() -> Result<Self> {
        let common = Tools::find()?;
        let conda = conda::install(&FROM_CONDA)?;
        let debian = debian::unpack(&FROM_DEBIAN)?;

        let system = ["usr/sbin", "usr/bin", "sbin", "bin"];
        let mut programs = vec![conda.join("bin"), link_iptables(&debian)?];
        programs.extend(system.map(|folder| debian.join(folder)));
        programs.extend(system.map(|folder| PathBuf::from("/").join(folder)));
        let libraries = ["usr/lib", "lib"].map(|folder| debian.join(format!("{folder}/{}-linux-gnu", consts::ARCH)));
        let environment = [
            ("PATH", env::join_paths(programs)?),
            ("XTABLES_LIBDIR", libraries[0].join("xtables").into()),
            ("LD_LIBRARY_PATH", env::join_paths(libraries)?),
        ];
        Ok(Self { common, cni_plugins: conda.join("lib/cni"), sample: build_sample()?, environment })
    }

    /// One of the programs that a machine has on PATH.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let [(_, path), ..] = &self.environment;
        let mut places = env::split_paths(path).map(|folder| folder.join(name));
        places.find(|place| place.is_file()).with_context(|| format!("the nodes have no {name}"))
    }

    pub fn library_path(&self) -> &OsString {
        let [.., (_, folders)] = &self.environment;
        folders
    }

    /// The program itself. conda-forge's `bin/nginx` is a script that runs it.
    pub fn nginx(&self) -> Result<PathBuf> {
        let found = self.common.path("nginx").canonicalize()?;
        let behind_script = found.ancestors().nth(2).map(|prefix| prefix.join("sbin/nginx"));
        Ok(behind_script.filter(|path| path.is_file()).unwrap_or(found))
    }

    /// nginx's stream module, unless it is built in.
    pub fn nginx_stream_module(&self) -> Result<Option<PathBuf>> {
        let path = stream_module_path(&nginx_build(&self.common.path("nginx"))?);
        Ok(path.is_file().then_some(path))
    }
}

/// Returns a folder with the usual names of iptables' programs, which its package makes only when it is installed.
fn link_iptables(debian: &Path) -> Result<PathBuf> {
    let program = debian.join("usr/sbin/xtables-nft-multi");
    cache::folder(&format!("links to {}", program.display()), |folder| {
        fs::create_dir(folder)?;
        for family in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                symlink(&program, folder.join(format!("{family}{suffix}")))?;
            }
        }
        Ok(())
    })
}

/// Cargo builds no program of a dependency, so a test or a benchmark could not count on finding this one.
fn build_sample() -> Result<PathBuf> {
    let folder = cache::folder(SAMPLE_SOURCE, |folder| {
        fs::create_dir(folder)?;
        let source = folder.join("berth-sample.rs");
        fs::write(&source, SAMPLE_SOURCE)?;
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-O", "-Cstrip=symbols", "--out-dir"]).arg(folder).arg(source);
        cache::run_aloud(rustc).context("cannot build the sample server")
    })?;
    Ok(folder.join("berth-sample"))
}
