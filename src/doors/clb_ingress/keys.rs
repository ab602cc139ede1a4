//! What a driver needs of this API and the log must not hold: credentials from flags, and inline certificates.

use std::sync::Arc;

use berth_actors::model::Attributes;
use berth_actors::model::balancer::Grant;

use super::api::{INGRESSES, IngressSpec, spec_of};
use super::flags::Args;
use super::tables::TABLES;
use super::tls::{Digested, SETTING};
use crate::cluster::{Cluster, SecretData};

pub struct Keys {
    args: Args,
}

impl Keys {
    pub fn new(args: &Args) -> Self {
        Self { args: args.clone() }
    }

    /// The credentials from the flags, if `name` stands for them and not for a Secret.
    pub fn secret(&self, name: &str) -> Option<Result<Arc<SecretData>, String>> {
        self.args.secret(name)
    }

    /// A listener's settings, with the certificates that its digest stands for.
    pub fn listener_settings(&self, cluster: &Cluster, grant: &Grant) -> Result<Attributes, String> {
        let mut settings = grant.desired.settings.to_attributes();
        if grant.owner.claim.kind() == INGRESSES.id
            && let Some(setting) = settings.get_mut(SETTING)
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
}
