//! Which APIs Berth should serve. Installed CRDs are no sign of that, since another controller may be serving them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_actors::model::{Balancer, ObjectRef, Pool};
use strum::VariantArray;

use super::apis::{Api, check_flags, check_permissions};
use super::args::Args;
use crate::cluster::Kube;
use crate::doors::{clb_ingress, lbcf};
use crate::reconcile::objects::Shared;

/// How often Berth looks whether it should serve other APIs.
const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct WantedApis {
    pub all: Vec<Api>,
    /// Whether `--apis` names them. Otherwise each is served only if its CRDs are installed.
    pub are_named: bool,
}

impl WantedApis {
    /// Those that `--apis` names, or else `pools` and those that other flags are for.
    pub fn by_flags(args: &Args) -> Result<Self> {
        if !args.cluster.apis.is_empty() {
            return Ok(Self { all: args.cluster.apis.clone(), are_named: true });
        }
        let mut all = vec![Api::Pools];
        if args.clb.names_a_clb()? {
            all.push(Api::ClbIngress);
        }
        if args.lbcf.are_given() || args.ignored.has_lbcfs_own {
            all.extend([Api::Lbcf, Api::LbcfOld]);
        }
        Ok(Self { all, are_named: false })
    }

    /// Without `--apis`, adds those whose objects the log holds. Returns whether that added any.
    pub fn add_recorded<'a>(
        &mut self,
        pools: impl IntoIterator<Item = &'a Arc<Pool>>,
        balancers: impl IntoIterator<Item = &'a Arc<Balancer>>,
    ) -> bool {
        if self.are_named {
            return false;
        }
        // A balancer that stands alone is named after its object.
        let standalone: Vec<_> =
            balancers.into_iter().filter_map(|balancer| ObjectRef::parse(&balancer.name)).collect();
        let mut kinds: BTreeSet<_> = standalone.iter().map(ObjectRef::kind).collect();
        for pool in pools {
            kinds.extend(pool.claims.keys().map(ObjectRef::kind));
        }
        let count = self.all.len();
        for api in Api::VARIANTS {
            let is_recorded = api.needs().resources.iter().any(|resource| kinds.contains(resource.id));
            if is_recorded && !self.all.contains(api) {
                self.all.push(*api);
            }
        }
        self.all.len() > count
    }
}

/// The wanted APIs whose CRDs are installed. Fails if one that `--apis` names lacks any.
pub async fn installed(kube: &Kube, wanted: &WantedApis) -> Result<Vec<Api>> {
    let mut chosen = Vec::new();
    for &api in &wanted.all {
        match api.missing(kube).await?.as_slice() {
            [] => chosen.push(api),
            missing if !wanted.are_named && missing.len() == api.needs().resources.len() => {}
            [first, ..] if !wanted.are_named => {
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
    Ok(chosen)
}

pub fn at_least_one(apis: Vec<Api>) -> Result<Vec<Api>> {
    ensure!(
        !apis.is_empty(),
        "Berth's CRDs are not installed; run `berth crds | kubectl apply --server-side -f -`, or name other APIs in --apis"
    );
    Ok(apis)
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
                    "kube-system/lbcf-controller is not stopped, so the {api} API is left to it until it is scaled to 0"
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

/// Waits until other APIs than those `served` should be, and returns why.
pub async fn next_change(
    kube: &Kube,
    shared: &Shared,
    mut wanted: WantedApis,
    clb: &clb_ingress::Args,
    served: &[Api],
) -> String {
    let namespace = &shared.settings.namespace;
    let mut warned = BTreeSet::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if served.iter().any(|api| api.is_lbcfs()) && lbcf::has_ready_pod(&shared.cache.read().cluster) {
            return "kube-system/lbcf-controller is back".into();
        }
        // A recovery, or a leader that this Berth has followed, may have added to the log.
        wanted.add_recorded(&shared.view.pools(), &shared.view.balancers());
        for &api in wanted.all.iter().filter(|api| !served.contains(api)) {
            let is_installed = api.missing(kube).await.is_ok_and(|missing| missing.is_empty());
            if !is_installed || api.is_taken(kube).await.unwrap_or(true) {
                continue;
            }
            // A start that would fail must not take the place of this one.
            let permitted = check_permissions(kube, &[api], namespace).await;
            match permitted.and_then(|()| check_flags(clb, &[served, &[api]].concat())) {
                Ok(()) => return format!("the {api} API can now be served"),
                Err(error) if warned.insert(api) => tracing::warn!("the {api} API is not served: {error:#}"),
                Err(_) => {}
            }
        }
    }
}
