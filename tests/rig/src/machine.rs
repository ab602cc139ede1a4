//! A simulated machine: an address, a volume, and what is wrong with them.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use berth::Stream;
use berth_store::Archive;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api_server::{Account, ApiServer};
use crate::disk::SimulatedDisk;
use crate::executor;
use crate::faults::{Faults, SharedFaults};
use crate::host::{Links, Sent, SimulatedHost};
use crate::output::Output;

pub const HEALTH_PORT: u16 = 9401;
pub const HISTORY_PORT: u16 = 9402;
const PEER_PORT: u16 = 9403;
const SNAPSHOT: &str = "snapshot";
/// Berth reads it as it would any other, and the simulated host then takes only the namespace from it.
const KUBECONFIG: &str = "
current-context: rig
contexts: [{name: rig, context: {cluster: rig, namespace: NAMESPACE}}]
clusters: [{name: rig, cluster: {server: 'http://127.0.0.1:6443'}}]
";

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    folder: PathBuf,
    pub(crate) links: Arc<Links>,
    pub(crate) output: Arc<Output>,
}

impl Machine {
    /// Its processes reach `api_server` as the ServiceAccount `account` of `namespace`.
    pub fn new(name: &str, api_server: &ApiServer, namespace: &str, account: &str) -> Result<Self> {
        let folder = executor::scratch(name)?;
        fs::create_dir(&folder).with_context(|| format!("there is a machine {name} already"))?;
        fs::write(folder.join("kubeconfig"), KUBECONFIG.replace("NAMESPACE", namespace))?;
        fs::write(folder.join("token"), "the same on every machine")?;
        let links =
            plug_in(api_server.clone(), Account::Service { namespace: namespace.into(), name: account.into() })?;
        Ok(Self { name: name.into(), folder, links, output: Arc::default() })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// The flags of `berth run` that name its files.
    pub(crate) fn flags(&self) -> [String; 2] {
        [
            format!("--data-dir={}", self.data_dir().display()),
            format!("--kubeconfig={}", self.folder.join("kubeconfig").display()),
        ]
    }

    /// The flags that make its Berth one of several.
    pub fn peer_flags(&self) -> [String; 2] {
        [
            format!("--peer-listen={}", SocketAddr::new(self.links.address, PEER_PORT)),
            format!("--peer-token-file={}", self.folder.join("token").display()),
        ]
    }

    /// Gives it an empty volume. No process may run on it.
    pub fn lose_volume(&self) -> Result<()> {
        // The old files stay, since Berth tells volumes apart by a file's number, which could be given out again.
        let lost = self.folder.join(format!("lost-{}", fs::read_dir(&self.folder)?.count()));
        Ok(fs::rename(self.data_dir(), lost)?)
    }

    /// Keeps a copy of its volume as it is at this moment.
    pub fn snapshot_volume(&self) -> Result<()> {
        let snapshot = self.folder.join(SNAPSHOT);
        if snapshot.exists() {
            fs::remove_dir_all(&snapshot)?;
        }
        copy_folder(&self.data_dir(), &snapshot)
    }

    /// Gives it that copy as a new volume. No process may run on it.
    pub fn restore_volume(&self) -> Result<()> {
        self.lose_volume()?;
        copy_folder(&self.folder.join(SNAPSHOT), &self.data_dir())
    }

    /// The log on its volume. No process may run on it.
    pub fn stopped_log(&self) -> Result<Archive> {
        Ok(Archive::open_on(&SimulatedDisk::default(), &self.data_dir())?)
    }

    pub fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.links.faults.change(change);
    }

    /// Shows `tap` each request that a process sends from here, at the moment when it leaves.
    pub fn tap(&self, tap: impl FnMut(&Sent) + Send + 'static) {
        self.links.taps.lock().push(Box::new(tap));
    }

    /// What all its processes have logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.output.text.lock()).into_owned()
    }

    pub fn connect(&self, port: u16) -> Result<Stream> {
        Ok(self.links.network.connect_from_outside(SocketAddr::new(self.links.address, port))?)
    }

    /// The status and the body of a GET.
    pub async fn get(&self, port: u16, path: &str) -> Result<(u16, String)> {
        let mut stream = self.connect(port)?;
        // In this version of HTTP, the end of the connection is the end of the body.
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        let (head, body) = response.split_once("\r\n\r\n").context("there was no answer")?;
        Ok((head.split(' ').nth(1).context("there is no status")?.parse()?, body.into()))
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Lets the test call Berth's drivers itself, over the simulated network. It may start no process.
pub fn host_the_test() -> Result<()> {
    let links = plug_in(ApiServer::default(), Account::Administrator)?;
    berth::simulate_host(Some(Arc::new(SimulatedHost::new(links))));
    Ok(())
}

fn plug_in(api_server: ApiServer, account: Account) -> Result<Arc<Links>> {
    let network = executor::network()?;
    let faults = Arc::new(SharedFaults::default());
    let address = network.add_machine(faults.clone());
    Ok(Arc::new(Links { address, network, api_server, account, faults, taps: Default::default() }))
}
