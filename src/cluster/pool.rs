//! What Berth keeps of a `BalancerPool`.

use std::sync::OnceLock;

use berth_actors::model::pool::PoolSpec;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::object::spec_again;
use super::{Body, Custom};
use crate::api::{BalancerPoolSpec, BalancerPoolStatus, DriverFields, FullPoolSpec, PoolAdditions, Problem};

#[derive(Debug)]
pub struct Pool {
    pub spec: FullPoolSpec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<BalancerPoolStatus>,
    /// What the spec amounts to. Every claim asks, so it is worked out once.
    pub checked: OnceLock<Result<PoolSpec, Problem>>,
}

/// The fields that the public type cannot hold.
#[derive(Deserialize)]
struct Additions {
    driver: DriverFields,
    #[serde(flatten)]
    added: PoolAdditions,
}

impl Body for Pool {
    type Spec = BalancerPoolSpec;
    type Status = Box<RawValue>;

    fn project(spec: Option<BalancerPoolSpec>, status: Option<Box<RawValue>>, raw: &RawValue) -> Result<Self, String> {
        let Custom { spec: public, status } = Custom::project(spec, status, raw)?;
        let Additions { driver, added } = spec_again(raw)?;
        Ok(Self { spec: FullPoolSpec { driver, public, added }, status, checked: OnceLock::new() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
