//! The cluster, once Berth has checked that it can work there.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::apis::{self, Api};
use super::args::Args;
use super::crd_check::check_balancer_crd;
use super::doors::Doors;
use super::start::Store;
use crate::cluster::{BALANCERS, Kube, connect};
use crate::reconcile::copies::{Copies, read_copies};
use crate::reconcile::objects::Shared;
use crate::support::blocking;

pub struct Connection {
    pub kube: Kube,
    pub cluster: String,
    pub apis: Vec<Api>,
    pub doors: Doors,
    pub shared: Arc<Shared>,
}

impl Connection {
    pub async fn establish(args: &Args) -> Result<Self> {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        let namespace = args.cluster.namespace(&kube);
        let mut apis = apis::choose(&kube, &args.cluster.apis).await?;
        apis::check_flags(&args.clb, &apis)?;
        if !args.dry_run {
            apis::check_permissions(&kube, &apis, &namespace).await?;
            if apis.contains(&Api::Pools) {
                check_balancer_crd(&kube).await?;
            }
            apis = apis::free_ones(&kube, &apis).await?;
        }
        let doors = Doors::open(&apis, args);
        let shared = Shared::new(args.settings(namespace, &doors.all));
        Ok(Self { cluster: kube.cluster_id().await?, kube, apis, doors, shared })
    }

    /// `None` if the `Balancer` objects are not served.
    pub async fn copies(&self, store: &Store) -> Result<Option<Copies>> {
        match self.shared.settings.door_of(BALANCERS.id) {
            Some(_) => read_copies(&self.kube, &store.world).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn open(&self, data_dir: &Path) -> Result<Store> {
        let data_dir = data_dir.to_owned();
        let cluster = self.cluster.clone();
        blocking(move || Store::open(&data_dir, &cluster)).await?
    }
}
