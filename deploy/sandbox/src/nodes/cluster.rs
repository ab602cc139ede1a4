//! Starts the machines of a cluster, and runs commands and faults in it.

use std::ffi::OsStr;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{self as core, ServiceAccount};
use kube::{Api, Client};
use nix::unistd::Uid;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use uuid::Uuid;

use super::addresses::{CLIENT_HOST, MAX_NODES, ROUTED, SERVICES};
use super::machine::Machine;
use super::{Image, Node, Outside, ProxyMode, control_plane, lan, sample, volumes};
use crate::process::output;
use crate::tools::NodeTools;

/// A running cluster, in both IP families. Start and drop it outside any runtime, and use it inside
/// [`block_on`](Self::block_on).
pub struct NodeCluster {
    runtime: Runtime,
    pub(super) tools: NodeTools,
    client: Client,
    kubeconfig: PathBuf,
    /// The archives that every node has imported.
    images: Mutex<Vec<PathBuf>>,
    nodes: Vec<Node>,
    outside: Machine,
    control: Machine,
    dir: TempDir,
}

impl NodeCluster {
    /// Installs the programs that are missing, starts `count` nodes, and blocks until they can run pods.
    pub fn start(count: u8) -> Result<Self> {
        Self::ensure_root()?;
        ensure!((1..=MAX_NODES).contains(&count), "a cluster has 1 to {MAX_NODES} nodes, not {count}");
        let tools = NodeTools::find()?;
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("berth-nodes-").permissions(private).tempdir()?;

        // A thread starts on the network of the thread that made it, so the real runtime has to wait for that network.
        let first_runtime = Builder::new_current_thread().enable_all().build()?;
        let control = first_runtime.block_on(Machine::start("control", dir.path(), &tools))?;
        let outside = first_runtime.block_on(Machine::start("client", dir.path(), &tools))?;
        let _visit = outside.network.enter()?;
        let runtime = Runtime::new()?;

        let nodes: Vec<_> = (1..=count).map(Node::new).collect();
        let (client, kubeconfig) = runtime.block_on(async {
            lan::create(&control).await?;
            lan::join(&control, &outside, CLIENT_HOST).await?;
            let boots = try_join_all(nodes.iter().map(|node| node.boot(dir.path(), &tools, &control, &nodes)));
            let (plane, _) = tokio::try_join!(control_plane::start(&control, &tools), boots)?;
            anyhow::Ok(plane)
        })?;
        let images = Mutex::default();
        let cluster = Self { runtime, tools, client, kubeconfig, images, nodes, outside, control, dir };
        cluster.block_on(cluster.prepare())?;
        Ok(cluster)
    }

    /// For a caller that has slow work to do before [`start`](Self::start).
    pub fn ensure_root() -> Result<()> {
        ensure!(Uid::effective().is_root(), "real nodes need root, to make namespaces and cgroups; run this as root");
        Ok(())
    }

