//! What Berth keeps of a `BalancerPool`.

use std::sync::OnceLock;

use berth_actors::model::pool::PoolSpec;
use serde_json::value::RawValue;

use super::{Body, Custom};
use crate::api::{BalancerPoolSpec, BalancerPoolStatus, Problem};

#[derive(Debug)]
pub struct Pool {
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
        let Custom { spec, status } = Custom::project(spec, status, raw)?;
        Ok(Self { spec, status, checked: OnceLock::new() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
