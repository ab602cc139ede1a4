//! The front doors: one folder for each API that Berth serves.
//!
//! No door imports another, except that `enforce_shared_lb` builds on `berth`.

pub mod berth;
pub mod clb_ingress;
pub mod enforce_shared_lb;
pub mod gateway;
pub mod lbcf;
pub mod pool;
pub mod reserved_ports;

use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::cluster::permissions::Permission;
use crate::cluster::{Kube, Resource};
use crate::reconcile::door::Door;

/// What a door needs from the cluster. It is known without any flags.
pub struct Needs {
    /// The kinds that it cannot do without.
    pub resources: Vec<&'static Resource>,
    pub crds: Box<dyn Fn() -> serde_json::Result<Vec<CustomResourceDefinition>> + Send + Sync>,
    /// Besides those that Berth always needs. The chart's roles are generated from these.
    pub permissions: Vec<Permission>,
}

/// What `berth doctor` checked, and what it found.
pub type Check = (String, anyhow::Result<String>);

pub(crate) trait FrontDoor: Door {
    /// Its own checks for `berth doctor`. They change nothing.
    fn examine<'a>(&'a self, _kube: &'a Kube) -> BoxFuture<'a, Vec<Check>> {
        Box::pin(async { Vec::new() })
    }
}
