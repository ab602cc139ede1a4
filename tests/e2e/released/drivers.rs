//! The drivers of a recorded run: nginx, a plain webhook, and the stand-in for Tencent's API.
//!
//! A log holds its drivers' URLs, so each run has fixed loopback addresses, and tests take turns to use them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use berth_sandbox::NginxDriver;
use serde_json::from_value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::fixture::{read_json, text, write_json};
use crate::clouds::stand_in::{Cloud, StandIn, Target};
use crate::support::*;

const NGINX_STATE: &str = "nginx-driver/state.json";
const CLOUD_STATE: &str = "cloud.json";
pub const PLAIN_STATE: &str = "plain-driver.json";

pub struct Drivers {
    pub nginx: NginxDriver,
    pub nginx_addresses: [Ipv4Addr; 3],
    /// It leads to the cluster's own [`TestDriver`], which cannot list, and so needs no state.
    pub plain_url: String,
    pub cloud: StandIn,
    pub cloud_url: String,
    /// Last, since holding their ports is what keeps other tests waiting.
    _forwarders: [AbortOnDropHandle<()>; 2],
}

impl Drivers {
    /// Starts them, with what `folder` says that they hold. `program` serves nginx.
    pub async fn start(cluster: &Cluster, commit: &str, program: &Path, folder: &Path) -> Result<Self> {
        // No sandbox's subnet is in 127.9.0.0/16.
        let subnet = u8::from_str_radix(&commit[..2], 16)?;
        let address = |host| Ipv4Addr::new(127, 9, subnet, host);
        let [plain_front, cloud_front, nginx_front] =
            [19400, 19401, 19402].map(|port| SocketAddr::from((address(1), port)));

        let cloud = StandIn::start(Cloud::Tencent);
        if folder.join(CLOUD_STATE).exists() {
            restore_cloud(&cloud, &read_json(&folder.join(CLOUD_STATE))?)?;
        }
        let forwarders = [forward(plain_front, &cluster.driver.url).await?, forward(cloud_front, &cloud.url).await?];
        let nginx_addresses = [11, 12, 13].map(address);
        let nginx = NginxDriver::start(program, &cluster.tools, folder, nginx_front, &nginx_addresses, &[]).await?;
        Ok(Self {
            nginx,
            nginx_addresses,
            plain_url: format!("http://{plain_front}"),
            cloud,
            cloud_url: format!("http://{cloud_front}"),
            _forwarders: forwarders,
        })
    }

    /// Writes what they hold into `folder`.
    pub fn save(&self, cluster: &Cluster, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder.join(NGINX_STATE).parent().unwrap())?;
        fs::copy(self.nginx.data_dir().join("state.json"), folder.join(NGINX_STATE))?;
        write_json(&folder.join(PLAIN_STATE), &cluster.driver.made())?;
        write_json(&folder.join(CLOUD_STATE), &instances_of(&self.cloud))
    }

    /// The listeners and backends that nginx and the cloud hold now.
    pub async fn held(&self, cluster: &Cluster) -> Result<Value> {
        let url = format!("{}/listLoadBalancer", self.nginx.url());
        let mut nginx = Vec::new();
        for address in self.nginx_addresses {
            let request = json!({"owner": cluster.id().await?, "lbInfo": {"id": address}});
            let mut reply: Value = http_client().post(&url).json(&request).send().await?.json().await?;
            ensure!(reply["status"] == "Succ", "{reply}");
            nginx.push(reply["listeners"].take());
        }
        Ok(json!({"nginx": nginx, "cloud": instances_of(&self.cloud)}))
    }

    /// Stops nginx in order, so that the next test finds its ports free.
    pub async fn stop(self) -> Result<()> {
        self.nginx.process().terminate().await?;
        Ok(())
    }
}

/// Waits until `front` is free, and then passes its connections on to the server at `url`.
async fn forward(front: SocketAddr, url: &str) -> Result<AbortOnDropHandle<()>> {
    let target: SocketAddr = url.trim_start_matches("http://").parse()?;
    let listener = wait_for(&format!("{front} to be free"), async || Ok(TcpListener::bind(front).await?)).await?;
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            connections.spawn(async move {
                let mut server = TcpStream::connect(target).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    Ok(AbortOnDropHandle::new(task))
}

fn instances_of(cloud: &StandIn) -> Vec<Value> {
    let mut instances = Vec::new();
    for instance in &cloud.account().instances {
        let mut listeners = Vec::new();
        for listener in &instance.listeners {
            let rules = listener.rules.iter().map(|rule| {
                json!({
                    "id": rule.id, "domain": rule.domain, "url": rule.url,
                    "settings": rule.settings, "targets": targets_as_json(&rule.targets),
                })
            });
            listeners.push(json!({
                "id": listener.id, "name": listener.name, "protocol": listener.protocol, "port": listener.port,
                "settings": listener.settings, "targets": targets_as_json(&listener.targets),
                "rules": rules.collect::<Value>(),
            }));
        }
        instances.push(json!({
            "id": instance.id, "name": instance.name, "address": instance.address, "tags": instance.tags,
            "request": instance.request, "locked": instance.is_locked, "listeners": listeners,
        }));
    }
    instances
}

fn restore_cloud(cloud: &StandIn, instances: &Value) -> Result<()> {
    let mut account = cloud.account();
    for saved in items(instances) {
        let id = text(&saved["id"]);
        let instance = account.add_instance(text(&saved["name"]));
        instance.id = id.into();
        instance.address = text(&saved["address"]).into();
        instance.tags = from_value(saved["tags"].clone())?;
        instance.request = saved["request"].clone();
        instance.is_locked = saved["locked"] == true;

        for saved in items(&saved["listeners"]) {
            let port = from_value(saved["port"].clone())?;
            let listener = account.add_listener(id, text(&saved["protocol"]), port);
            listener.id = text(&saved["id"]).into();
            listener.name = text(&saved["name"]).into();
            listener.settings = saved["settings"].clone();
            listener.targets = targets_from_json(&saved["targets"])?;

            for saved in items(&saved["rules"]) {
                let rule = account.add_rule(id, port, text(&saved["domain"]), text(&saved["url"]));
                rule.id = text(&saved["id"]).into();
                rule.settings = saved["settings"].clone();
                rule.targets = targets_from_json(&saved["targets"])?;
            }
        }
    }
    Ok(())
}

fn targets_as_json(targets: &[Target]) -> Value {
    targets.iter().map(|target| json!([target.ip, target.port, target.weight, target.machine])).collect()
}

fn targets_from_json(targets: &Value) -> Result<Vec<Target>> {
    let targets: Vec<_> = from_value(targets.clone())?;
    Ok(targets.into_iter().map(|(ip, port, weight, machine)| Target { ip, port, weight, machine }).collect())
}
