//! A claim's spec as the controller reads it.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PortClaimSpec;

/// [`PortClaimSpec`] is public and can gain no field, so what was added since lives here.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FullClaimSpec {
    #[serde(flatten)]
    pub public: PortClaimSpec,
    #[serde(flatten)]
    pub added: ClaimAdditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimAdditions {
    /// The IP address or host name that its balancer must have. With alsoPools, it is that in pool,
    /// or else one for each pool, in order and with commas between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub address: Option<String>,
    /// Further pools in which it gets the same numbers. It is granted in all of them or in none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3), inner(length(min = 1, max = 253)))]
    pub also_pools: Vec<String>,
}

impl From<PortClaimSpec> for FullClaimSpec {
    fn from(public: PortClaimSpec) -> Self {
        Self { public, added: ClaimAdditions::default() }
    }
}

impl Deref for FullClaimSpec {
    type Target = PortClaimSpec;

    fn deref(&self) -> &PortClaimSpec {
        &self.public
    }
}
