//! The flags, and the steps that a start with a configuration file takes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use berth_actors::model::World;
use tokio::net::TcpListener;

use super::adopt::{self, Adoption};
use super::config::Config;
use super::{api, pool};
use crate::cluster::{Change, Kube};
use crate::reconcile::restores::Copies;
use crate::reconcile::status::Env;
use crate::support::host::Listener;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "shared-lb")]
pub struct Args {
    /// enforce-shared-lb's configuration file: make a pool of it, and take over that tool's Services
    #[arg(short, long, env = "BERTH_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where to serve enforce-shared-lb's /health and /api [default: the file's addr and port]
    #[arg(long, env = "BERTH_CONFIG_LISTEN", value_name = "ADDR", requires = "config")]
    pub config_listen: Option<SocketAddr>,
}

/// Its steps come in the order of a start.
pub struct Migration {
    config: Config,
    listen: Option<SocketAddr>,
    /// `None` once an earlier start has finished it.
    adoption: Option<Adoption>,
    running: api::Running,
}

impl Migration {
    pub fn load(args: &Args) -> Result<Option<Self>> {
        let Some(path) = &args.config else { return Ok(None) };
        let config = Config::load(path)?;
        for warning in &config.warnings {
            tracing::warn!("{}: {warning}", path.display());
        }
        Ok(Some(Self { config, listen: args.config_listen, adoption: None, running: Arc::new(OnceLock::new()) }))
    }

    pub async fn listen(&self) -> Result<(Listener, axum::Router)> {
        let (host, port) = match self.listen {
            Some(address) => (address.ip().to_string(), address.port()),
            None => (self.config.host.clone(), self.config.port),
        };
        let listener = TcpListener::bind((host.as_str(), port)).await.with_context(|| {
            format!("cannot listen on {host}:{port}; change the file's addr and port, or give --config-listen")
        })?;
        Ok((listener.try_into()?, api::routes(self.running.clone())))
    }

    /// The old tool's balancers that the log has yet to take over.
    pub async fn adopt(&mut self, kube: &Kube, world: &World) -> Result<Copies> {
        if pool::has_adopted(kube).await? {
            return Ok(Copies::new());
        }
        let (adoption, copies) = adopt::adopt(&self.config, kube, world).await?;
        self.adoption = Some(adoption);
        Ok(copies)
    }

    /// Writes the pool and its Secret. They go into the cache at once, since adopted balancers
    /// must not be taken for those of a pool that is gone.
    pub async fn install(&self, env: &Env) -> Result<Vec<Change>> {
        pool::install(env, &self.config, self.adoption.as_ref()).await
    }

    /// Returns the work that goes on for as long as Berth runs.
    pub async fn start(self, env: Arc<Env>) -> impl Future<Output = ()> {
        if let Some(adoption) = &self.adoption
            && env.dry_run.is_none()
        {
            pool::note_adoption(&env, adoption).await;
        }
        self.running.get_or_init(|| env.shared.clone());
        pool::retire_adopted(env)
    }
}
