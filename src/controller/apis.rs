//! The APIs that Berth can serve, and what each needs from the cluster.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use crate::cluster::permissions::{self, BASIC_PERMISSIONS};
use crate::cluster::{Kube, Resource};
use crate::doors::{Needs, berth, clb_ingress, gateway, lbcf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    /// BalancerPool, Balancer and PortClaim
    Pools,
    /// ClbIngress, AppSvc, AppNode and CloudListener; it needs pools
    ClbIngress,
    /// LBCF's objects, in lbcf.tkestack.io
    Lbcf,
    /// LBCF's objects, in lbcf.tke.cloud.tencent.com
    LbcfOld,
    /// Gateway API's Gateway, TCPRoute and UDPRoute; it needs pools
    Gateway,
}

impl Api {
    pub fn needs(self) -> Needs {
        match self {
            Self::Pools => berth::needs(),
            Self::ClbIngress => clb_ingress::needs(),
            Self::Lbcf => lbcf::NEW.needs(),
            Self::LbcfOld => lbcf::OLD.needs(),
            Self::Gateway => gateway::needs(),
        }
    }

    /// Those of its kinds that the API server does not serve.
    pub async fn missing(self, kube: &Kube) -> Result<Vec<&'static Resource>> {
        let resources = self.needs().resources;
        let served = try_join_all(resources.iter().map(|resource| kube.serves(resource)))
            .await
            .with_context(|| kube.unreachable())?;
        Ok(resources
            .into_iter()
            .zip(served)
            .filter(|(_, is_served)| !is_served)
            .map(|(resource, _)| resource)
            .collect())
    }

    pub(super) fn is_lbcfs(self) -> bool {
        matches!(self, Self::Lbcf | Self::LbcfOld)
    }

    /// Whether the tool that Berth replaces still serves it. Both would call the same drivers.
    pub(super) async fn is_taken(self, kube: &Kube) -> Result<bool> {
        Ok(self.is_lbcfs() && lbcf::is_running(kube).await.with_context(|| kube.unreachable())?)
    }
}

/// Refuses flags and APIs that cannot work together.
pub fn check_flags(clb: &clb_ingress::Args, apis: &[Api]) -> Result<()> {
    const INSTALL: &str = "run `berth crds pools clb-ingress | kubectl apply --server-side --force-conflicts -f -`";
    let has_flags = clb.names_a_clb()?;
    let is_served = apis.contains(&Api::ClbIngress);
    ensure!(is_served || !has_flags, "--clbname needs the clb-ingress API; {INSTALL}, and name it in any --apis");
    ensure!(
        !is_served || apis.contains(&Api::Pools),
        "the clb-ingress API needs the pools API; {INSTALL}, and name both or neither in any --apis"
    );
    ensure!(apis.contains(&Api::Pools) || !apis.contains(&Api::Gateway), "the gateway API needs pools in --apis too");
    Ok(())
}

/// Fails with what this account lacks of the permissions that these APIs need.
pub async fn check_permissions(kube: &Kube, apis: &[Api], namespace: &str) -> Result<()> {
    let mut needed = BASIC_PERMISSIONS.to_vec();
    needed.extend(apis.iter().flat_map(|api| api.needs().permissions));
    permissions::check(kube, &needed, namespace).await
}
