//! The driver's directory: its lock, its saved state, and the files that nginx reads.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};

use super::state::State;
use super::tls::Pem;
use crate::hooks::server::decode_secret;

pub const CONFIG_FILE: &str = "nginx.conf";
pub const ERROR_LOG: &str = "error.log";
pub const PROBE_SOCKET: &str = "probe.sock";
pub const REFUSAL_LOG: &str = "refusals.log";
pub const RELAY_SOCKET: &str = "udp.sock";
pub const RESOLVERS_DIR: &str = "resolvers";
pub const TLS_DIR: &str = "tls";
const STATE_FILE: &str = "state.json";
const STATE_VERSION: u32 = 1;
/// A driver that was just killed can hold the lock a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A directory that this process alone uses.
pub struct DataDir {
    path: PathBuf,
    locked: File,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    sha256: String,
    state: Box<RawValue>,
}

impl DataDir {
    pub async fn lock(path: &Path) -> Result<Self> {
        let open = || {
            for folder in [RESOLVERS_DIR, TLS_DIR] {
                DirBuilder::new().recursive(true).mode(0o700).create(path.join(folder))?;
            }
            io::Result::Ok(Self { path: path.canonicalize()?, locked: File::open(path)? })
        };
        let dir = open().with_context(|| format!("cannot open {}", path.display()))?;
        let started = Instant::now();
        loop {
            match dir.locked.try_lock() {
                Ok(()) => return Ok(dir),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Err(TryLockError::WouldBlock) => bail!("another driver uses {}", path.display()),
                Err(error) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn probe_socket(&self) -> PathBuf {
        self.short_path().join(PROBE_SOCKET)
    }

    pub fn relay_socket(&self) -> PathBuf {
        self.short_path().join(RELAY_SOCKET)
    }

    /// A socket's path may have 107 bytes, so this one goes through the open directory.
    fn short_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.locked.as_raw_fd()).into()
    }

    /// The relay leaves its socket behind, and so does an nginx that is killed or gives up a reload.
    /// Neither could bind it again.
    pub fn remove_dead_sockets(&self) -> Result<()> {
        for file in fs::read_dir(self.short_path())? {
            let path = file?.path();
            let is_socket = path.extension().is_some_and(|extension| extension == "sock");
            if is_socket && UnixStream::connect(&path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn load(&self) -> Result<State> {
        let path = self.path.join(STATE_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::default()),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; restore it, or move it away", path.display());
        let Envelope { version, sha256, state } = decode_secret(&bytes).with_context(damaged)?;
        ensure!(version == STATE_VERSION, "{} has the unknown version {version}", path.display());
        ensure!(sha256 == checksum(&state), "{}: wrong checksum", damaged());
        // 0.1.0 took a token file's byte order mark for a part of its first caller's name.
        let state = state.get().replace("\"caller\":\"name:\u{feff}", "\"caller\":\"name:");
        decode_secret(state.as_bytes()).with_context(damaged)
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        let state = to_raw_value(state)?;
        let envelope = Envelope { version: STATE_VERSION, sha256: checksum(&state), state };
        replace(self.path.join(STATE_FILE), serde_json::to_vec(&envelope)?).await
    }

    /// Writes a configuration and its certificates, and deletes all others. A running nginx has read them.
    pub async fn install(&self, text: String, certificates: &BTreeMap<String, Pem>) -> Result<()> {
        let tls = self.path.join(TLS_DIR);
        for (name, pem) in certificates {
            if !tls.join(name).exists() {
                replace(tls.join(name), pem.as_bytes().to_vec()).await?;
            }
        }
        replace(self.path.join(CONFIG_FILE), text.into_bytes()).await?;
        for file in fs::read_dir(&tls)? {
            let file = file?;
            if !certificates.contains_key(&*file.file_name().to_string_lossy()) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}

fn checksum(state: &RawValue) -> String {
    hex::encode(Sha256::digest(state.get()))
}

/// Replaces a file atomically and durably, readable by its owner alone.
async fn replace(path: PathBuf, contents: Vec<u8>) -> Result<()> {
    let failure = format!("cannot write {}", path.display());
    let write = move || {
        let draft = path.with_extension("new");
        let mut options = File::options();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&contents)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    };
    tokio::task::spawn_blocking(write).await?.context(failure)
}
