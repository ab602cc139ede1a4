//! The status job that keeps a claim's `DNSEndpoint`.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use serde_json::json;

use super::host::first_labels;
use super::object::{CLAIM_ANNOTATION, DNS_ENDPOINTS, DnsEndpoint, Spec, TABLE, claim_of};
use super::records;
use crate::api::{Endpoint, GENERATED_LABEL, Problem};
use crate::cluster::{ApiError, Object};
use crate::reconcile::moves;
use crate::reconcile::objects::{Cache, Shared};
use crate::reconcile::report::Report;
use crate::reconcile::status::Writer;

/// A new port can be Ready a moment before kube-proxy, or the provider, carries it.
const SETTLING: Duration = Duration::from_secs(5);

/// What a claim's `DNSEndpoint` is, and should be.
struct Found {
    object: ObjectRef,
    existing: Option<Arc<Object<DnsEndpoint>>>,
    wanted: Spec,
}

impl Found {
    /// `None` if there is none, and should be none.
    fn of(shared: &Shared, cache: &Cache, claim: &ObjectRef, report: Option<&Report>) -> Option<Self> {
        let table = cache.cluster.part(&TABLE);
        let wanted = report.map(|report| records::of(&cache.cluster, report)).unwrap_or_default();
        if table.unavailable.is_some() || wanted.endpoints.is_empty() && table.iter().next().is_none() {
            return None;
        }
        let object = DNS_ENDPOINTS.object(&shared.settings.namespace, &first_labels(claim));
        Some(Self { existing: table.get(&object).cloned(), object, wanted })
    }

    fn is_written(&self) -> bool {
        self.existing.as_ref().and_then(|found| found.get()).is_some_and(|found| found.spec == self.wanted)
    }
}

/// `report` is `None` for a subject that asks for nothing.
pub async fn write(writer: &mut Writer<'_>, claim: &ObjectRef, report: Option<&Report>) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let Some(found) = Found::of(shared, &shared.cache.read(), claim, report) else { return Ok(()) };
    let is_moving = report.is_some_and(|report| moves::old_places(report).next().is_some());
    if is_moving {
        // The name follows the new port's first backend.
        writer.follow(claim);
    }
    let is_wanted = !found.wanted.endpoints.is_empty();
    let Some(existing) = &found.existing else {
        if is_wanted {
            let metadata = json!({"labels": {GENERATED_LABEL: claim.kind()}, "annotations": {CLAIM_ANNOTATION: claim}});
            writer.create(&DNS_ENDPOINTS, &found.object, json!({"metadata": metadata, "spec": found.wanted})).await?;
        }
        return Ok(());
    };
    if claim_of(&existing.meta).is_some_and(|other| other != *claim) {
        // A user's `PortClaim` is taking the name of a generated one, or giving it back.
        writer.follow(&found.object);
    } else if !is_wanted {
        writer.delete(&DNS_ENDPOINTS, &existing.meta).await?;
    } else if !found.is_written() && (!is_moving || writer.has_lasted(format!("{:?}", found.wanted), SETTLING)) {
        let patch = json!({"metadata": {"annotations": {CLAIM_ANNOTATION: claim}}, "spec": found.wanted});
        writer.patch(&DNS_ENDPOINTS, &existing.meta, patch).await?;
    }
    Ok(())
}

/// Why a moving claim's name may still lead to its old ports, which have to stay open meanwhile.
pub fn lag(shared: &Shared, report: &Report) -> Option<Problem> {
    let old = moves::old_places(report).find_map(|old| records::named_endpoint(report, old))?;
    let is_on_new_place = |it: &Endpoint| !it.leaving && it.host == old.host;
    report.endpoints.iter().find(|endpoint| is_on_new_place(endpoint))?;
    let found = Found::of(shared, &shared.cache.read(), &report.claim, Some(report))?;
    let existing = found.existing.as_ref()?;
    let (status, records) = existing.get().map(|it| (&it.status, &it.spec.endpoints))?;
    let is_old = |address: &String| {
        *address == old.address && !report.endpoints.iter().any(|it| is_on_new_place(it) && it.address == *address)
    };
    // One that external-dns has never read is in no client's hands.
    let observed = status.as_ref().and_then(|status| status.observed_generation).filter(|read| *read > 0);
    let cause = if !found.is_written() || records.iter().flat_map(|record| &record.targets).any(is_old) {
        "Berth has yet to point it at the new address"
    } else if observed.is_some() && observed < existing.meta.generation {
        "external-dns has yet to read its new address"
    } else {
        return None;
    };
    Some(Problem::new("NameNotPublished", format!("its old ports stay open for the name {}: {cause}", old.host)))
}
