//! The provider of a pool of the `service` driver that names none.

use berth_actors::model::Pool;
use berth_actors::model::pool::PoolSpec;

use crate::api::{BalancerPoolSpec, DriverSpec, GENERATED_LABEL, Problem, Provider, ServiceSpec};
use crate::capabilities::Reference;
use crate::capabilities::service::{PROVIDER_ANNOTATION, recognise};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::PENDING;

/// Holds a pool back until its status has its provider. One that the log has as generic goes on as that.
pub(super) fn check_known(reader: &Reader, name: &str, pool: &BalancerPoolSpec) -> Result<(), Problem> {
    let is_unknown = pool.driver.service().is_some_and(|service| service.provider.is_none());
    if is_unknown && recorded(reader, name) != Some(Provider::Generic) && !reader.settings.is_dry_run() {
        return Err(Problem::new(PENDING, format!("Berth has yet to recognise the provider of pool {name}")));
    }
    Ok(())
}

/// The provider for the pool's status. Only a new pool gets the one that serves the cluster now.
pub fn provider_of(reader: &Reader, name: &str, pool: &BalancerPoolSpec) -> Option<Provider> {
    let service = pool.driver.service()?;
    let known = service.provider.or_else(|| recorded(reader, name)).or_else(|| of_its_services(reader, name));
    let is_new = pool.existing.is_empty() && service.load_balancer_class.is_none();
    Some(known.unwrap_or_else(|| if is_new { recognise(reader.unnoted()) } else { Provider::Generic }))
}

fn recorded(reader: &Reader, name: &str) -> Option<Provider> {
    recorded_settings(reader, name).map(|service| service.provider())
}

pub(super) fn recorded_settings(reader: &Reader, name: &str) -> Option<ServiceSpec> {
    let Reference::Pool { driver, .. } = Reference::parse(&reader.recorded_pool(name)?.spec.driver).ok()? else {
        return None;
    };
    if let DriverSpec::Service(service) = *driver { Some(service) } else { None }
}

/// That of the Services which an earlier pool of this name has left.
fn of_its_services(reader: &Reader, pool: &str) -> Option<Provider> {
    let mut services = reader.unnoted().services.in_namespace(&reader.settings.namespace).map(|it| &it.meta);
    let is_named_after_it = |name: &str| name == format!("{pool}-{}", Pool::number_of(name));
    let left = services.find(|meta| meta.label(GENERATED_LABEL).is_some() && is_named_after_it(meta.name()))?;
    Some(left.annotation(PROVIDER_ANNOTATION).and_then(|name| name.parse().ok()).unwrap_or_default())
}

/// The settings of a generic pool, with what the cluster's provider is known to do with source ranges.
pub fn with_judged_ranges(reader: &Reader, service: &ServiceSpec) -> ServiceSpec {
    let is_undecided = service.provider() == Provider::Generic && service.class().is_none();
    let judged = || is_undecided.then(|| recognise(reader.unnoted()))?.holds_ranges();
    ServiceSpec { trust_source_ranges: service.trust_source_ranges.or_else(judged), ..service.clone() }
}

/// Puts that judgement in the spec, so that the log has it.
pub fn judge_ranges(reader: &Reader, pool: &BalancerPoolSpec, spec: &mut PoolSpec) {
    let Some(service) = pool.driver.service().map(|service| with_judged_ranges(reader, service)) else { return };
    spec.every_port.has_one_list = !service.agent && service.doubt_of_ranges().is_none();
    spec.driver = Reference::Pool { driver: Box::new(DriverSpec::Service(service)), mode: pool.mode }.to_string();
}
