//! No metric loses its name, its type or a label.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;

use berth_sandbox::{Controller, NginxDriver, Process, free_port};

use crate::clouds::stand_in::{Cloud, StandIn};
use crate::released::fixture::{SECOND, folder_of};
use crate::support::manifests::*;
use crate::support::*;

pub const FILE: &str = "metrics.txt";

/// A controller and both webhook drivers. A metric with labels shows only once it has been used, so each is busy.
pub struct Servers {
    berth: Controller,
    nginx: NginxDriver,
    tencent: SocketAddr,
    _tencent_driver: (Process, StandIn),
    cluster: Cluster,
}

impl Servers {
    pub async fn start(program: &Path) -> Result<Self> {
        let cluster = Cluster::start(Setup { without_berth: true, ..Setup::default() }).await?;
        let folder = cluster.dir.path();
        let hooks = (Ipv4Addr::LOCALHOST, free_port()?);
        let addresses = [cluster.subnet.balancer(1)];
        let nginx =
            NginxDriver::start(program, &cluster.tools, folder, hooks, &addresses, &["--max-connections=16"]).await?;

        fs::write(folder.join("peer-token"), "any text")?;
        let listen = format!("--peer-listen=127.0.0.1:{}", free_port()?);
        let token = format!("--peer-token-file={}", folder.join("peer-token").display());
        let args = ["--apis=pools,lbcf", &listen, &token];
        let berth = Controller::start(program, folder.join("a"), cluster.plane.kubeconfig(), &args).await?;

        let tencent = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        let driver = start_tencent_driver(program, folder, tencent).await?;
        let servers = Self { berth, nginx, tencent, _tencent_driver: driver, cluster };
        servers.give_work().await?;
        Ok(servers)
    }

    async fn give_work(&self) -> Result<()> {
        let cluster = &self.cluster;
        let lbcf = |kind, name, spec| object("lbcf.tkestack.io/v1beta1", kind, name, spec);
        let driver = json!({"driverType": "Webhook", "url": cluster.driver.url});
        let objects = [
            pool("edge", &self.nginx.url(), json!({})),
            service("game", "edge", &["7777/UDP"]),
            pod("game-1", "game", &["7777/UDP"]),
            service("misspelt", "egde", &["80"]),
            lbcf("LoadBalancerDriver", "kube-system/lbcf-driver", driver),
            lbcf("LoadBalancer", "web", json!({"lbDriver": "lbcf-driver", "lbSpec": {"name": "web"}})),
            lbcf("BackendGroup", "web", json!({"loadBalancers": ["web"], "static": ["192.0.2.50:80"]})),
        ];
        cluster.apply(objects).await?;
        let endpoint = cluster.ready("service-game").await?.remove(0);
        cluster.answers(&endpoint, "game-1").await?;

        wait_for("nginx to refuse a flow at its limit", async || {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.send_to(b"hello", (endpoint.address.as_str(), endpoint.external_port))?;
            Ok(ensure!(scrape(&self.nginx.url()).await?.contains("berth_nginx_refused_total{")))
        })
        .await?;
        cluster
            .when("lbcf.tkestack.io/v1beta1/backendgroups", "web", |it| it["status"]["registeredBackends"] == 1)
            .await?;
        cluster.event("misspelt", "UnknownPool", "").await
    }

    /// A line `NAME TYPE` for each metric, and `NAME{LABEL}` for each of a series' labels.
    pub async fn names(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for url in [self.berth.url(), self.nginx.url(), format!("http://{}", self.tencent)] {
            for line in scrape(&url).await?.lines() {
                if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                    names.insert(name_and_type.to_owned());
                } else if !line.starts_with('#') {
                    names.extend(labels_of(line));
                }
            }
        }
        Ok(names)
    }
}

fn labels_of(series: &str) -> Vec<String> {
    let Some((name, rest)) = series.split_once('{') else { return Vec::new() };
    let labels = rest.split("\",").filter_map(|pair| pair.split_once('='));
    labels.map(|(label, _)| format!("{name}{{{label}}}")).collect()
}

async fn scrape(url: &str) -> Result<String> {
    Ok(http_client().get(format!("{url}/metrics")).send().await?.error_for_status()?.text().await?)
}

/// Starts it on a stand-in, and has it answer one call.
async fn start_tencent_driver(program: &Path, folder: &Path, listen: SocketAddr) -> Result<(Process, StandIn)> {
    let cloud = StandIn::start(Cloud::Tencent);
    let instance = cloud.account().add_instance("shop").id.clone();
    let keys = cloud.credentials();
    let mut command = std::process::Command::new(program);
    command.args(["driver", "tencent", "--region=test-1", &format!("--listen={listen}")]);
    command.args(["--endpoint", &cloud.url, "--cvm-endpoint", &cloud.url]);
    command.env("BERTH_ACCESS_KEY_ID", &keys["accessKeyId"]).env("BERTH_ACCESS_KEY_SECRET", &keys["accessKeySecret"]);
    let driver = Process::spawn("berth driver tencent", command, &folder.join("tencent.log"))?;

    let request = json!({"owner": "cluster-1", "lbInfo": {"id": instance}});
    let list = async || {
        let call = http_client().post(format!("http://{listen}/listLoadBalancer")).json(&request);
        let reply: Value = call.send().await?.json().await?;
        Ok(ensure!(reply["status"] == "Succ", "{reply}"))
    };
    driver.wait_for("a listing", list).await?;
    Ok((driver, cloud))
}

#[tokio::test]
async fn the_metrics_keep_every_name_and_label_that_was_released() -> Result<()> {
    let released = fs::read_to_string(folder_of(SECOND).join(FILE))?;
    assert!(released.contains("berth_driver_calls_total{outcome}"));
    let servers = Servers::start(Path::new(BERTH)).await?;
    wait_for("every released metric", async || {
        let today = servers.names().await?;
        let lost: Vec<_> = released.lines().filter(|name| !today.contains(*name)).collect();
        Ok(ensure!(lost.is_empty(), "these are missing: {lost:?}"))
    })
    .await
}
