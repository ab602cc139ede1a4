//! What a Service asks of the provider that its chart was written for.

use std::net::IpAddr;

use berth_actors::model::DesiredPort;

use super::ports::granted_to;
use crate::api::{self, BalancerPoolSpec, IpFamily, Mode, Problem, ProviderSetting, implied_privacy};
use crate::cluster::{Meta, Service};
use crate::reconcile::objects::Reader;
use crate::support::{as_meant, list_entries};

pub const POOL_NOT_NAMED: &str = "PoolNotNamed";

/// One annotation that is meant for a provider.
pub struct Asked<'a> {
    pub key: &'a str,
    value: &'a str,
    pub setting: ProviderSetting,
}

fn asked_by(meta: &Meta) -> impl Iterator<Item = Asked<'_>> {
    let annotations = meta.annotations.iter();
    annotations.filter_map(|(key, value)| Some(Asked { key, value, setting: ProviderSetting::of(key, value)? }))
}

/// The annotations that the pool's balancers do not follow. In `InPlace` the provider itself reads them.
pub fn not_followed<'a>(meta: &'a Meta, pool: &BalancerPoolSpec) -> Vec<Asked<'a>> {
    let is_read_by_provider = pool.mode == Mode::InPlace;
    asked_by(meta).filter(|asked| !is_read_by_provider && !asked.is_followed_by(pool)).collect()
}

impl Asked<'_> {
    fn is_followed_by(&self, pool: &BalancerPoolSpec) -> bool {
        let of_pool = pool.driver.service().and_then(|service| service.annotations.get(self.key));
        let has_the_same = of_pool.is_some_and(|value| as_meant(value).eq_ignore_ascii_case(&as_meant(self.value)));
        match self.setting {
            ProviderSetting::Private => has_the_same || is_private(pool),
            ProviderSetting::ProxyProtocol => has_the_same || pool.listener.proxy_protocol == Some(true),
            _ => has_the_same,
        }
    }
}

/// What the Service's provider gives it and the pool does not, where a port without that would let in other clients,
/// or give its pods other bytes.
pub fn lacking_safeguards(meta: &Meta, service: &Service, pool: &BalancerPoolSpec) -> Vec<String> {
    let mut lacking: Vec<_> =
        not_followed(meta, pool).into_iter().map(|asked| (asked.key.to_owned(), asked.setting)).collect();
    if pool.mode != Mode::InPlace && !is_private(pool) {
        let implied = implied_privacy(service.load_balancer_class.as_deref(), &meta.annotations);
        lacking.extend(implied.map(|source| (source, ProviderSetting::Private)));
    }
    let in_words = |(source, setting): (String, ProviderSetting)| {
        Some(format!("{source} asks for {}, which the pool does not give", setting.safeguard()?))
    };
    lacking.into_iter().filter_map(in_words).collect()
}

fn is_private(pool: &BalancerPoolSpec) -> bool {
    let Some(service) = pool.driver.service().filter(|_| !pool.private) else { return pool.private };
    let asks_for_it =
        |(key, value): (&String, &String)| ProviderSetting::of(key, value) == Some(ProviderSetting::Private);
    service.annotations.iter().any(asks_for_it) || implied_privacy(service.class(), &service.annotations).is_some()
}

/// Gives no new port to a Service that has not named its pools, and would lose a safeguard there.
pub(super) fn check_pools_are_meant(
    reader: &Reader,
    meta: &Meta,
    pools: &[&BalancerPoolSpec],
    ports: &[DesiredPort],
) -> Result<(), Problem> {
    let Some(service) = reader.services().get(&meta.object).and_then(|found| found.get()) else { return Ok(()) };
    let Some(lacking) = pools.iter().flat_map(|pool| lacking_safeguards(meta, service, pool)).next() else {
        return Ok(());
    };
    let granted = granted_to(reader, meta);
    if ports.iter().all(|port| granted.contains(&port.wanted)) {
        return Ok(());
    }
    let advice = format!("to open its ports all the same, name the pool in the annotation {}", api::POOL_ANNOTATION);
    Err(Problem::new(POOL_NOT_NAMED, format!("{lacking}; {advice}")))
}

/// The address that a Service asks its provider for, and the field or annotation that says so.
///
/// Of one address for each family, it is that of the Service's first family.
pub fn asked_address<'a>(meta: &'a Meta, service: &Service) -> Option<(&'a str, String)> {
    if let Some(address) = service.load_balancer_ip.as_deref().map(as_meant).filter(|it| !it.is_empty()) {
        return Some(("loadBalancerIP", address));
    }
    let mut addresses = Vec::new();
    for asked in asked_by(meta).filter(|asked| asked.setting == ProviderSetting::Address) {
        addresses.extend(list_entries(asked.value).into_iter().map(|address| (asked.key, address)));
    }
    let ip = |address: &str| address.parse::<IpAddr>().ok();
    addresses.sort_by_key(|(_, address)| ip(address).map(IpFamily::of).as_ref() != service.ip_families.first());
    addresses.into_iter().next()
}

/// Whether the annotation lists only this address.
pub fn names_only(asked: &Asked, address: &str) -> bool {
    list_entries(asked.value) == [address]
}
