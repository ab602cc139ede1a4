//! What the controller and the agents tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use berth_actors::model::SourceRanges;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// On each EndpointSlice of a port that the agents carry: its [`Terms`].
pub const TERMS_ANNOTATION: &str = "berth.dev/agent";
/// The route on which an agent serves [`Applied`], with the name of a Service after it.
pub const APPLIED_ROUTE: &str = "/applied";

/// What a slice cannot say in its own fields. To keep kube-proxy out, it lists every endpoint as not ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub claim: String,
    pub source_ranges: SourceRanges,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sticky: bool,
    /// Any other endpoint has the weight 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub weights: BTreeMap<IpAddr, u8>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub terminating: BTreeSet<IpAddr>,
}

/// The ports of a Service that lead anywhere on one node, by name, each with the [`digest`] of its ranges.
pub type Applied = BTreeMap<String, String>;

/// Anyone who reaches a node can read what it has applied, so that does not spell out the ranges.
pub fn digest(ranges: &SourceRanges) -> String {
    hex::encode(&Sha256::digest(ranges.to_string())[..8])
}
