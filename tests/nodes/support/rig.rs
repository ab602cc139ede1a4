//! The shared clusters, with Berth in a `restricted` namespace.

use std::net::SocketAddr;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use berth_sandbox::nodes::{Answer, BERTH_TAG, NodeCluster, Outside, Protocol};
use berth_sandbox::{NAMESPACE, wait_for};
use futures::FutureExt;
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::manifests::{self, With};
use super::objects::{Endpoint, Objects, condition};

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
pub const AGENT_NAMESPACE: &str = "berth-agent";
/// The label of the namespaces that go at the end of a test.
const TENANT: &str = "test.berth.dev/tenant";

pub struct Rig {
    objects: Objects,
    pub outside: Outside,
    /// The values with which the chart is installed, if it is.
    values: Mutex<Option<Vec<String>>>,
    nginx_driver: OnceCell<Value>,
    agent_image: OnceCell<()>,
    pub cluster: NodeCluster,
}

impl Deref for Rig {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

/// Tests mostly wait for kubelets, so two clusters fit on two cores.
static CLUSTERS: [Mutex<Option<Rig>>; 2] = [const { Mutex::new(None) }; 2];
/// Each running test reads it, but for one that needs the whole machine.
static MACHINE: RwLock<()> = RwLock::new(());

/// Runs `test` alone on a shared cluster, checks Berth's log, and removes the test's namespaces and every pool.
/// A test undoes its faults itself. After a failure the next test gets a new cluster.
pub fn on_nodes(test: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    let _shared = MACHINE.read();
    on_a_free_cluster(test)
}

/// For a test that keeps every core busy, and would make its neighbour lose packets.
pub fn on_nodes_alone(test: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    let _alone = MACHINE.write();
    on_a_free_cluster(test)
}

fn on_a_free_cluster(test: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    let mut shared = CLUSTERS.iter().find_map(Mutex::try_lock).unwrap_or_else(|| CLUSTERS[0].lock());
    let rig = shared.take().map_or_else(Rig::start, Ok)?;
    rig.cluster.block_on(async {
        let run = async {
            test(&rig).await?;
            rig.finish().await
        };
        let outcome = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("the test panicked")));
        if outcome.is_err() {
            rig.describe().await;
        }
        outcome
    })?;
    *shared = Some(rig);
    Ok(())
}

pub fn socket_address(endpoint: &Endpoint) -> SocketAddr {
    SocketAddr::new(endpoint.address.parse().unwrap(), endpoint.external_port)
}

pub fn protocol(endpoint: &Endpoint) -> Protocol {
    if endpoint.protocol == "UDP" { Protocol::Udp } else { Protocol::Tcp }
}

impl Rig {
    fn start() -> Result<Self> {
        if std::env::var("BERTH_PROVIDER").as_deref() == Ok("metallb") {
            super::metallb::build()?;
        }
        let cluster = NodeCluster::start(3)?;
        let (objects, outside) = (Objects::new(cluster.client()), cluster.outside());
        let rig = Self {
            objects,
            outside,
            values: Mutex::default(),
            nginx_driver: OnceCell::new(),
            agent_image: OnceCell::new(),
            cluster,
        };
        rig.cluster.block_on(async {
            rig.load_images().await?;
            rig.cluster.kubectl(&["label", "nodes", "node-2", "node-3", "role=berth"], "").await?;
            rig.apply([namespace(NAMESPACE, json!({}))]).await
        })?;
        Ok(rig)
    }

    /// `BERTH_IMAGES` names a folder that `.ci/images` has filled. Without it, the binary under test is packed.
    async fn load_images(&self) -> Result<()> {
        let Some(folder) = std::env::var_os("BERTH_IMAGES") else {
            return self.cluster.load_berth(Path::new(BERTH), BERTH_TAG).await;
        };
        for archive in ["controller.tar", "nginx.tar"] {
            self.cluster.load_archive(&Path::new(&folder).join(archive)).await?;
        }
        Ok(())
    }

