//! Who holds an address and port, as one balancer's state has it.

use berth_actors::model::{Attributes, Balancer, Settings};
use serde::{Deserialize, Serialize};

use super::standalone::Standalone;
use super::state::{Backend, backends};
use super::tenure::Tenure;
use crate::history::PortFilter;

#[derive(Serialize, Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub tenure: Tenure,
    /// `None` where only the tenure has been kept.
    pub backends: Option<Vec<Backend>>,
    /// Who was allowed in. Empty for everyone, and `None` where only the tenure has been kept.
    pub source_ranges: Option<Vec<String>>,
    /// The ranges that were asked for, if the driver had not confirmed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_ranges: Option<Vec<String>>,
    /// The driver had yet to confirm a change of settings.
    #[serde(default)]
    pub settings_pending: bool,
}

impl Holder {
    /// For a moment whose state is no longer known.
    pub fn of_tenure(tenure: Tenure) -> Self {
        Self { tenure, backends: None, source_ranges: None, requested_ranges: None, settings_pending: false }
    }

    pub fn all_on(balancer: &Balancer, endpoint: &PortFilter) -> Vec<Self> {
        if !balancer.spec.is_pooled() {
            return Vec::from_iter(Self::of_standalone(balancer, endpoint));
        }
        if !endpoint.has_address(balancer.address.as_deref()) {
            return Vec::new();
        }
        let mut holders = Vec::new();
        for (key, listener) in balancer.listeners.iter().filter(|(key, _)| endpoint.has_socket(key.port, key.protocol))
        {
            let (admitted, requested) = (listener.admitted(), &listener.grant.desired.settings.source_ranges);
            holders.push(Self {
                tenure: Tenure::new(&balancer.name, balancer.tenure(key, &listener.grant), false),
                backends: Some(backends(&listener.backends)),
                source_ranges: Some(admitted.to_strings()),
                requested_ranges: (admitted != *requested).then(|| requested.to_strings()),
                settings_pending: listener.grant.outdated,
            });
        }
        holders
    }

    fn of_standalone(balancer: &Balancer, endpoint: &PortFilter) -> Option<Self> {
        let alone = Standalone::of(balancer).filter(|alone| endpoint.address.iter().all(|it| alone.is_known_as(it)))?;
        Some(Self {
            tenure: alone.tenure().filter(|tenure| tenure.is_on(endpoint))?,
            backends: balancer.backends(None).map(backends),
            source_ranges: Some(typed_ranges(&balancer.spec.attributes)),
            requested_ranges: None,
            settings_pending: balancer.outdated.is_some(),
        })
    }
}

/// Those of a balancer that stands alone, as a tenant typed them for its driver.
fn typed_ranges(attributes: &Attributes) -> Vec<String> {
    let ranges = attributes.get(Settings::SOURCE_RANGES).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    ranges.filter(|range| !range.is_empty()).map(str::to_owned).collect()
}
