//! Finds out how to run the nginx at hand.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::process::Command;
use tracing::warn;

use super::account::Account;

const STREAM_MODULE: &str = "ngx_stream_module.so";

pub struct Installation {
    pub program: PathBuf,
    /// Absent when the module is built in.
    pub stream_module: Option<String>,
    pub worker_account: Option<Account>,
    pub max_files: u64,
    /// The built-in modules that each create a temporary directory at start.
    pub temp_path_modules: Vec<&'static str>,
    /// Whether it has `resolve`, `pass` and `keepalive_min_timeout`, without which ports disturb each other.
    pub is_recent: bool,
}

impl Installation {
    /// Also raises this process's limit on open files, which nginx inherits.
    pub async fn inspect(program: &Path) -> Result<Self> {
        // nginx runs in another directory, and a bare name is looked up on PATH.
        let is_bare = program.components().count() == 1;
        let program = if is_bare { program.to_owned() } else { std::path::absolute(program)? };
        let name = program.display();
        let output = Command::new(&program).arg("-V").output().await;
        let output = output.with_context(|| format!("cannot run {name}; see --nginx"))?;
        let build = String::from_utf8_lossy(&output.stderr);
        let version = version(&build).with_context(|| format!("{name} -V names no version"))?;
        ensure!(version >= vec![1, 21, 4], "{name} is older than nginx 1.21.4");
        let is_recent = version >= vec![1, 27, 4];
        if !is_recent {
            warn!(
                "{name} is older than nginx 1.27.4: each change of backends reloads it, and HTTP ports have no limit"
            );
        }

        let (_, max_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, max_files, max_files)?;
        Ok(Self {
            stream_module: stream_module(&build)?,
            worker_account: Account::instead_of_root()?,
            max_files,
            temp_path_modules: ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
                .into_iter()
                .filter(|module| !build.contains(&format!("--without-http_{module}_module")))
                .collect(),
            is_recent,
            program,
        })
    }
}

fn version(build: &str) -> Option<Vec<u32>> {
    let (_, version) = build.split_once("nginx version: ")?.1.split_once('/')?;
    version.split_whitespace().next()?.split('.').map(|part| part.parse().ok()).collect()
}

fn stream_module(build: &str) -> Result<Option<String>> {
    if build.split_whitespace().any(|word| word == "--with-stream") {
        return Ok(None);
    }
    let option = |name| build.split_whitespace().find_map(|word| word.strip_prefix(name));
    let path = Path::new(option("--prefix=").unwrap_or("/usr/local/nginx"))
        .join(option("--modules-path=").unwrap_or("modules"))
        .join(STREAM_MODULE);
    ensure!(
        path.is_file(),
        "nginx lacks its stream module, {} (on Debian, install libnginx-mod-stream)",
        path.display()
    );
    Ok(Some(path.display().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_stream_module_of_each_kind_of_build() {
        let root = tempfile::tempdir().unwrap();
        let module = root.path().join("lib").join(STREAM_MODULE);
        std::fs::create_dir(root.path().join("lib")).unwrap();
        std::fs::write(&module, "").unwrap();
        let root = root.path().display();
        let module = Some(module.display().to_string());

        let conda = format!("--modules-path=lib --with-stream=dynamic --prefix={root}");
        let debian = format!("--prefix=/usr/share/nginx --modules-path={root}/lib");
        assert_eq!(stream_module(&conda).unwrap(), module);
        assert_eq!(stream_module(&debian).unwrap(), module);
        assert_eq!(stream_module("--with-stream --with-stream_ssl_module").unwrap(), None);
        assert!(stream_module(&format!("--prefix={root} --with-stream=dynamic")).is_err());
        assert_eq!(version("nginx version: nginx/1.24.0 (Ubuntu)\n"), Some(vec![1, 24, 0]));
    }
}
