//! A release's controller in a cluster of its own, and what happens to its volume.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_sandbox::{Controller, free_port};
use tokio::process::Command;

use crate::released::drivers::Drivers;
use crate::released::fixture::{FIRST, ask, files_ending, output, snapshot_seq, text};
use crate::support::manifests::service;
use crate::support::*;

/// The first release has no metric that says when it is idle.
const QUIET: Duration = Duration::from_secs(3);

pub struct Run {
    pub program: PathBuf,
    pub drivers: Drivers,
    is_first: bool,
    cluster: Cluster,
}

impl Deref for Run {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Run {
    pub async fn start(commit: &str, program: &Path) -> Result<Self> {
        let cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
        cluster.apply_crds(&output(Command::new(program).arg("crds")).await?).await?;
        cluster.apply_crds(&gateway::usual_crds()?).await?;
        cluster.install_agones().await?;
        fs::write(cluster.dir.path().join("peer-token"), "any text")?;

        let drivers = Drivers::start(&cluster, commit, program, cluster.dir.path()).await?;
        let mut run = Self { program: program.to_owned(), drivers, is_first: commit == FIRST, cluster };
        run.start_berth().await?;
        Ok(run)
    }

    fn spawn(&self, volume: &str) -> Result<Controller> {
        let mut args = ["--lease-duration=6s", "--move-grace=1s", "--drift-interval=2s"].map(String::from).to_vec();
        args.extend(["--min-retry-delay=1s", "--retry-delay-step=1s", "--max-retry-delay=2s"].map(String::from));
        if self.is_first {
            args.push("--apis=pools,lbcf,clb-ingress".into());
        } else {
            args.push("--apis=pools,lbcf,clb-ingress,gateway".into());
            args.push("--listener-grace=1h".into());
            args.push(format!("--peer-listen=127.0.0.1:{}", free_port()?));
            args.push(format!("--peer-token-file={}", self.dir.path().join("peer-token").display()));
        }
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        Controller::spawn(&self.program, self.dir.path().join(volume), self.plane.kubeconfig(), &args)
    }

    async fn start_berth(&mut self) -> Result<()> {
        let berth = self.spawn("a")?;
        self.cluster.berth.insert(berth).wait_ready().await
    }

    pub async fn stop_berth(&mut self) -> Result<()> {
        let berth = self.cluster.berth.take().context("Berth does not run")?;
        Ok(ensure!(berth.process().terminate().await?.success(), "{}", berth.process().log_tail()))
    }

    /// Waits until a record's message has all of these words.
    pub async fn has_recorded(&self, words: &[&str]) -> Result<()> {
        let source = format!("--data-dir={}", self.data_dir().display());
        wait_for(&format!("a record with {words:?}"), async || {
            let records = ask(&self.program, &["history"], &source).await?;
            let says = |record: &Value| words.iter().all(|word| text(&record["message"]).contains(word));
            Ok(ensure!(records.iter().any(says), "there is none"))
        })
        .await
    }

    pub async fn wait_until_quiet(&self) -> Result<()> {
        let mut last_seq = 0.0;
        let mut busy_at = Instant::now();
        wait_for("the log to stand still", async || {
            let seq = self.metric("berth_log_sequence").await?;
            if seq != last_seq || self.metric("berth_status_backlog").await? > 0.0 {
                last_seq = seq;
                busy_at = Instant::now();
            }
            Ok(ensure!(busy_at.elapsed() > QUIET, "it is at {seq}"))
        })
        .await
    }

    /// Makes records that the volume of the next leader lacks.
    async fn grant_one_more_port(&self) -> Result<()> {
        self.apply([service("unseen", "plain", &["17900"])]).await?;
        self.ready("service-unseen").await?;
        self.wait_until_quiet().await
    }

    pub async fn recover_from_a_stale_volume(&mut self) -> Result<()> {
        let stale = self.dir.path().join("stale");
        self.stop_berth().await?;
        copy_volume(&self.data_dir(), &stale)?;
        self.start_berth().await?;
        self.grant_one_more_port().await?;
        self.stop_berth().await?;

        fs::remove_dir_all(self.data_dir())?;
        fs::rename(&stale, self.data_dir())?;
        self.start_berth().await?;
        self.has_recorded(&["the log is stale"]).await?;
        self.wait_until_quiet().await
    }

    /// A standby that is behind takes over and recovers. The old leader follows it, and then leads again.
    pub async fn set_a_tail_aside(&mut self) -> Result<()> {
        self.wait_until_quiet().await?;
        let standby = self.spawn("b")?;
        in_step(&standby).await?;
        standby.process().kill().await?;
        self.grant_one_more_port().await?;
        self.cluster.kill_berth().await?;

        let other = self.spawn("b")?;
        other.wait_ready().await?;
        self.cluster.berth = Some(self.spawn("a")?);
        in_step(self.berth()).await?;
        self.has_recorded(&["has set aside"]).await?;
        other.process().terminate().await?;
        self.berth().wait_ready().await?;
        self.wait_until_quiet().await
    }

    /// A Berth takes a snapshot after a megabyte of records, or soon after a start that finds none.
    pub async fn take_a_snapshot(&mut self) -> Result<()> {
        self.stop_berth().await?;
        for snapshot in files_ending(&self.data_dir(), "snap")? {
            fs::remove_file(snapshot)?;
        }
        self.start_berth().await?;
        wait_for("a snapshot", async || snapshot_seq(&self.data_dir())).await?;
        Ok(())
    }
}

async fn in_step(standby: &Controller) -> Result<()> {
    let url = format!("{}/availablez", standby.url());
    let is_available = async || Ok(http_client().get(&url).send().await?.error_for_status()?);
    standby.process().wait_for("the standby to be in step", is_available).await?;
    Ok(())
}