    /// Makes sure that Berth runs with these values of the chart, each an argument of `--set`. It never runs on
    /// `node-1`, so that a test can lose its node and keep the balancers and the client's route. It has one replica
    /// unless `replicas` is given, so that a test knows which pod leads; `replicas=2` is the chart's default.
    pub async fn install(&self, values: &[&str]) -> Result<()> {
        let wanted: Vec<_> = values.iter().map(ToString::to_string).collect();
        let installed = self.values.lock().clone();
        if installed.as_ref() == Some(&wanted) {
            return Ok(());
        }
        // A StatefulSet's volume cannot change.
        let volume = |values: &[String]| values.iter().find(|value| value.starts_with("volume.")).cloned();
        if installed.is_none_or(|installed| volume(&installed) != volume(&wanted)) {
            self.uninstall().await?;
        }
        let all = [&["nodeSelector.role=berth", "replicas=1"], values].concat();
        self.cluster.install_berth(Path::new(CHART), &all).await?;
        if !values.contains(&"replicas=2") {
            let standbys = ["delete", "pvc", "data-berth-1", "-n", NAMESPACE, "--ignore-not-found"];
            self.cluster.kubectl(&standbys, "").await?;
        }
        *self.values.lock() = Some(wanted);
        Ok(())
    }

    /// [`Self::install`], with the node agent.
    pub async fn install_with_agent(&self, values: &[&str]) -> Result<()> {
        let load = async || match std::env::var_os("BERTH_IMAGES") {
            Some(folder) => self.cluster.load_archive(&Path::new(&folder).join("agent.tar")).await,
            None => self.cluster.load_agent(Path::new(BERTH), BERTH_TAG).await,
        };
        self.agent_image.get_or_try_init(load).await?;
        self.install(&[&["agent.enabled=true"], values].concat()).await?;
        self.rolled_out(AGENT_NAMESPACE, "daemonset/berth-agent").await
    }

