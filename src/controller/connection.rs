//! The cluster, once Berth has checked that it can work there.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use berth_store::{Archive, Error};

use super::apis::{self, Api};
use super::args::Args;
use super::crd_check::check_balancer_crd;
use super::doors::Doors;
use super::start::Store;
use super::wanted_apis::{self, WantedApis};
use crate::cluster::{BALANCERS, Kube};
use crate::reconcile::objects::Shared;
use crate::reconcile::restores::{Comparison, compare, names_log};
use crate::support::{blocking, host};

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
        let kube = args.cluster.connect().await?;
        let mut wanted = WantedApis::by_flags(args)?;
        // First, so that a start which the cluster rules out leaves the folder as it is.
        let starting = kube.insistent();
        let mut apis = checked_apis(&starting, args, &wanted).await?;
        let cluster = starting.cluster_id().await?;
        let store = open(&starting, data_dir, &cluster).await?;
        if wanted.add_recorded(store.world.pools.values(), store.world.balancers.values()) {
            apis = checked_apis(&starting, args, &wanted).await?;
        }
        apis = wanted_apis::at_least_one(apis)?;
        if !args.dry_run {
            apis = wanted_apis::free_ones(&starting, &apis).await?;
        }
        let doors = Doors::open(&apis, args);
        let shared = Shared::new(args.settings(args.cluster.namespace(&kube), &doors.all));
        Ok((Self { kube, cluster, wanted, apis, doors, shared }, store))
    }

    /// `None` if the `Balancer` objects are not served.
    pub async fn compare(&self, store: &Store) -> Result<Option<Comparison>> {
        match self.shared.settings.door_of(BALANCERS.id) {
            Some(_) => compare(&self.kube.insistent(), &store.world, store.log.archive()).await.map(Some),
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

/// Another cluster's log is refused, unless this cluster's objects show that it was rebuilt from that one.
async fn open(kube: &Kube, data_dir: &Path, cluster: &str) -> Result<Store> {
    let attempt = |is_rebuilt| {
        let (data_dir, cluster) = (data_dir.to_owned(), cluster.to_owned());
        blocking(move || Store::open(&data_dir, &cluster, is_rebuilt))
    };
    let refusal = match attempt(false).await? {
        Err(error) if matches!(error.downcast_ref(), Some(Error::OtherOwner { .. })) => error,
        opened => return opened,
    };
    let folder = data_dir.to_owned();
    let id = blocking(move || Archive::open_on(&*host().disk(), &folder).map(|it| it.identity().id.clone())).await?;
    match id {
        Ok(id) if names_log(kube, &id).await.unwrap_or(false) => attempt(true).await?,
        _ => Err(refusal),
    }
}
