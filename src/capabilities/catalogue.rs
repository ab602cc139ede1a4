//! The capabilities of every built-in driver, and the checks of a pool that follow from them.

use super::{Capabilities, alibaba, fake, huawei, service, tencent};
use crate::api::{BalancerPoolSpec, DriverSpec, Mode};
use crate::cluster::permissions::Permission;

/// What the built-in drivers need from the cluster.
pub const PERMISSIONS: &[Permission] = service::PERMISSIONS;

/// The annotations in which a Service names a balancer of any cloud.
pub fn id_annotations() -> impl Iterator<Item = &'static str> {
    [tencent::ID_ANNOTATIONS, alibaba::ID_ANNOTATIONS, huawei::ID_ANNOTATIONS, fake::ID_ANNOTATIONS]
        .into_iter()
        .flatten()
        .copied()
}

impl DriverSpec {
    pub(crate) fn capabilities(&self) -> &dyn Capabilities {
        match self {
            Self::Webhook(spec) => spec,
            Self::Tencent(spec) => spec,
            Self::Alibaba(spec) => spec,
            Self::Huawei(spec) => spec,
            Self::Service(spec) => spec,
            Self::Fake(spec) => spec,
        }
    }

    /// Refuses a mode that it cannot serve, and settings that cannot work.
    pub(crate) fn check(&self, mode: Mode) -> Result<(), String> {
        let name = self.name();
        let capabilities = self.capabilities();
        match mode {
            Mode::Direct if !capabilities.makes_listeners() => Err(format!(
                "the {name} driver makes no listeners, so it cannot serve mode Direct; use Delegate or InPlace"
            )),
            Mode::Delegate | Mode::InPlace if capabilities.id_annotations().is_empty() => {
                Err(format!("mode {mode} needs a cloud's own controller, so it needs a cloud driver or fake"))
            }
            _ => capabilities.check(),
        }
    }

    /// Refuses a pool that it cannot serve.
    pub(crate) fn check_for_pool(&self, pool: &BalancerPoolSpec) -> Result<(), String> {
        self.check(pool.mode)?;
        match self {
            Self::Service(spec) => spec.check_pool(pool),
            _ => Ok(()),
        }
    }

    /// Refuses an edit that the balancers made under `old` cannot follow.
    pub(crate) fn check_change(&self, old: &Self) -> Result<(), String> {
        match (self, old) {
            (Self::Service(new), Self::Service(old)) => new.check_change_from(old),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::{Body, Service};

    fn read(driver: Value) -> DriverSpec {
        serde_json::from_value(driver).unwrap()
    }

    #[test]
    fn a_driver_refuses_the_modes_that_it_cannot_serve() {
        let fake = read(json!({"fake": {}}));
        let webhook = read(json!({"webhook": {"url": "http://a"}}));
        assert!(fake.check(Mode::InPlace).is_ok() && webhook.check(Mode::Direct).is_ok());
        assert!(fake.check(Mode::Direct).unwrap_err().contains("makes no listeners"));
        assert!(webhook.check(Mode::Delegate).unwrap_err().contains("needs a cloud's own controller"));
    }

    #[test]
    fn the_cache_keeps_every_annotation_that_names_a_balancer() {
        for key in id_annotations() {
            assert!(Service::keeps_annotation(key), "{key}");
        }
    }
}
