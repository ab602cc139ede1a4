//! Which Gateways are Berth's, and the pool that each class stands for.

use berth_actors::model::Name;

use super::api::{CONTROLLER, ClassSpec, GatewaySpec};
use super::tables::TABLES;
use crate::api::{BalancerPoolSpec, Mode, Problem};
use crate::cluster::{Meta, POOLS};
use crate::doors::pool;
use crate::reconcile::objects::Reader;

pub const INVALID_PARAMETERS: &str = "InvalidParameters";

/// The name of the pool that a class of Berth's stands for, if that can serve Gateways.
pub fn pool_of<'a>(reader: &Reader, class: &'a ClassSpec) -> Result<&'a str, Problem> {
    let invalid = |message: String| Problem::new(INVALID_PARAMETERS, message);
    let reference = class.parameters_ref.as_ref().filter(|it| it.is_to(&POOLS) && it.namespace.is_none());
    let advice = "parametersRef must name a BalancerPool, in the group berth.dev and without a namespace";
    let name = &reference.ok_or_else(|| invalid(advice.into()))?.name;
    let found =
        reader.pools().named("", name).ok_or_else(|| invalid(format!("there is no BalancerPool named {name:?}")))?;
    pool::check(reader, found).map_err(|problem| invalid(format!("pool {name}: {}", problem.message)))?;
    match found.get().map(|pool| pool.spec.mode) {
        Some(Mode::Direct) => Ok(name),
        _ => Err(invalid(format!("pool {name} must have mode Direct"))),
    }
}

/// A Gateway's pool. `None` if the Gateway is another controller's.
pub fn pool_for<'a>(
    reader: &Reader<'a>,
    gateway: &Meta,
    spec: &GatewaySpec,
) -> Option<Result<(Name, &'a BalancerPoolSpec), Problem>> {
    let name = &spec.gateway_class_name;
    let found = reader.noting(&reader.part(&TABLES).classes).named("", name);
    let Some(class) = found.and_then(|class| class.get()) else {
        // A class that is deleted by mistake must close no port.
        let problem = Problem::new("UnknownClass", format!("there is no GatewayClass named {name:?}"));
        return (!reader.held(&gateway.object).is_empty()).then_some(Err(problem));
    };
    (class.spec.controller_name == CONTROLLER).then(|| {
        let of_class = |problem: Problem| Problem::new("InvalidClass", format!("class {name}: {}", problem.message));
        let pool_name = match earlier_pool(reader, gateway, name, &class.spec) {
            Some(earlier) => earlier,
            None => pool_of(reader, &class.spec).map_err(of_class)?.into(),
        };
        let pool = pool::usable(reader, &pool_name, gateway.namespace())?;
        Ok((pool_name, pool))
    })
}

/// The pool in which the Gateway got its place by this class, if the class has named another since.
fn earlier_pool(reader: &Reader, gateway: &Meta, class: &str, spec: &ClassSpec) -> Option<Name> {
    let mut pools = Vec::new();
    for (balancer, request) in reader.reservations(&gateway.object) {
        // 0.1.0 recorded no class.
        let is_by_this_class = request.placement.class.as_deref().is_none_or(|recorded| recorded == class);
        if is_by_this_class && request.owner.uid == *gateway.uid {
            pools.extend(balancer.spec.pool().cloned());
        }
    }
    let is_named = |pool: &Name| spec.parameters_ref.as_ref().is_some_and(|named| named.name == **pool);
    if pools.iter().any(is_named) { None } else { pools.pop() }
}
