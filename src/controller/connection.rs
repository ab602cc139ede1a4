//! The cluster, once Berth has checked that it can work there.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::apis::{self, Api};
use super::args::Args;
use super::crd_check::check_balancer_crd;
use super::doors::Doors;
use super::start::Store;
use super::wanted_apis::{self, WantedApis};
use crate::cluster::{BALANCERS, Kube, connect};
use crate::reconcile::copies::{Copies, read_copies};
use crate::reconcile::objects::Shared;
use crate::support::blocking;

pub struct Connection {
    pub kube: Kube,
    pub cluster: String,
    pub wanted: WantedApis,
    /// Those that are served.
    pub apis: Vec<Api>,
    pub doors: Doors,
    pub shared: Arc<Shared>,
}

impl Connection {
    /// Also opens the log in `data_dir`, which has a say in the APIs.
    pub async fn establish(args: &Args, data_dir: &Path) -> Result<(Self, Store)> {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        let mut wanted = WantedApis::by_flags(args)?;
        // First, so that a start which the cluster rules out leaves the folder as it is.
        let mut apis = checked_apis(&kube, args, &wanted).await?;
        let cluster = kube.cluster_id().await?;
        let store = open(data_dir, &cluster).await?;
        if wanted.add_recorded(store.world.pools.values(), store.world.balancers.values()) {
            apis = checked_apis(&kube, args, &wanted).await?;
        }
        apis = wanted_apis::at_least_one(apis)?;
        if !args.dry_run {
            apis = wanted_apis::free_ones(&kube, &apis).await?;
        }
        let doors = Doors::open(&apis, args);
        let shared = Shared::new(args.settings(args.cluster.namespace(&kube), &doors.all));
        Ok((Self { kube, cluster, wanted, apis, doors, shared }, store))
    }

    /// `None` if the `Balancer` objects are not served.
    pub async fn copies(&self, store: &Store) -> Result<Option<Copies>> {
        match self.shared.settings.door_of(BALANCERS.id) {
            Some(_) => read_copies(&self.kube, &store.world).await.map(Some),
            None => Ok(None),
        }
    }
}

/// The wanted APIs that are installed. Fails if Berth could not serve them.
async fn checked_apis(kube: &Kube, args: &Args, wanted: &WantedApis) -> Result<Vec<Api>> {
    let apis = wanted_apis::installed(kube, wanted).await?;
    apis::check_flags(&args.clb, &apis)?;
    if !args.dry_run && !apis.is_empty() {
        apis::check_permissions(kube, &apis, &args.cluster.namespace(kube)).await?;
        if apis.contains(&Api::Pools) {
            check_balancer_crd(kube).await?;
        }
    }
    Ok(apis)
}

async fn open(data_dir: &Path, cluster: &str) -> Result<Store> {
    let data_dir = data_dir.to_owned();
    let cluster = cluster.to_owned();
    blocking(move || Store::open(&data_dir, &cluster)).await?
}
