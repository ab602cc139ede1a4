//! Putting inline certificates back into a driver's call. The log has only their digest.

use berth_actors::model::Attributes;
use berth_actors::model::balancer::Grant;

use super::api::{IngressSpec, spec_of};
use super::tables::TABLES;
use super::tls::{Digested, SETTING};
use crate::cluster::Cluster;

/// A listener's settings, with the certificates that its digest stands for.
pub fn with_keys(cluster: &Cluster, grant: &Grant) -> Result<Attributes, String> {
    let mut settings = grant.desired.settings.to_attributes();
    if let Some(setting) = settings.get_mut(SETTING)
        && serde_json::from_str::<Digested>(setting).is_ok()
    {
        let object = grant.owner.claim.object();
        let spec = cluster.part(&TABLES).ingresses.get(&object).and_then(|ingress| spec_of(ingress).ok());
        let rules = spec.into_iter().flat_map(IngressSpec::rules);
        let tls = rules.filter_map(|placed| placed.rule.tls.as_ref()).find(|tls| tls.setting() == *setting);
        *setting = tls.ok_or_else(|| format!("{object} no longer has this listener's certificate"))?.whole();
    }
    Ok(settings)
}
