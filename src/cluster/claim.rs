//! What Berth keeps of a `PortClaim`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Body, Custom};
use crate::api::{ClaimAdditions, FullClaimSpec, PortClaimSpec, PortClaimStatus};

#[derive(Clone, Debug, PartialEq)]
pub struct PortClaim {
    pub spec: FullClaimSpec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<PortClaimStatus>,
}

/// The two parts of the spec are read apart, since an error in a flattened struct would not name its field.
#[derive(Deserialize)]
struct Wire {
    spec: ClaimAdditions,
}

impl Body for PortClaim {
    type Spec = PortClaimSpec;
    type Status = Box<RawValue>;

    fn project(spec: Option<PortClaimSpec>, status: Option<Box<RawValue>>, raw: &RawValue) -> Result<Self, String> {
        let Custom { spec: public, status } = Custom::project(spec, status, raw)?;
        let wire = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(raw.get()));
        let Wire { spec: added } = wire.map_err(|error| error.to_string())?;
        Ok(Self { spec: FullClaimSpec { public, added }, status })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
