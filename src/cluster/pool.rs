//! What Berth keeps of a `BalancerPool`.

use std::sync::OnceLock;

use berth_actors::model::pool::PoolSpec;
use serde_json::value::RawValue;

use super::{Body, Custom};
use crate::api::{BalancerPoolSpec, BalancerPoolStatus, DriverSpec, Problem, ServiceSpec};

#[derive(Debug)]
pub struct Pool {
    /// With the provider of its status, if it names none.
    pub spec: BalancerPoolSpec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<BalancerPoolStatus>,
    /// What the spec amounts to. Every claim asks, so it is worked out once.
    pub checked: OnceLock<Result<PoolSpec, Problem>>,
}

impl Body for Pool {
    type Spec = BalancerPoolSpec;
    type Status = Box<RawValue>;

    fn project(spec: Option<BalancerPoolSpec>, status: Option<Box<RawValue>>, raw: &RawValue) -> Result<Self, String> {
        let Custom { mut spec, status } = Custom::<BalancerPoolSpec, BalancerPoolStatus>::project(spec, status, raw)?;
        if let Some(service) = spec.driver.service().filter(|service| service.provider.is_none()) {
            let provider = status.as_ref().and_then(|status| status.provider);
            spec.driver = DriverSpec::Service(ServiceSpec { provider, ..service.clone() }).into();
        }
        Ok(Self { spec, status, checked: OnceLock::new() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
