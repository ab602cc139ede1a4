//! Refuses a `Balancer` CRD that is older than this Berth. The API server would drop the fields that it
//! lacks without a word, and a recovery would miss them.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::CustomResourceExt;
use serde_json::Value;

use crate::api::Balancer;
use crate::cluster::{BALANCERS, Kube};

/// The API server publishes a CRD's schema a moment after it has stored it.
const LOOKS: usize = 6;
const PAUSE: Duration = Duration::from_millis(500);

/// It passes if the API server publishes no schema, as before Kubernetes 1.24.
pub async fn check_balancer_crd(kube: &Kube) -> Result<()> {
    let mut looks = 0;
    loop {
        let Ok(Some(served)) = kube.schema(&BALANCERS).await else { return Ok(()) };
        let crd = serde_json::to_value(Balancer::crd())?;
        let own = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
        let Some(field) = first_missing(own, &served["properties"]["status"], "status") else { return Ok(()) };
        looks += 1;
        if looks == LOOKS {
            bail!(
                "the CRD {} is outdated, and lacks {field}; run `berth crds | kubectl apply --server-side --force-conflicts -f -`",
                BALANCERS.qualified()
            );
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// The path of a field that the schema `own` has and `served` lacks.
fn first_missing(own: &Value, served: &Value, path: &str) -> Option<String> {
    if served.is_null() {
        return Some(path.to_owned());
    }
    if let Some(items) = own.get("items") {
        return first_missing(items, &served["items"], path);
    }
    let mut fields = own["properties"].as_object()?.iter();
    fields.find_map(|(name, field)| first_missing(field, &served["properties"][name], &format!("{path}.{name}")))
}
