//! A pool's spec as the controller reads it.

use std::ops::Deref;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::listener::parse_network;
use super::{BalancerPoolSpec, Problem};

/// A pool's `driver`, as written. The catalogue of drivers reads it.
pub type DriverFields = serde_json::Map<String, serde_json::Value>;

/// [`BalancerPoolSpec`] is public and can gain no field, so what was added since lives here.
#[derive(Clone, Debug, PartialEq)]
pub struct FullPoolSpec {
    /// Hides the public type's field, which knows only some of the drivers.
    pub driver: DriverFields,
    pub public: BalancerPoolSpec,
    pub added: PoolAdditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolAdditions {
    /// The networks outside the cluster that a Service without a selector may send traffic to, as CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 64)))]
    pub external_backends: Vec<String>,
}

impl FullPoolSpec {
    pub fn external_backends(&self) -> Result<Vec<IpNet>, Problem> {
        let parse = |text: &String| {
            parse_network(text).ok_or_else(|| Problem::invalid(format!("externalBackends: {text:?} is not a CIDR")))
        };
        self.added.external_backends.iter().map(parse).collect()
    }
}

impl Deref for FullPoolSpec {
    type Target = BalancerPoolSpec;

    fn deref(&self) -> &BalancerPoolSpec {
        &self.public
    }
}
