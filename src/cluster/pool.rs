//! What Berth keeps of a `BalancerPool`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Body, Custom};
use crate::api::{BalancerPoolSpec, BalancerPoolStatus, DriverFields, FullPoolSpec, PoolAdditions};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub spec: FullPoolSpec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<BalancerPoolStatus>,
}

#[derive(Deserialize)]
struct Wire {
    spec: Additions,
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
        let Wire { spec: Additions { driver, added } } =
            serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        Ok(Self { spec: FullPoolSpec { driver, public, added }, status })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
