//! The APIs that Berth can serve, and what each needs from the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;

use crate::cluster::permissions::{self, BASIC_PERMISSIONS};
use crate::cluster::{Kube, Resource};
use crate::doors::{Needs, berth, clb_ingress, gateway, lbcf};

/// How often Berth looks whether an API has become free to serve.
const LOOK_EVERY: Duration = Duration::from_secs(5);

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
    /// Gateway API's Gateway, TCPRoute and UDPRoute; it needs pools, and is served only when it is named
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

    /// Whether the tool that Berth replaces still serves it. Both would call the same drivers.
    async fn is_taken(self, kube: &Kube) -> Result<bool> {
        Ok(matches!(self, Self::Lbcf | Self::LbcfOld)
            && lbcf::is_running(kube).await.with_context(|| kube.unreachable())?)
    }
}

/// Gateway API's CRDs are not Berth's, so they are no sign that Berth should serve them.
fn candidates(named: &[Api]) -> Vec<Api> {
    let by_default = <Api as strum::VariantArray>::VARIANTS.iter().copied().filter(|api| *api != Api::Gateway);
    if named.is_empty() { by_default.collect() } else { named.to_vec() }
}

/// The APIs that `--apis` names, or else those whose CRDs are installed.
pub async fn choose(kube: &Kube, named: &[Api]) -> Result<Vec<Api>> {
    let mut chosen = Vec::new();
    for api in candidates(named) {
        match api.missing(kube).await?.as_slice() {
            [] => chosen.push(api),
            missing if named.is_empty() && missing.len() == api.needs().resources.len() => {}
            [first, ..] if named.is_empty() => {
                tracing::warn!(
                    "the CRD {} is missing, so the {api} API is not served, and its ports stay as they are",
                    first.qualified()
                );
            }
            [first, ..] if api == Api::Gateway => {
                bail!("the CRD {} is missing, or older than v1.0; install Gateway API's CRDs", first.qualified())
            }
            [first, ..] => bail!(
                "the CRD {} is missing; run `berth crds {api} | kubectl apply --server-side -f -`",
                first.qualified()
            ),
        }
    }
    if chosen.is_empty() {
        bail!("Berth's CRDs are not installed; run `berth crds | kubectl apply --server-side -f -`");
    }
    Ok(chosen)
}

/// Those of `apis` that no other tool serves. Waits until there is one.
pub async fn free_ones(kube: &Kube, apis: &[Api]) -> Result<Vec<Api>> {
    let mut is_first_look = true;
    loop {
        let mut free = Vec::new();
        for &api in apis {
            if !api.is_taken(kube).await? {
                free.push(api);
            } else if is_first_look {
                tracing::warn!(
                    "kube-system/lbcf-controller has a ready pod, so the {api} API is left to it until it stops"
                );
            }
        }
        if !free.is_empty() {
            return Ok(free);
        }
        is_first_look = false;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Waits until another API than those `served` can be served too, and returns it.
pub async fn next_to_serve(
    kube: &Kube,
    namespace: &str,
    named: &[Api],
    clb: &clb_ingress::Args,
    served: &[Api],
) -> Api {
    let mut warned = BTreeSet::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        for api in candidates(named).into_iter().filter(|api| !served.contains(api)) {
            let is_installed = api.missing(kube).await.is_ok_and(|missing| missing.is_empty());
            if !is_installed || api.is_taken(kube).await.unwrap_or(true) {
                continue;
            }
            // A start that would fail must not take the place of this one.
            let permitted = check_permissions(kube, &[api], namespace).await;
            match permitted.and_then(|()| check_flags(clb, &[served, &[api]].concat())) {
                Ok(()) => return api,
                Err(error) if warned.insert(api) => tracing::warn!("the {api} API is not served: {error:#}"),
                Err(_) => {}
            }
        }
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
