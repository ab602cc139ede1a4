//! Two Berths with one history, each behind links that a test can cut.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use berth_sandbox::{Controller, free_port};

use super::*;

/// One volume, with the addresses that its Berth always has.
pub struct Site {
    pub name: &'static str,
    pub dir: PathBuf,
    pub token: PathBuf,
    pub listen: SocketAddr,
    /// Carries what standbys send to this Berth.
    pub peers: Relay,
    pub api: Relay,
}

impl Site {
    pub async fn new(cluster: &Cluster, name: &'static str) -> Result<Self> {
        let (dir, listen) = (cluster.dir.path().join(name), SocketAddr::from(([127, 0, 0, 1], free_port()?)));
        let server = cluster.plane.url().replace("https://", "");
        let (api, peers, token) = (Relay::to(server.parse()?).await, Relay::to(listen).await, dir.join("token"));
        std::fs::create_dir_all(&dir)?;
        std::fs::write(&token, "any text at all\n")?;
        let kubeconfig = std::fs::read_to_string(&cluster.kubeconfig)?.replace(&server, &api.address.to_string());
        std::fs::write(dir.join("kubeconfig"), kubeconfig)?;
        Ok(Self { name, dir, token, listen, peers, api })
    }

    pub fn spawn(&self, cluster: &Cluster) -> Result<Controller> {
        let own = [
            format!("--peer-listen={}", self.listen),
            format!("--peer-advertise={}", self.peers.address),
            format!("--peer-token-file={}", self.token.display()),
        ];
        let args: Vec<_> = cluster.args.iter().chain(&own).map(String::as_str).collect();
        Controller::spawn(BERTH, &self.dir, self.dir.join("kubeconfig"), &args)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("controller")
    }
}

/// The leader is the cluster's own Berth, and `sites[0]` is its site.
pub struct Pair {
    pub standby: Controller,
    pub sites: [Site; 2],
    pub cluster: Cluster,
}

/// A cluster whose Berth runs on the first site, and has no standby yet.
pub async fn leader_alone(setup: Setup) -> Result<(Cluster, [Site; 2])> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..setup }).await?;
    let sites = [Site::new(&cluster, "a").await?, Site::new(&cluster, "b").await?];
    cluster.berth = Some(sites[0].spawn(&cluster)?);
    cluster.berth().wait_ready().await?;
    Ok((cluster, sites))
}

impl Pair {
    pub async fn start(setup: Setup) -> Result<Self> {
        let (cluster, sites) = leader_alone(setup).await?;
        let pair = Self { standby: sites[1].spawn(&cluster)?, sites, cluster };
        pair.in_step().await.map(|()| pair)
    }

    /// Waits until the standby says that it is fit to take over, and has the leader's last record.
    pub async fn in_step(&self) -> Result<()> {
        self.standby
            .process()
            .wait_for("the standby to catch up", async || {
                let (status, why) = probe_of(&self.standby, "/availablez").await?;
                ensure!(status == 200, "{why}");
                let (own, leaders) = (chain_head(&self.standby).await?, chain_head(self.cluster.berth()).await?);
                Ok(ensure!(own == leaders, "it is at {own}, and the leader at {leaders}"))
            })
            .await
    }

    /// Waits until the standby acts. The two then change places.
    pub async fn taken_over(&mut self) -> Result<()> {
        self.standby.wait_ready().await?;
        std::mem::swap(&mut self.standby, self.cluster.berth.as_mut().unwrap());
        self.sites.swap(0, 1);
        Ok(())
    }

    pub async fn restart_standby(&mut self) -> Result<()> {
        self.standby.process().kill().await?;
        self.standby = self.sites[1].spawn(&self.cluster)?;
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        self.in_step().await?;
        ask(&self.sites[1].data_dir(), &["replay", "--verify"]).await?;
        self.cluster.finish().await
    }
}

pub async fn probe_of(berth: &Controller, path: &str) -> Result<(u16, String)> {
    let response = http_client().get(format!("{}{path}", berth.url())).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

pub async fn ask(data_dir: &Path, args: &[&str]) -> Result<String> {
    berth(&[args, &["--data-dir", data_dir.to_str().unwrap()]].concat()).await
}

/// The last hash, of a log that verifies.
pub async fn chain_head(berth: &Controller) -> Result<Value> {
    let verified = ask(berth.data_dir(), &["log", "verify", "-o", "json"]).await?;
    let head = serde_json::from_str::<Value>(&verified)?["head"].take();
    ensure!(head.is_string(), "{verified}");
    Ok(head)
}
