//! How many of a pool's balancers may go to claims with source ranges of their own, where each has one list.

use super::forecast::Forecast;
use crate::model::pool::{Offer, PoolClaim};
use crate::model::{Balancer, Name, Pool, Reason};

/// What the lists of other claims have taken, as one claim with a list finds it.
pub(super) struct Lists<'a> {
    pool: &'a Pool,
    /// Each such balancer, and whether the claim's namespace is on it.
    taken: Vec<(&'a Name, bool)>,
}

impl<'a> Lists<'a> {
    /// `None` if no limit concerns the claim.
    pub(super) fn around(known: &PoolClaim, pool: &'a Pool, forecast: &Forecast) -> Option<Self> {
        known.request.placement.list().filter(|_| pool.spec.every_port.has_one_list)?;
        let claim = &known.request.owner.claim;
        let taken = pool.balancers.keys().filter_map(|name| {
            // Its claims are on their way to another, which is the one that counts.
            let balancer = forecast.balancer(name).filter(|balancer| !balancer.controls.drain)?;
            let holders = balancer.holders_of_list(claim);
            (!holders.is_empty()).then(|| (name, holders.iter().any(|other| other.namespace() == claim.namespace())))
        });
        Some(Self { pool, taken: taken.collect() })
    }

    /// Why the claim may not have this balancer, or with `None` a new one.
    pub(super) fn bar(&self, balancer: Option<&Name>) -> Option<Reason> {
        let spec = &self.pool.spec;
        let max = spec.max_lists_per_namespace;
        let is_namespaces = self.taken.iter().find(|(name, _)| Some(*name) == balancer).map(|(_, is_its)| *is_its);
        let most_balancers = spec.create_max.unwrap_or(0) as usize + spec.existing.len();
        let of_namespace = self.taken.iter().filter(|(_, is_its)| *is_its).count();
        match is_namespaces {
            Some(true) => None,
            _ if of_namespace >= max as usize => Some(Reason::TooManyLists { max }),
            None if most_balancers > 1 && self.taken.len() + 1 >= most_balancers => Some(Reason::LastBalancer),
            _ => None,
        }
    }

    /// Leaves the offers that the limits allow, and no empty balancer while one with the same list has room.
    pub(super) fn narrow(&self, offers: &mut Vec<Offer>) {
        offers.retain(|offer| self.bar(Some(&offer.balancer)).is_none());
        let has_list = |offer: &Offer| self.taken.iter().any(|(name, _)| **name == offer.balancer);
        if offers.iter().any(has_list) {
            offers.retain(has_list);
        }
    }
}

/// Whether the claim's edit gives it a first list, which the balancer where it is alone would follow.
pub(super) fn would_take(known: &PoolClaim, balancer: &Balancer) -> bool {
    let last = known.reservation.as_ref().and_then(|it| it.request.placement.own_ranges.as_ref());
    last.is_some_and(|last| last.admit_everyone()) && balancer.is_vacant_for(&known.request.owner.claim)
}