    /// Removes the release with its volumes, its Lease and its token, and makes its namespace `restricted`.
    pub async fn uninstall(&self) -> Result<()> {
        self.values.lock().take();
        self.cluster.helm(&["uninstall", "berth", "-n", NAMESPACE, "--ignore-not-found"]).await?;
        // The manual's driver outlives the chart. It would make its pod again, which would keep its volume from going.
        let driver = ["statefulset/berth-driver", "service/berth-driver", "secret/edge-token"];
        self.cluster.kubectl(&[&["delete", "-n", NAMESPACE, "--ignore-not-found"], &driver[..]].concat(), "").await?;
        self.cluster.kubectl(&["delete", "pods,pvc,leases", "--all", "-n", NAMESPACE], "").await?;
        self.cluster.kubectl(&["delete", "secret", "berth-peer", "-n", NAMESPACE, "--ignore-not-found"], "").await?;
        self.apply([namespace(NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}))]).await
    }

    /// Waits until the Service `berth` reaches just one pod, and that is not `former`.
    pub async fn leader(&self, former: &str) -> Result<String> {
        wait_for("the Service to reach one leader", async || {
            let selector = ["-n", NAMESPACE, "-l", "kubernetes.io/service-name=berth"];
            let query = ["get", "endpointslices", "-o", "jsonpath={.items[*].endpoints[*].targetRef.name}"];
            let pods = self.cluster.kubectl(&[&query[..], &selector].concat(), "").await?.trim().to_owned();
            ensure!(["berth-0", "berth-1"].contains(&pods.as_str()) && pods != former, "it reaches {pods:?}");
            Ok(pods)
        })
        .await
    }

    /// The sum of the leader's series whose line starts with this.
    pub async fn metric(&self, start: &str) -> Result<f64> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}:9401/proxy/metrics", self.leader("").await?);
        let text = self.cluster.client().request_text(http::Request::get(path).body(Vec::new())?).await?;
        let series = text.lines().filter(|line| line.starts_with(start));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap().parse::<f64>()?)).sum()
    }

    /// Creates a pool on the nginx driver, which runs on `node-1` from its first use. `more` is merged into its spec.
    pub async fn nginx_pool(&self, name: &str, more: Value) -> Result<()> {
        let install = async || self.cluster.install_nginx_driver(Path::new(CHART), self.cluster.node("node-1")?).await;
        let driver = self.nginx_driver.get_or_try_init(install).await?;
        // A cooldown belongs to the address, so it would last into the next test.
        let spec = json!({"driver": driver, "reclaimPolicy": "Delete", "ports": {"from": 1024}, "portCooldown": "0s"});
        self.apply([manifests::pool(name, "", spec.with(more))]).await
    }

    /// Creates a namespace that goes at the end of the test, and waits until it admits pods.
    pub async fn tenant(&self, name: &str) -> Result<()> {
        self.apply([namespace(name, json!({TENANT: "true"}))]).await?;
        self.when("serviceaccounts", &format!("{name}/default"), |_| true).await.map(drop)
    }

    /// Runs `berth` in its pod.
    pub async fn berth(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["exec", "-n", NAMESPACE, "berth-0", "--", "berth"], args].concat(), "").await
    }

    pub async fn berth_log(&self) -> Result<String> {
        self.cluster.kubectl(&["logs", "-n", NAMESPACE, "berth-0"], "").await
    }

    /// Waits until a pod whose `namespace/name` starts with `pod` answers at the endpoint.
    pub async fn answers(&self, endpoint: &Endpoint, pod: &str) -> Result<Answer> {
        wait_for(&format!("{pod} to answer at {endpoint:?}"), async || {
            let answer = self.outside.ask(protocol(endpoint), socket_address(endpoint)).await?;
            ensure!(answer.pod.starts_with(pod), "{} answered", answer.pod);
            Ok(answer)
        })
        .await
    }

    /// Waits until every pod of a workload, such as `deployment/web`, is of its latest template and Ready.
    pub async fn rolled_out(&self, namespace: &str, workload: &str) -> Result<()> {
        self.cluster.kubectl(&["rollout", "status", "-n", namespace, workload], "").await.map(drop)
    }

    /// Waits until a namespace has just `count` pods, all Ready, and returns each as `namespace/name`.
    pub async fn ready_pods(&self, namespace: &str, count: usize) -> Result<Vec<String>> {
        wait_for(&format!("{count} ready pods in {namespace}"), async || {
            let mut names = Vec::new();
            for pod in self.list("pods").await?.iter().filter(|pod| pod["metadata"]["namespace"] == namespace) {
                let name = pod["metadata"]["name"].as_str().unwrap();
                ensure!(condition(pod, "Ready")["status"] == "True", "{name} is {}", pod["status"]);
                names.push(format!("{namespace}/{name}"));
            }
            ensure!(names.len() == count, "there are {names:?}");
            Ok(names)
        })
        .await
    }

    async fn finish(&self) -> Result<()> {
        self.cluster.check()?;
        self.clear().await?;
        self.berth(&["log", "verify"]).await?;
        self.berth(&["replay", "--verify"]).await?;
        let log = self.berth_log().await?;
        ensure!(!log.contains("is forbidden: User") && !log.contains("an actor panicked"), "{log}");
        Ok(())
    }

    /// Berth must be running, to let go of what it holds.
    async fn clear(&self) -> Result<()> {
        self.cluster.kubectl(&["delete", "namespaces", "--selector", TENANT], "").await?;
        self.cluster.kubectl(&["delete", "balancerpools", "--all"], "").await.map(drop)
    }

    /// The harness shows this for a test that failed.
    async fn describe(&self) {
        for args in [
            "get nodes,pods -A -o wide",
            "get balancerpools,balancers,portclaims -A -o wide",
            "get events -A --field-selector type=Warning",
            "logs -n berth-system berth-0 --tail 40",
            "exec -n berth-system berth-0 -- berth history",
            "logs -n berth-agent -l app.kubernetes.io/component=agent --prefix --tail 10",
        ] {
            let output = self.cluster.kubectl(&args.split(' ').collect::<Vec<_>>(), "").await;
            eprintln!("$ kubectl {args}\n{}", output.unwrap_or_else(|error| format!("{error:#}")));
        }
        if let Err(ended) = self.cluster.check() {
            eprintln!("{ended:#}");
        }
    }
}

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}
