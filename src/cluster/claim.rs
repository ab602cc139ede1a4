//! What Berth keeps of a `PortClaim`.

use serde_json::value::RawValue;

use super::{Body, Custom};
use crate::api::{PortClaimSpec, PortClaimStatus};

#[derive(Clone, Debug, PartialEq)]
pub struct PortClaim {
    pub spec: PortClaimSpec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<PortClaimStatus>,
}

impl Body for PortClaim {
    type Spec = PortClaimSpec;
    type Status = Box<RawValue>;

    fn project(spec: Option<PortClaimSpec>, status: Option<Box<RawValue>>, raw: &RawValue) -> Result<Self, String> {
        let Custom { spec, mut status } = Custom::<_, PortClaimStatus>::project(spec, status, raw)?;
        if let Some(status) = &mut status {
            status.endpoints.shrink_to_fit();
            status.conditions.shrink_to_fit();
        }
        Ok(Self { spec, status })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