    async fn prepare(&self) -> Result<()> {
        fs::create_dir(self.programs())?;
        for program in ["helm", "kubectl"] {
            symlink(self.tools.common.path(program), self.programs().join(program))?;
        }
        for image in sample::images(&self.tools)? {
            self.load(&image).await?;
        }
        for node in &self.nodes {
            self.control.ip(&lan::routes(&node.pods(), node.host())).await?;
            node.join(&self.kubeconfig)?;
        }
        self.route_through(&self.nodes[0]).await?;
        volumes::provide(self.client(), self.control.dir.join("volumes")).await?;
        for node in &self.nodes {
            self.wait_until_ready(node).await?;
        }
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client());
        self.control.wait_for("the default account", async || Ok(accounts.get("default").await?)).await.map(drop)
    }

    async fn wait_until_ready(&self, node: &Node) -> Result<()> {
        let api = Api::<core::Node>::all(self.client());
        let is_ready = async || {
            let found = api.get(&node.name()).await?;
            let conditions = found.status.and_then(|status| status.conditions).unwrap_or_default();
            let ready = conditions.iter().find(|condition| condition.type_ == "Ready");
            ensure!(ready.is_some_and(|ready| ready.status == "True"), "it is {ready:?}");
            let taints = found.spec.and_then(|spec| spec.taints).unwrap_or_default();
            ensure!(taints.is_empty(), "it has the taints {taints:?}");
            Ok(())
        };
        node.machine()?.wait_for(&format!("{} to be ready", node.name()), is_ready).await
    }

    /// Runs `work` as the outside client. Its sockets, tasks and child processes are all on that client's network.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _visit = self.outside.network.enter()?;
        self.runtime.block_on(work)
    }

    /// Fails, with the end of its log, if a program of the cluster has ended.
    pub fn check(&self) -> Result<()> {
        self.control.check()?;
        self.nodes.iter().filter_map(|node| node.machine().ok()).try_for_each(|machine| machine.check())
    }

    /// A client with every permission. Use it only inside [`block_on`](Self::block_on).
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Sends traffic to the cluster.
    pub fn outside(&self) -> Outside {
        Outside { network: self.outside.network.clone() }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        self.nodes.iter().find(|node| node.name() == name).with_context(|| format!("there is no node {name:?}"))
    }

    /// It has a folder for each machine, with that machine's logs.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The outside client's home, for files that should go with the cluster.
    pub fn home(&self) -> &Path {
        &self.outside.dir
    }

    fn programs(&self) -> PathBuf {
        self.home().join("bin")
    }

    /// A command of the outside client, in its home. It finds `kubectl` and `helm`, which act as the administrator.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.outside.command(program);
        command.env("PATH", format!("{}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", self.programs().display()));
        command.env("KUBECONFIG", &self.kubeconfig).current_dir(self.home());
        command
    }

    /// Runs a [`command`](Self::command) to its end, and returns its stdout. An error carries its stderr.
    pub async fn run(&self, program: &str, args: &[&str], stdin: &str) -> Result<String> {
        let mut command = self.command(program);
        command.args(args);
        output(command, stdin).await
    }

    pub async fn kubectl(&self, args: &[&str], stdin: &str) -> Result<String> {
        self.run("kubectl", args, stdin).await
    }

    pub async fn helm(&self, args: &[&str]) -> Result<String> {
        self.run("helm", args, "").await
    }

    /// `kubectl apply` of YAML or JSON.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl(&["apply", "-f", "-"], manifests).await.map(drop)
    }

    /// Puts an image on every node.
    pub async fn load(&self, image: &Image) -> Result<()> {
        let archive = self.control.dir.join(format!("image-{}.tar", Uuid::new_v4()));
        image.save(&archive)?;
        self.load_archive(&archive).await
    }

    /// Puts an image that Docker or Buildah saved on every node. The file must stay, for nodes that start again.
    pub async fn load_archive(&self, archive: &Path) -> Result<()> {
        let archive = archive.canonicalize().with_context(|| format!("cannot find {}", archive.display()))?;
        try_join_all(self.nodes.iter().map(|node| node.import(&archive))).await?;
        self.images.lock().push(archive);
        Ok(())
    }

    /// Makes `node` the one through which the client reaches [routed](super::addresses::routed) addresses, and the
    /// API server reaches Services. At first that is `node-1`.
    pub async fn route_through(&self, node: &Node) -> Result<()> {
        self.control.ip(&lan::routes(&SERVICES, node.host())).await?;
        self.outside.ip(&lan::routes(&ROUTED, node.host())).await
    }

    /// Sends the client's traffic for one address to `node`, whatever [`route_through`](Self::route_through) says.
    pub async fn route(&self, address: IpAddr, node: &Node) -> Result<()> {
        let via: IpAddr = if address.is_ipv4() { node.address().into() } else { node.address_v6().into() };
        self.outside.ip(&[format!("route replace {address} via {via}")]).await
    }

    /// Restarts a node's kube-proxy in another mode. Open flows go on.
    pub async fn set_proxy_mode(&self, node: &Node, mode: ProxyMode) -> Result<()> {
        node.restart_proxy(&self.kubeconfig, mode).await
    }

    /// Drops every packet to and from a node, whose pods keep running. It turns NotReady after about 20 seconds.
    pub async fn cut_off(&self, node: &Node) -> Result<()> {
        lan::set_connected(&self.control, &node.name(), false).await
    }

    /// Undoes [`cut_off`](Self::cut_off), and waits until the node is ready.
    pub async fn reconnect(&self, node: &Node) -> Result<()> {
        lan::set_connected(&self.control, &node.name(), true).await?;
        self.wait_until_ready(node).await
    }

    /// Ends a node and its pods at once, with no word to anyone. Its persistent volumes stay.
    pub async fn power_off(&self, node: &Node) -> Result<()> {
        lan::remove_cable(&self.control, &node.name()).await?;
        node.halt();
        Ok(())
    }

    /// Undoes [`power_off`](Self::power_off), and waits until the node is ready.
    pub async fn power_on(&self, node: &Node) -> Result<()> {
        node.boot(self.dir(), &self.tools, &self.control, &self.nodes).await?;
        let images = self.images.lock().clone();
        for archive in &images {
            node.import(archive).await?;
        }
        node.join(&self.kubeconfig)?;
        self.wait_until_ready(node).await
    }
}
