//! `who`, for a claim's DNS name in place of an address.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use berth_actors::model::{ObjectRef, Seq, World, tag};
use berth_actors::replay;

use super::Reader;
use super::tenure::Tenure;
use crate::history::PortFilter;
use crate::history::time::Moment;

/// A claim, and every address at which it has had the port.
pub(super) struct Named {
    pub claim: ObjectRef,
    pub addresses: BTreeSet<String>,
}

impl Named {
    /// `None` unless some claim had the endpoint's address as its name at one of these moments.
    pub fn find(reader: &Reader, endpoint: &PortFilter, moments: &[Moment]) -> Result<Option<Self>> {
        let Some(name) = endpoint.address.as_deref().filter(|address| address.parse::<IpAddr>().is_err()) else {
            return Ok(None);
        };
        let mut worlds = moments.iter().filter_map(|moment| reader.world(*moment).ok());
        let Some(claim) = worlds.find_map(|world| owner_of(&world, name.trim_end_matches('.'))) else {
            return Ok(None);
        };

        let mut tenures = Vec::new();
        reader.scan(1..=Seq::MAX, &[tag::TENURE.into(), claim.to_string()], |record| {
            tenures.extend(Tenure::ended_by(&replay::decode(record)?.event));
            Ok(true)
        })?;
        tenures.extend(reader.world(Moment::Now)?.balancers.values().flat_map(|balancer| Tenure::running(balancer)));
        tenures.retain(|tenure| tenure.owner == claim.as_str() && tenure.is_on(endpoint));
        Ok(Some(Self { claim, addresses: tenures.into_iter().filter_map(|tenure| tenure.address).collect() }))
    }
}

fn owner_of(world: &World, name: &str) -> Option<ObjectRef> {
    let mut grants = world.balancers.values().flat_map(|balancer| balancer.listeners.values()).map(|it| &it.grant);
    let named =
        grants.find(|grant| grant.placement.host.as_deref().is_some_and(|host| host.eq_ignore_ascii_case(name)));
    Some(named?.owner.claim.clone())
}
