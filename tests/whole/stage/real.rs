//! Two processes on a real API server.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::interface::{APIS, FLAGS, Stage};
use crate::outside::Driver;
use crate::script::{LeaderFault, MachineFault, Role};
use crate::support::pair::{Pair, Site};
use crate::support::*;

/// Enough for Berth to be in the middle of its work. [`RealStage::heal`] waits for each takeover.
const LONGEST_WAIT: Duration = Duration::from_millis(60);
const ONLY_ON_THE_RIG: &str = "only the rig can copy the volume of a Berth that runs";

pub struct RealStage {
    pair: Pair,
    driver: Driver,
    driver_url: String,
    _driver_server: AbortOnDropHandle<()>,
    struck: Option<LeaderFault>,
}

impl RealStage {
    pub async fn start() -> Result<Self> {
        let setup = Setup { apis: &APIS, args: &FLAGS, without_kubelet: true, without_berth: true, ..Setup::default() };
        // As on the rig. A paused leader would also hold up each write that its webhooks review.
        let mut cluster = Cluster::start(Setup { without_admission: true, ..setup }).await?;
        cluster.apply_crds(&gateway::usual_crds()?).await?;
        let sites = [Site::new(&cluster, "a").await?, Site::new(&cluster, "b").await?];
        cluster.berth = Some(sites[0].spawn(&cluster)?);
        cluster.berth().wait_ready().await?;
        let pair = Pair { standby: sites[1].spawn(&cluster)?, sites, cluster };
        pair.in_step().await?;

        let driver = Driver::new();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let driver_url = format!("http://{}", listener.local_addr()?);
        let serving = axum::serve(listener, driver.routes());
        let server = AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap() }));
        Ok(Self { pair, driver, driver_url, _driver_server: server, struck: None })
    }

    pub async fn finish(self) -> Result<()> {
        self.pair.finish().await
    }

    async fn start_leader(&mut self) -> Result<()> {
        self.pair.cluster.berth = Some(self.pair.sites[0].spawn(&self.pair.cluster)?);
        Ok(())
    }
}

impl Stage for RealStage {
    const LOOK_EVERY: Duration = Duration::from_millis(300);

    fn objects(&self) -> &Objects {
        &self.pair.cluster
    }

    async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.objects().list(kind).await
    }

    fn driver(&self) -> &Driver {
        &self.driver
    }

    fn driver_url(&self) -> String {
        self.driver_url.clone()
    }

    async fn wait(&self, time: Duration) {
        tokio::time::sleep(time.min(LONGEST_WAIT)).await;
    }

    async fn strike_leader(&mut self, fault: LeaderFault) -> Result<()> {
        self.struck = Some(fault);
        let leader = self.pair.cluster.berth().process();
        match fault {
            LeaderFault::Kill => leader.kill().await,
            LeaderFault::Restart => {
                leader.kill().await?;
                self.start_leader().await
            }
            LeaderFault::Stop => leader.signal(Signal::SIGTERM),
            LeaderFault::Pause => leader.signal(Signal::SIGSTOP),
            LeaderFault::CutLinks => {
                self.pair.sites[0].api.cut();
                self.pair.sites[0].peers.cut();
                Ok(())
            }
            LeaderFault::LoseVolumes => {
                self.pair.standby.process().kill().await?;
                leader.kill().await
            }
            LeaderFault::RestoreVolume => anyhow::bail!(ONLY_ON_THE_RIG),
        }
    }

    fn strike_machine(&mut self, _: Role, _: MachineFault) -> bool {
        false
    }

    fn snapshot_leaders_volume(&self) -> Result<()> {
        anyhow::bail!(ONLY_ON_THE_RIG)
    }

    fn snapshot(&self) -> Option<Box<dyn FnOnce()>> {
        None
    }

    async fn heal(&mut self) -> Result<()> {
        let pair = &mut self.pair;
        match self.struck.take() {
            None | Some(LeaderFault::RestoreVolume) => {}
            // On a busy machine its start can outlast its Lease.
            Some(LeaderFault::Restart) => {
                let has_kept_lease = tokio::select! {
                    ready = pair.cluster.berth().wait_ready() => ready.map(|()| true)?,
                    ready = pair.standby.wait_ready() => ready.map(|()| false)?,
                };
                if !has_kept_lease {
                    pair.taken_over().await?;
                }
            }
            Some(LeaderFault::Kill | LeaderFault::Stop) => {
                pair.taken_over().await?;
                pair.restart_standby().await?;
            }
            Some(LeaderFault::Pause) => {
                pair.taken_over().await?;
                pair.standby.process().signal(Signal::SIGCONT)?;
            }
            Some(LeaderFault::CutLinks) => {
                pair.taken_over().await?;
                pair.sites[1].api.mend();
                pair.sites[1].peers.mend();
            }
            Some(LeaderFault::LoseVolumes) => {
                for site in &pair.sites {
                    std::fs::remove_dir_all(site.data_dir())?;
                }
                self.start_leader().await?;
                self.pair.cluster.berth().wait_ready().await?;
                self.pair.restart_standby().await?;
            }
        }
        self.pair.in_step().await
    }

    async fn metrics(&self) -> Result<String> {
        self.pair.cluster.metrics().await
    }

    async fn ask(&self, role: Role, question: &str) -> Result<Value> {
        let berth = if role == Role::Leader { self.pair.cluster.berth() } else { &self.pair.standby };
        let response = http_client().get(format!("{}/api/v1/{question}", berth.history_url())).send().await?;
        ensure!(response.status() == 200, "{question}: {}", response.text().await?);
        Ok(response.json().await?)
    }

    async fn recorded(&self) -> Result<Vec<u8>> {
        let url = format!("{}/api/v1/log/backup", self.pair.cluster.berth().history_url());
        Ok(http_client().get(url).send().await?.error_for_status()?.bytes().await?.into())
    }

    fn output(&self) -> String {
        self.pair.cluster.berth().process().log() + &self.pair.standby.process().log()
    }

    fn check_requests(&self) -> Result<()> {
        Ok(())
    }
}
