//! The built-in drivers. Each is one folder, and one line of the list below.

use std::sync::Arc;

use berth_actors::Driver;
use berth_actors::model::balancer::Outcome;
use berth_actors::model::{Attributes, Protocol};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Surroundings;
use super::cloud_common::{Habits, Instances};
use crate::api::{self, BalancerPoolSpec, DriverFields, Mode};
use crate::cluster::permissions::Permission;
use crate::cluster::{FamilyChoice, Labels, lenient};

macro_rules! catalogue {
    ($($(#[doc = $doc:literal])+ $field:ident: $variant:ident($spec:ty),)+) => {
        /// The driver that a pool names, with its settings. As JSON, it is the pool's `driver`.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub enum DriverKind {
            $($variant($spec),)+
        }

        // The shape of a pool's `driver` in its CRD.
        #[derive(JsonSchema)]
        #[expect(dead_code, reason = "only its schema is used")]
        pub(super) struct Shape {
            $($(#[doc = $doc])+ $field: Option<$spec>,)+
        }

        $(impl Catalogued for $spec {})+

        impl DriverKind {
            /// The name of each, and what holds for it.
            pub const ALL: &[(&str, Facts)] = &[$((stringify!($field), <$spec>::FACTS),)+];

            /// Its field in a pool's `driver`, and its word in metrics and messages.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => stringify!($field),)+ }
            }

            pub fn facts(&self) -> Facts {
                match self { $(Self::$variant(_) => <$spec>::FACTS,)+ }
            }

            pub fn spec(&self) -> &dyn BuiltIn {
                match self { $(Self::$variant(spec) => spec,)+ }
            }

            pub fn spec_mut(&mut self) -> &mut dyn BuiltIn {
                match self { $(Self::$variant(spec) => spec,)+ }
            }
        }
    };
}

catalogue! {
    /// A server that speaks the webhook protocol, such as `berth driver nginx`.
    webhook: Webhook(api::WebhookSpec),
    /// Tencent Cloud CLB.
    tencent: Tencent(api::TencentSpec),
    /// Alibaba Cloud SLB, for Delegate and InPlace.
    alibaba: Alibaba(api::AlibabaSpec),
    /// Huawei Cloud ELB, for Delegate and InPlace.
    huawei: Huawei(api::HuaweiSpec),
    /// The cluster's own LoadBalancer Services, whatever serves them.
    service: Service(super::service::ServiceSpec),
    /// Makes ids and nothing else, for trying Delegate and InPlace.
    fake: Fake(api::FakeSpec),
}

/// Only the list above implements this, so a driver that is left out of it does not compile.
#[diagnostic::on_unimplemented(message = "`{Self}` is missing from the list in src/drivers/catalogue.rs")]
pub trait Catalogued {}

/// What holds for a driver whatever its settings.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Whether it serves mode `Direct`.
    pub makes_listeners: bool,
    /// The annotations in which a Service names one of its balancers to the cloud's own controller.
    /// Without any, it cannot serve the modes `Delegate` and `InPlace`.
    pub id_annotations: &'static [&'static str],
    /// What it needs from the cluster. Berth starts without these, and a pool then says what it lacks.
    pub permissions: &'static [Permission],
}

/// It stands apart from [`BuiltIn`] because a trait with a constant cannot be used through `dyn`.
pub trait HasFacts: BuiltIn {
    const FACTS: Facts;
}

/// The settings of a built-in driver. Errors are sentences for the pool's status.
pub trait BuiltIn: Catalogued + Send + Sync {
    /// The Secret of Berth's namespace that it reads.
    fn secret_name(&self) -> Option<&str> {
        None
    }

    /// Refuses settings that cannot work.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Takes what it needs from the rest of its pool's spec, or refuses a pool that it cannot serve.
    fn join(&mut self, _pool: &BalancerPoolSpec) -> Result<(), String> {
        Ok(())
    }

    /// Refuses an edit that the balancers made under `old` cannot follow.
    fn check_change(&self, _old: &DriverKind) -> Result<(), String> {
        Ok(())
    }

