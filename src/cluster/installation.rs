//! Where in a cluster Berth runs, as its Lease tells a command from outside.

use std::fmt::{self, Display};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::lease::{EPOCH_ANNOTATION, LEADER_ANNOTATION, NAME, holder_of};
use super::{ApiError, Kube, LEASES};

/// Where the manual installs it.
const USUAL_NAMESPACE: &str = "berth-system";

/// A namespace in which a Berth leads, or has led.
#[derive(Clone, Debug)]
pub struct Installation {
    pub namespace: String,
    /// The pod or machine that holds the Lease, or held it last.
    pub leader: Option<String>,
    /// `None` if the Lease was given up.
    pub renewed: Option<String>,
}

impl Installation {
    fn of(lease: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let annotations = &lease["metadata"]["annotations"];
        annotations.get(EPOCH_ANNOTATION)?;
        Some(Self {
            namespace: text(&lease["metadata"]["namespace"])?,
            leader: text(&annotations[LEADER_ANNOTATION]),
            renewed: text(&lease["spec"]["renewTime"]).filter(|_| !holder_of(lease).is_empty()),
        })
    }

    pub fn is_running(&self) -> bool {
        self.renewed.is_some()
    }

    pub async fn in_namespace(kube: &Kube, namespace: &str) -> Result<Option<Self>, ApiError> {
        Ok(kube.get(&LEASES, &LEASES.object(namespace, NAME)).await?.as_ref().and_then(Self::of))
    }

    pub async fn everywhere(kube: &Kube) -> Result<Vec<Self>, ApiError> {
        Ok(kube.namesakes(&LEASES, NAME).await?.iter().filter_map(Self::of).collect())
    }

    /// The one in `namespace`, or else the cluster's. `None` if it is sure that there is none.
    pub async fn find(kube: &Kube, namespace: Option<&str>) -> Result<Option<Self>> {
        if let Some(namespace) = namespace {
            let found = Self::in_namespace(kube, namespace).await;
            return found.with_context(|| format!("cannot read Berth's Lease in {namespace}"));
        }
        match Self::everywhere(kube).await {
            Ok(all) => only_one(all),
            Err(error) if error.is_forbidden() => Self::in_likely_namespaces(kube).await.map(Some),
            Err(error) => Err(error).with_context(|| kube.unreachable()),
        }
    }

    /// For an account that may not look in every namespace.
    async fn in_likely_namespaces(kube: &Kube) -> Result<Self> {
        for namespace in [USUAL_NAMESPACE, kube.default_namespace()] {
            if let Ok(Some(found)) = Self::in_namespace(kube, namespace).await {
                return Ok(found);
            }
        }
        bail!(
            "this account may not list Leases, and finds none of Berth's in {USUAL_NAMESPACE}; give --namespace, and \
             have the Role berth-history bound to it there"
        )
    }
}

/// Any tenant can write a Lease that looks like Berth's, so a command never picks among several.
fn only_one(mut all: Vec<Installation>) -> Result<Option<Installation>> {
    if all.len() > 1 {
        let places: Vec<_> = all.iter().map(Installation::to_string).collect();
        bail!("several namespaces have a Lease of Berth's, so give --namespace: {}", places.join("; "));
    }
    Ok(all.pop())
}

impl Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let leader = self.leader.as_deref().unwrap_or("a Berth");
        match &self.renewed {
            Some(renewed) => write!(f, "{leader} holds it in {}, and renewed it at {renewed}", self.namespace),
            None => write!(f, "nobody holds it in {}", self.namespace),
        }
    }
}
