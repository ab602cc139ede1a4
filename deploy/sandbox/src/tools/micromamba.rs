//! Fetches micromamba from its own releases, for a machine that has no conda tool.

use std::env::{self, consts};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};

use super::cache::announce;

const RELEASES: &str = "https://github.com/mamba-org/micromamba-releases/releases/download";
const VERSION: &str = "2.9.0-0";
const STALL_LIMIT: Duration = Duration::from_secs(30);
const SIZE_LIMIT: usize = 100 << 20;

/// Returns the pinned micromamba in `cache`, downloading it once. `BERTH_MICROMAMBA_URL` names another place to
/// get the same file from; the checksum stays.
pub(super) fn fetch(cache: &Path) -> Result<PathBuf> {
    let (platform, sha256) = match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => ("linux-64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"),
        ("linux", "aarch64") => ("linux-aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"),
        (os, arch) => bail!("no build is pinned for {os} on {arch}"),
    };
    let path = cache.join(format!("micromamba-{VERSION}/micromamba"));
    if !path.exists() {
        let url = env::var("BERTH_MICROMAMBA_URL");
        let url = url.unwrap_or_else(|_| format!("{RELEASES}/{VERSION}/micromamba-{platform}"));
        announce(&format!("Fetching {url}"));
        save_program(&url, sha256, &path)?;
    }
    Ok(path)
}

fn save_program(url: &str, sha256: &str, path: &Path) -> Result<()> {
    // The caller may be inside a runtime, whose thread cannot run a second one.
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(download(url));
    let bytes = std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| anyhow!("the download panicked"))??;
    let found = hex::encode(Sha256::digest(&bytes));
    ensure!(found == sha256, "{url} has the SHA-256 {found}, not the pinned {sha256}");

    fs::create_dir_all(path.parent().context("the program needs a directory")?)?;
    let unfinished = path.with_extension("part");
    fs::write(&unfinished, bytes)?;
    fs::set_permissions(&unfinished, Permissions::from_mode(0o755))?;
    Ok(fs::rename(unfinished, path)?)
}

async fn download(url: &str) -> Result<Vec<u8>> {
    let client = reqwest::Client::builder().connect_timeout(STALL_LIMIT).read_timeout(STALL_LIMIT).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= SIZE_LIMIT, "{url} is far too large to be micromamba");
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::tools::is_executable;

    fn serve_once(body: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/micromamba", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        });
        url
    }

    #[test]
    fn only_a_download_with_the_pinned_checksum_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("micromamba");
        let sha256 = hex::encode(Sha256::digest("genuine"));

        let error = save_program(&serve_once("altered"), &sha256, &path).unwrap_err();
        assert!(error.to_string().contains("not the pinned"), "{error}");
        assert!(!path.exists());

        save_program(&serve_once("genuine"), &sha256, &path).unwrap();
        assert!(is_executable(&path));
    }
}
