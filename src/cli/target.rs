//! The balancer that `drain` and `abandon` act on. They work through the API server, so RBAC and its audit
//! log apply, and what they ask for survives a crash of the controller.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::Balancer;
use crate::cluster::{BALANCERS, Kube, Verb, Write};
use crate::history::KubeArgs;

#[derive(clap::Args)]
pub struct Target {
    /// The Balancer, as `kubectl get balancers` names it
    #[arg(value_name = "BALANCER")]
    pub name: String,
}

impl Target {
    pub async fn open(&self, args: &KubeArgs) -> Result<(Kube, Balancer)> {
        let kube = args.connect().await?;
        let found = self.read(&kube).await?;
        Ok((kube, found.with_context(|| format!("there is no Balancer {:?}; see `kubectl get balancers`", self.name))?))
    }

    pub async fn read(&self, kube: &Kube) -> Result<Option<Balancer>> {
        kube.get(&BALANCERS, &BALANCERS.object("", &self.name))
            .await
            .with_context(|| format!("cannot read the Balancer {}", self.name))
    }

    /// `manager` is what the history names as having made the change.
    pub async fn patch(&self, kube: &Kube, manager: &'static str, patch: Value) -> Result<()> {
        let patch = Write::new(Verb::MergePatch, &BALANCERS, &BALANCERS.object("", &self.name), patch);
        let changed = kube.write::<Value>(&Write { manager, ..patch }).await;
        changed.with_context(|| format!("cannot change the Balancer {}", self.name))?;
        Ok(())
    }
}
