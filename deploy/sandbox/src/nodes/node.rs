//! One node: a machine with containerd, a kubelet and kube-proxy.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::addresses::{CONTROL_HOST, Host, KUBERNETES_SERVICE, PODS, Range, pod_address, pods_of};
use super::lan;
use super::machine::Machine;
use super::sample::PAUSE_IMAGE;
use crate::tools::NodeTools;

/// How kube-proxy programs the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    /// Every node starts with this.
    Nftables,
    Iptables,
}

/// The file that says how pods get their addresses.
const POD_NETWORK: &str = "cni/pods.conflist";

/// A node of a [`NodeCluster`](super::NodeCluster).
pub struct Node {
    number: u8,
    /// There is none while the node is powered off.
    machine: Mutex<Option<Arc<Machine>>>,
}

impl Node {
    pub(super) fn new(number: u8) -> Self {
        Self { number, machine: Mutex::default() }
    }

    /// `node-1`, `node-2` and so on.
    pub fn name(&self) -> String {
        format!("node-{}", self.number)
    }

    /// Its IPv4 `InternalIP`.
    pub fn address(&self) -> Ipv4Addr {
        self.host().v4()
    }

    /// Its IPv6 `InternalIP`.
    pub fn address_v6(&self) -> Ipv6Addr {
        self.host().v6()
    }

    /// More addresses of this node that nothing uses, for the balancers of an nginx driver.
    pub fn spare_addresses(&self) -> [Ipv4Addr; 3] {
        [1, 2, 3].map(|offset| Host(self.host().0 + offset).v4())
    }

