//! The APIs that Berth can serve, and what each needs from the cluster.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::reconcile::door::Door;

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
}

/// One line of a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub resource: &'static Resource,
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
    /// Whether it is needed only in Berth's own namespace.
    pub is_local: bool,
    /// The only objects that it is needed for; empty for all.
    pub resource_names: &'static [&'static str],
}

pub const READ: &[&str] = &["get", "list", "watch"];

pub const fn allow(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { resource, subresource: "", verbs, is_local: false, resource_names: &[] }
}

pub const fn allow_status(resource: &'static Resource, verbs: &'static [&'static str]) -> Permission {
    Permission { subresource: "status", ..allow(resource, verbs) }
}

/// What Berth needs whichever APIs it serves.
pub const BASIC_PERMISSIONS: &[Permission] = &[
    Permission { is_local: true, ..allow(&LEASES, &["get", "create", "update"]) },
    Permission { is_local: true, ..allow(&SECRETS, &["list", "watch"]) },
    allow(&PODS, READ),
    allow(&SERVICES, READ),
    allow(&NODES, &["list", "watch"]),
    allow(&NAMESPACES, READ),
    allow(&EVENTS, &["create"]),
    allow(&CRDS, &["get"]),
    allow_status(&PODS, &["patch"]),
];

impl Api {
    pub fn door(self) -> &'static dyn Door {
        match self {
            Self::Pools => &crate::doors::berth::Pools,
            Self::ClbIngress => &crate::doors::clb_ingress::ClbIngresses,
            Self::Lbcf => &crate::doors::lbcf::NEW,
            Self::LbcfOld => &crate::doors::lbcf::OLD,
        }
    }

    /// Those of its kinds that the API server does not serve.
    pub async fn missing(self, kube: &Kube) -> Result<Vec<&'static Resource>> {
        let resources = self.door().resources();
        let served = try_join_all(resources.iter().map(|resource| kube.serves(resource)))
            .await
            .with_context(|| unreachable(kube))?;
        Ok(resources
            .into_iter()
            .zip(served)
            .filter(|(_, is_served)| !is_served)
            .map(|(resource, _)| resource)
            .collect())
    }
}

pub fn unreachable(kube: &Kube) -> String {
    format!("cannot use the API server at {}; check the kubeconfig", kube.server)
}

/// The APIs that were asked for, or else those whose CRDs are installed.
pub async fn choose(kube: &Kube, asked: &[Api]) -> Result<Vec<Api>> {
    let mut chosen = Vec::new();
    for &api in if asked.is_empty() { <Api as strum::VariantArray>::VARIANTS } else { asked } {
        match api.missing(kube).await?.as_slice() {
            [] => chosen.push(api),
            missing if asked.is_empty() && missing.len() == api.door().resources().len() => {}
            [first, ..] if asked.is_empty() => {
                tracing::warn!(
                    "the CRD {} is missing, so the {api} API is not served, and its ports stay as they are",
                    first.qualified()
                );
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

/// Fails with what the caller lacks of the permissions that these APIs need.
pub async fn check_permissions(kube: &Kube, apis: &[Api], namespace: &str) -> Result<()> {
    let needed: Vec<_> =
        BASIC_PERMISSIONS.iter().copied().chain(apis.iter().flat_map(|api| api.door().permissions())).collect();
    let needed: Vec<_> =
        needed.iter().flat_map(|permission| permission.verbs.iter().map(move |verb| (permission, *verb))).collect();
    let ask = async |&(permission, verb): &(&Permission, &str)| {
        let attributes = json!({
            "group": permission.resource.group, "resource": permission.resource.plural, "subresource": permission.subresource,
            "name": permission.resource_names.first(),
            "verb": verb, "namespace": if permission.is_local { namespace } else { "" },
        });
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        kube.request::<Value>(Method::POST, path, Some(&review)).await.map(|review| review["status"]["allowed"] == true)
    };
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for group in needed.chunks(4) {
        let allowed = try_join_all(group.iter().map(&ask)).await.with_context(|| unreachable(kube))?;
        for ((permission, verb), _) in group.iter().zip(allowed).filter(|(_, is_allowed)| !is_allowed) {
            let subresource =
                Some(permission.subresource).filter(|name| !name.is_empty()).map(|name| format!("/{name}"));
            let place = permission.is_local.then(|| format!(" in {namespace}"));
            let what =
                [Some(permission.resource.qualified()), subresource, place].into_iter().flatten().collect::<String>();
            missing.entry(what).or_default().push(*verb);
        }
    }
    let missing: Vec<_> = missing.into_iter().map(|(what, verbs)| format!("{} {what}", verbs.join(", "))).collect();
    ensure!(
        missing.is_empty(),
        "this account may not {}; grant it the rules that `berth roles` prints",
        missing.join("; ")
    );
    Ok(())
}
