//! The socket in the data folder, through which commands reach the controller that has locked it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::net::UnixListener;

use crate::support::host;

const NAME: &str = "history.sock";

/// A path to the socket that is short enough to bind or dial, for as long as this lives.
pub struct Address {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(NAME);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _folder: None });
        }
        // A socket's path is limited to about 100 bytes, but an open folder has a short second name.
        let folder = File::open(data_dir)?;
        Ok(Self { path: format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into(), _folder: Some(folder) })
    }
}

/// Removes the socket when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The caller holds the folder's lock, so a socket that is already there is a dead one.
pub fn bind(data_dir: &Path) -> Result<(UnixListener, SocketFile)> {
    let file = SocketFile(data_dir.join(NAME));
    let _ = fs::remove_file(&file.0);
    let listener = Address::new(data_dir)
        .and_then(|address| host().listen_in_file(&address.path))
        .and_then(|listener| fs::set_permissions(&file.0, Permissions::from_mode(0o600)).map(|()| listener))
        .with_context(|| format!("cannot listen on {}", file.0.display()))?;
    Ok((listener, file))
}