    /// Runs a program such as `nft`, `conntrack` or `ip` on the node's network, and returns its stdout.
    pub async fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        self.machine()?.run(program, args, "").await
    }

    pub(super) fn host(&self) -> Host {
        Host::of_node(self.number)
    }

    pub(super) fn pods(&self) -> Range<String> {
        pods_of(self.number)
    }

    pub(super) fn machine(&self) -> Result<Arc<Machine>> {
        self.machine.lock().clone().with_context(|| format!("{} is powered off", self.name()))
    }

    /// Starts the machine, puts it on the LAN beside `all` the nodes, and starts containerd.
    pub(super) async fn boot(&self, dir: &Path, tools: &NodeTools, control: &Machine, all: &[Node]) -> Result<()> {
        let machine = Arc::new(Machine::start(&self.name(), dir, tools).await?);
        lan::join(control, &machine, self.host()).await?;
        self.route(&machine, all).await?;

        fs::create_dir(machine.dir.join("cni"))?;
        machine.write(POD_NETWORK, self.pod_network(None))?;
        let config = machine.write("containerd.toml", containerd_config(&machine.dir, &tools.cni_plugins))?;
        machine.launch("containerd", &["--config", &config])?;
        machine.wait_for("containerd", async || Ok(fs::metadata(socket(&machine.dir))?)).await?;
        *self.machine.lock() = Some(machine);
        Ok(())
    }

    async fn route(&self, machine: &Machine, all: &[Node]) -> Result<()> {
        machine.network.set(&[("ipv4/ip_forward", "1"), ("ipv6/conf/all/forwarding", "1")])?;
        let mut lines = Vec::from(self.spare_addresses().map(|address| format!("address add {address}/24 dev eth0")));
        // Nothing is forwarded there, but kube-proxy sees only packets that have a route.
        lines.extend(lan::routes(&Range { v4: "0.0.0.0/0", v6: "::/0" }, CONTROL_HOST));
        for other in all.iter().filter(|other| other.number != self.number) {
            lines.extend(lan::routes(&other.pods(), other.host()));
        }
        machine.ip(&lines).await?;

        // The outside client has no route to the pods, so what they send it must come from their node.
        let Range { v4, v6 } = self.pods();
        let rules = format!(
            "add table inet pods
            add chain inet pods leaving {{ type nat hook postrouting priority srcnat; }}
            add rule inet pods leaving ip saddr {v4} ip daddr != {} masquerade
            add rule inet pods leaving ip6 saddr {v6} ip6 daddr != {} masquerade\n",
            PODS.v4, PODS.v6
        );
        machine.run("nft", &["--file", "-"], &rules).await.map(drop)
    }

    /// Gives new pods only the last `count` IPv4 addresses of the node, or with `None` all of them again.
    pub fn limit_pod_addresses(&self, count: Option<u8>) -> Result<()> {
        let machine = self.machine()?;
        // containerd must never find the file half written, and reads it again only after a write.
        let written = machine.write("pods.conflist.new", self.pod_network(count))?;
        let path = machine.dir.join(POD_NETWORK);
        fs::rename(written, &path)?;
        Ok(writeln!(File::options().append(true).open(path)?)?)
    }

    fn pod_network(&self, count: Option<u8>) -> Value {
        let Range { v4, v6 } = self.pods();
        let mut range = json!({"subnet": v4});
        if let Some(count) = count {
            range["rangeStart"] = json!(pod_address(self.number, u8::MAX - count));
        }
        let ipam = json!({"type": "host-local", "ranges": [[range], [{"subnet": v6}]]});
        let bridge =
            json!({"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam});
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    }

    pub(super) async fn import(&self, archive: &Path) -> Result<()> {
        self.ctr(&["images", "import", &archive.display().to_string()]).await
    }

    /// Sends SIGKILL to a container, by the `containerID` in its pod's status.
    pub async fn kill_container(&self, id: &str) -> Result<()> {
        self.signal_container(id, "SIGKILL").await
    }

    pub async fn signal_container(&self, id: &str, signal: &str) -> Result<()> {
        self.ctr(&["tasks", "kill", "--signal", signal, id.trim_start_matches("containerd://")]).await
    }

    async fn ctr(&self, args: &[&str]) -> Result<()> {
        let machine = self.machine()?;
        let address = socket(&machine.dir);
        machine.run("ctr", &[&["--address", &address, "--namespace", "k8s.io"], args].concat(), "").await.map(drop)
    }

    /// Starts the kubelet and kube-proxy.
    pub(super) fn join(&self, kubeconfig: &Path) -> Result<()> {
        let machine = self.machine()?;
        let state = machine.dir.join("kubelet-state").display().to_string();
        let flags: [&str; _] = [
            &format!("--kubeconfig={}", kubeconfig.display()),
            &format!("--config={}", machine.write("kubelet.json", kubelet_config(&machine.dir))?),
            &format!("--root-dir={state}"),
            &format!("--cert-dir={state}/pki"),
            &format!("--node-ip={},{}", self.address(), self.address_v6()),
            // Nothing reads the containers' statistics, which are much of what an idle pod costs.
            "--housekeeping-interval=10m",
        ];
        machine.launch("kubelet", &flags)?;
        self.start_proxy(kubeconfig, ProxyMode::Nftables)
    }

    /// Starts kube-proxy again, and waits until it has rules of that mode. It removes the other mode's itself.
    pub(super) async fn restart_proxy(&self, kubeconfig: &Path, mode: ProxyMode) -> Result<()> {
        let machine = self.machine()?;
        machine.stop("kube-proxy").await?;
        self.start_proxy(kubeconfig, mode)?;
        let has_switched = async || {
            let iptables = machine.run("iptables-save", &[], "").await?.contains(KUBERNETES_SERVICE);
            let nftables = machine.run("nft", &["list", "table", "ip", "kube-proxy"], "").await;
            let nftables = nftables.is_ok_and(|rules| rules.contains(KUBERNETES_SERVICE));
            ensure!(iptables != nftables && iptables == (mode == ProxyMode::Iptables), "its rules are not there");
            Ok(())
        };
        machine.wait_for(&format!("kube-proxy to use {mode:?}"), has_switched).await
    }

    fn start_proxy(&self, kubeconfig: &Path, mode: ProxyMode) -> Result<()> {
        let flags: [&str; _] = [
            &format!("--kubeconfig={}", kubeconfig.display()),
            match mode {
                ProxyMode::Nftables => "--proxy-mode=nftables",
                ProxyMode::Iptables => "--proxy-mode=iptables",
            },
            &format!("--cluster-cidr={},{}", PODS.v4, PODS.v6),
            // The size of the connection table belongs to the whole host.
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
        ];
        self.machine()?.launch("kube-proxy", &flags)
    }

    /// Kills every process at once, and waits until they have gone.
    pub(super) fn halt(&self) {
        self.machine.lock().take();
    }
}

fn socket(dir: &Path) -> String {
    dir.join("containerd.sock").display().to_string()
}

fn containerd_config(dir: &Path, cni_plugins: &Path) -> String {
    // A JSON string is also a TOML string.
    let (root, socket) = (json!(dir.join("containerd")), json!(socket(dir)));
    let (plugins, networks) = (json!(cni_plugins), json!(dir.join("cni")));
    format!(
        r#"version = 2
root = {root}
# It would make a folder in the host's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = {socket}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
# It would load a profile into the host's kernel.
disable_apparmor = true
cni = {{bin_dir = {plugins}, conf_dir = {networks}}}
"#
    )
}

fn kubelet_config(dir: &Path) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", socket(dir)),
        "volumePluginDir": dir.join("volume-plugins"),
        // Only the cluster's own machines can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDomain": "cluster.local",
        "clusterDNS": [CONTROL_HOST.v4()],
        "resolvConf": "",
        "maxPods": 250,
        "nodeLeaseDurationSeconds": 12,
        // The host's memory, disk and kernel are not the kubelet's to manage.
        "featureGates": {"KubeletInUserNamespace": true},
        "protectKernelDefaults": true,
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": {"nodefs.available": "0%"},
        // An image that is collected could not be pulled again.
        "imageGCHighThresholdPercent": 100,
    })
}
