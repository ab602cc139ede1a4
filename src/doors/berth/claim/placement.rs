//! What a claim asks besides its ports: several pools, an address, and to be spared by a drain.

use std::sync::Arc;

use berth_actors::model::{Name, ObjectRef, Placement, Request, SourceRanges, is_same_address};

use super::old_provider::asked_address;
use crate::api::{self, BalancerPoolSpec, DriverSpec, Mode, PortClaimSpec, Problem};
use crate::capabilities::service::service_name;
use crate::cluster::Service;
use crate::doors::berth::{agones, names};
use crate::doors::pool::parse_address;
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;
use crate::support::{as_meant, list_entries};

const MAX_POOLS: usize = 4;

/// Where a claim may be placed, in each of its pools.
pub(super) struct Placements {
    pub pools: Vec<String>,
    /// By pool. The list may be shorter.
    addresses: Vec<Option<String>>,
    stays: bool,
    claim: ObjectRef,
}

/// Reads a list of pools as people type it. It has at least one name, which may be empty.
pub(super) fn pool_names(text: &str) -> Vec<String> {
    let names = without_repeats(list_entries(&text.to_lowercase()).iter().map(String::as_str).take(100));
    if names.is_empty() { vec![String::new()] } else { names }
}

fn without_repeats<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut distinct = Vec::new();
    for name in names.map(str::to_owned) {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

impl Placements {
    pub fn of_claim(
        reader: &Reader,
        claim: &ObjectRef,
        target: &ObjectRef,
        spec: &PortClaimSpec,
    ) -> Result<Self, Problem> {
        let pools = without_repeats([&spec.pool].into_iter().chain(&spec.also_pools).map(String::as_str));
        Self::new(reader, claim, target, pools, spec.address.as_deref()).map_err(Problem::invalid)
    }

    pub fn new(
        reader: &Reader,
        claim: &ObjectRef,
        target: &ObjectRef,
        pools: Vec<String>,
        addresses: Option<&str>,
    ) -> Result<Self, String> {
        limits::check_count("pools", pools.len(), MAX_POOLS)?;
        let addresses = as_meant(addresses.unwrap_or_default());
        let listed: Vec<_> = addresses.trim_end_matches([',', ';', ' ']).splitn(MAX_POOLS + 1, [',', ';']).collect();
        if listed.len() > pools.len() {
            return Err("it names more addresses than pools; a claim has one address in each of its pools".into());
        }
        let addresses = listed.into_iter().map(parse_address).collect::<Result<_, _>>()?;
        Ok(Self { pools, addresses, stays: must_stay(reader, claim, target), claim: claim.clone() })
    }

    /// Its addresses, as a `PortClaim` would name them.
    pub fn address_field(&self) -> Option<String> {
        let listed: Vec<_> = self.addresses.iter().map(|address| address.as_deref().unwrap_or_default()).collect();
        self.addresses.iter().any(Option::is_some).then(|| listed.join(","))
    }

    /// What it `last` asked, for a pod that has gone. A drain need not spare that any longer.
    pub fn repeated(&self, last: &Arc<Request>) -> Arc<Request> {
        let mut request = last.clone();
        if request.placement.stay != self.stays {
            Arc::make_mut(&mut request).placement.stay = self.stays;
        }
        request
    }

    /// What it asks of one of its pools.
    pub fn placement_in(
        &self,
        reader: &Reader,
        index: usize,
        pool: &BalancerPoolSpec,
        own_ranges: &SourceRanges,
    ) -> Result<Placement, Problem> {
        let is_joint = self.pools.len() > 1;
        if is_joint && pool.mode != Mode::Direct {
            let message = format!(
                "pool {} has mode {}; a claim on several pools needs mode Direct",
                self.pools[index], pool.mode
            );
            return Err(Problem::new("UnsupportedTarget", message));
        }
        let pools =
            if is_joint { self.pools.iter().map(|pool| Name::from(pool.as_str())).collect() } else { Vec::new() };
        let has_services = matches!(pool.driver.get(), Ok(DriverSpec::Service(_)));
        let named = self.addresses.get(index).cloned().flatten();
        let published = named.as_deref().filter(|_| has_services).and_then(|named| published_address(reader, named));
        let own_ranges = has_services.then(|| list_in(pool, own_ranges));
        let host = names::host_for(reader, pool, &self.claim);
        Ok(Placement { address: published.or(named), pools, stay: self.stays, class: None, own_ranges, host })
    }
}

/// In a pool of one balancer, a claim that only repeats the pool's ranges has to share with those that have none.
fn list_in(pool: &BalancerPoolSpec, own: &SourceRanges) -> SourceRanges {
    let balancers = pool.existing.len() + pool.create.as_ref().map_or(0, |create| create.max as usize);
    if balancers <= 1 && own.covers(&pool.listener.ranges().readable) { SourceRanges::default() } else { own.clone() }
}

/// The address that claims are shown of the balancer whose Service has `named` among several.
fn published_address(reader: &Reader, named: &str) -> Option<String> {
    let lists_it = |service: &Service| {
        service.ingress.len() > 1 && service.addresses().any(|address| is_same_address(address, named))
    };
    let mut services = reader.services().in_namespace(&reader.settings.namespace);
    services.retain(|service| service.get().is_some_and(lists_it));
    let is_among_them = |name: &str| services.iter().any(|service| service.meta.name() == name);
    let balancers =
        reader.recorded_balancers(|it| it.handle.as_deref().and_then(service_name).is_some_and(is_among_them));
    balancers.first()?.address.clone()
}

/// The address that a Service of Berth's class asks its provider for, or why it is not followed.
///
/// That never moves a port that was granted without it. So it counts only for a claim that is
/// new, is there already, or has named an address before.
pub(super) fn providers_address(reader: &Reader, target: &ObjectRef) -> Result<Option<String>, Problem> {
    let Some(found) = reader.services().get(target) else { return Ok(None) };
    let service = found.get().filter(|service| service.has_berths_class());
    let Some((source, wanted)) = service.and_then(|service| asked_address(&found.meta, service)) else {
        return Ok(None);
    };
    let reservations = reader.reservations(target);
    let follows = reservations.iter().any(|(balancer, request)| {
        request.placement.address.as_deref().is_some()
            || balancer.address.as_deref().is_some_and(|own| is_same_address(own, &wanted))
    });
    let Some((balancer, _)) = reservations.first().filter(|_| !follows) else { return Ok(Some(wanted)) };
    // The message names its address, which may be yet to come.
    reader.follow_balancer(&balancer.name);
    let message = format!(
        "its {source} is {wanted}, but its ports were granted on {} and stay there; to move them, set the annotation {}",
        balancer.address.as_deref().unwrap_or(&balancer.name),
        api::ADDRESS_ANNOTATION
    );
    Err(Problem::new("AddressDiffers", message))
}

/// Whether a drain must leave a pod's own ports alone, since a match may be running on it.
fn must_stay(reader: &Reader, claim: &ObjectRef, target: &ObjectRef) -> bool {
    let Some(pod) = reader.pods().get(target) else { return false };
    let is_drained = || {
        let mut drained = reader.balancers().all().filter(|found| found.get().is_some_and(|found| found.spec.drain));
        drained.any(|found| reader.reservations(claim).iter().any(|(balancer, _)| *balancer.name == *found.meta.name()))
    };
    if agones::is_owned_by_game_server(&pod.meta) && reader.game_servers().unavailable().is_none() {
        // It stays from the start, so that no drain can be quicker than the news of a match.
        let may_move = agones::game_server_of(reader, target).is_none_or(|server| agones::is_idle(server));
        return pod.meta.terminating || !(is_drained() && may_move);
    }
    pod.meta.terminating && is_drained()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_and_addresses_are_read_as_people_type_them() {
        for typed in ["east,west", " east, west\n", "east;west,", "east west east", "East，west", "“east”、“west”"]
        {
            assert_eq!(pool_names(typed), ["east", "west"], "{typed:?}");
        }
        for (typed, clean) in [
            (" 203.0.113.7 ", "203.0.113.7"),
            ("[2001:DB8:0::1]", "2001:db8::1"),
            ("LB.Example.com.", "lb.example.com"),
        ] {
            assert_eq!(parse_address(typed), Ok(Some(clean.to_owned())));
        }
        for wrong in ["203.0.113.7/32", "203.0.113.7:53", "203.0.113", "203.0.113.256", "203.0.113.07", "a b"] {
            assert!(parse_address(wrong).is_err_and(|why| why.contains(wrong)), "{wrong}");
        }
    }
}
