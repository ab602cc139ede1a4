//! A pool's spec as the controller reads it.

use std::ops::Deref;

use super::BalancerPoolSpec;

/// A pool's `driver`, as written. The catalogue of drivers reads it.
pub type DriverFields = serde_json::Map<String, serde_json::Value>;

/// [`BalancerPoolSpec`] is public and can gain no field, so what was added since lives here.
#[derive(Clone, Debug, PartialEq)]
pub struct FullPoolSpec {
    /// Hides the public type's field, which knows only some of the drivers.
    pub driver: DriverFields,
    pub public: BalancerPoolSpec,
}

impl Deref for FullPoolSpec {
    type Target = BalancerPoolSpec;

    fn deref(&self) -> &BalancerPoolSpec {
        &self.public
    }
}