    /// For a cloud: the settings, by name, under which alone its instances can be found and used.
    fn fixed_settings(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Whether a claim may ask for this protocol.
    fn offers(&self, _protocol: Protocol) -> bool {
        true
    }

    /// Which of a pod's addresses its balancers can reach, if not any.
    fn family_choice(&self) -> Option<FamilyChoice> {
        None
    }

    /// Whether it can leave a terminating backend its open flows, and give it no new ones.
    fn keeps_flows(&self) -> bool {
        false
    }

    /// Whether it takes the parameter `weight` of a backend.
    fn has_weights(&self) -> bool {
        true
    }

    /// The driver for mode `Direct`.
    fn direct(&self, _surroundings: Arc<Surroundings>) -> Result<Arc<dyn Driver>, String> {
        Err("this driver makes no listeners".into())
    }

    /// The driver for the modes `Delegate` and `InPlace`.
    fn instances(&self, _surroundings: Arc<Surroundings>) -> Result<Arc<dyn Instances>, String> {
        Err("this driver has no cloud controller to leave its listeners to".into())
    }

    /// What the cloud's own controller needs on a Service, to serve it from this balancer.
    fn annotations_for(&self, _handle: &Attributes) -> Labels {
        Labels::new()
    }

    /// How the cloud's own controller behaves.
    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// A name for the real balancer behind `handle`, which is the same in every pool that has this
    /// kind of driver. `None` if the handle does not tell.
    fn identify(&self, handle: &Attributes) -> Option<String> {
        handle.get("id").cloned()
    }

    /// Finds out whether the driver can work, if it can without a balancer. It changes nothing.
    fn probe(&self, _surroundings: Arc<Surroundings>) -> Option<BoxFuture<'_, Outcome>> {
        None
    }
}

impl DriverKind {
    /// Reads a pool's `driver`.
    pub fn of(fields: &DriverFields) -> Result<Self, String> {
        let mut given =
            Self::ALL.iter().filter_map(|(name, _)| fields.get_key_value(*name)).filter(|(_, spec)| !spec.is_null());
        match (given.next(), given.next()) {
            (Some((name, spec)), None) => {
                lenient(serde_json::json!({name: spec})).map_err(|cause| format!("driver.{cause}"))
            }
            _ => Err("give exactly one kind of driver".into()),
        }
    }

    /// Refuses a mode that it cannot serve, and settings that cannot work.
    pub fn check(&self, mode: Mode) -> Result<(), String> {
        let (name, facts) = (self.name(), self.facts());
        match mode {
            Mode::Direct if !facts.makes_listeners => Err(format!(
                "the {name} driver makes no listeners, so it cannot serve mode Direct; use Delegate or InPlace"
            )),
            Mode::Delegate | Mode::InPlace if facts.id_annotations.is_empty() => {
                Err(format!("mode {mode} needs a cloud's own controller, so it needs a cloud driver or fake"))
            }
            _ => self.spec().check(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::{Body, Service};

    fn read(driver: Value) -> Result<DriverKind, String> {
        DriverKind::of(driver.as_object().unwrap())
    }

    #[test]
    fn a_pool_names_exactly_one_driver() {
        assert_eq!(read(json!({"fake": {}, "webhook": null})).unwrap().name(), "fake");
        for unclear in [json!({}), json!({"other": {}}), json!({"fake": {}, "webhook": {"url": "http://a"}})] {
            assert_eq!(read(unclear).unwrap_err(), "give exactly one kind of driver");
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        let cause = read(json!({"webhook": {"url": 7}})).unwrap_err();
        assert!(cause.starts_with("driver.webhook.url: invalid type"), "{cause}");
    }

    #[test]
    fn a_driver_refuses_the_modes_that_it_cannot_serve() {
        let (fake, webhook) =
            (read(json!({"fake": {}})).unwrap(), read(json!({"webhook": {"url": "http://a"}})).unwrap());
        assert!(fake.check(Mode::InPlace).is_ok() && webhook.check(Mode::Direct).is_ok());
        assert!(fake.check(Mode::Direct).unwrap_err().contains("makes no listeners"));
        assert!(webhook.check(Mode::Delegate).unwrap_err().contains("needs a cloud's own controller"));
    }

    #[test]
    fn the_cache_keeps_every_annotation_that_names_a_balancer() {
        for key in DriverKind::ALL.iter().flat_map(|(_, facts)| facts.id_annotations) {
            assert!(Service::keeps_annotation(key), "{key}");
        }
    }
}
