//! What a Service or a `PortClaim` would ask of its pool, and what it would be told, before any Berth runs.

use std::sync::Arc;

use berth_actors::model::{ObjectRef, Request, Safeguards, Settings};

use super::claim::{self, old_provider};
use super::status::{ignored, own_balancer};
use crate::api::{BalancerPoolSpec, Mode, Problem, Scheduler, TargetType};
use crate::cluster::{Meta, Service};
use crate::doors::pool::with_judged_ranges;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::NOT_ENFORCEABLE;

pub struct Preview {
    /// The error is why it would get no port that works as it should.
    pub request: Result<Arc<Request>, Problem>,
    /// What its owner should know besides.
    pub remarks: Vec<Problem>,
}

/// `None` if the subject asks for nothing.
pub fn preview(reader: &Reader, subject: &ObjectRef, pool: &BalancerPoolSpec) -> Option<Preview> {
    let desired = claim::work_out(reader, subject, &Vec::new())?;
    let found = reader.services().get(&desired.target);
    let service = found.and_then(|found| Some((&*found.meta, found.get()?)));
    let mut remarks = Vec::new();
    let request = desired.request.and_then(|request| {
        remarks.extend(check_safeguards(reader, pool, &request)?);
        let Some((meta, service)) = service else { return Ok(request) };
        check_pods(reader, pool, meta, service)?;
        if service.selector.is_empty() {
            let message = "it has no selector, so an endpoint gets traffic only if it is a pod of its namespace, or \
                in the pool's externalBackends";
            remarks.push(Problem::new("NoSelector", message));
        }
        if desired.target == *subject {
            check_old_safeguards(meta, service, pool)?;
            remarks.extend(of_move(meta, service, pool));
        }
        Ok(request)
    });
    Some(Preview { request, remarks })
}

/// Refuses a Service whose provider gives it a safeguard that the pool does not.
pub fn check_old_safeguards(meta: &Meta, service: &Service, pool: &BalancerPoolSpec) -> Result<(), Problem> {
    let lacking = old_provider::lacking_safeguards(meta, service, pool).into_iter().next();
    lacking.map_or(Ok(()), |message| Err(Problem::new("SafeguardLost", message)))
}

/// Returns a remark if only the driver can tell.
fn check_safeguards(reader: &Reader, pool: &BalancerPoolSpec, request: &Request) -> Result<Option<Problem>, Problem> {
    let names = request.ports.first().map(|port| Safeguards::of(&port.settings).names()).unwrap_or_default();
    if names.is_empty() {
        return Ok(None);
    }
    let listed = names.join(" or ");
    let why_not = match pool.driver.service() {
        Some(service) if names == [Settings::SOURCE_RANGES] => with_judged_ranges(reader, service).doubt_of_ranges(),
        Some(_) => Some("the service driver cannot send the PROXY header".to_owned()),
        None if pool.mode != Mode::Direct => Some(format!("only mode Direct can enforce {listed}")),
        None => {
            let message = format!("its port stays closed if the pool's driver cannot enforce {listed}");
            return Ok(Some(Problem::new("DriverDecides", message)));
        }
    };
    why_not.map_or(Ok(None), |why| Err(Problem::new(NOT_ENFORCEABLE, format!("its port would stay closed: {why}"))))
}

fn check_pods(reader: &Reader, pool: &BalancerPoolSpec, meta: &Meta, service: &Service) -> Result<(), Problem> {
    let refuses_them = pool.driver.service().is_some_and(|service| !service.allow_host_network);
    if !refuses_them || pool.target_type != TargetType::Pod || service.selector.is_empty() {
        return Ok(());
    }
    let pods = reader.unnoted().pods.select(meta.namespace(), &service.selector);
    if pods.iter().any(|pod| pod.get().is_some_and(|pod| pod.is_on_host_network)) {
        let message = "its pods use their nodes' network, which needs the pool's driver.service.allowHostNetwork";
        return Err(Problem::new("HostNetwork", message));
    }
    Ok(())
}

/// What a Service that has a balancer of its own would lose, or has to do first.
fn of_move(meta: &Meta, service: &Service, pool: &BalancerPoolSpec) -> Vec<Problem> {
    let mut remarks = Vec::new();
    remarks.extend(own_balancer::advice_on_ranges(meta, service).map(|advice| Problem::new("SourceRanges", advice)));
    if let Some((source, address)) = old_provider::asked_address(meta, service) {
        let message = format!("its {source} is {address}, and a Service that moves in gets another address");
        remarks.push(Problem::new("AddressChanges", message));
    }
    if let Some(names) = meta.annotation(Service::HOST_NAME_ANNOTATION) {
        let message = format!("external-dns points {names} at its own balancer; point that at the new address first");
        remarks.push(Problem::new("NameFollowsStatus", message));
    }
    let mut ignored = ignored::of_service(meta, service, pool);
    let has_one_affinity = pool.driver.service().is_some_and(|driver| !driver.agent);
    if service.is_sticky() && has_one_affinity && pool.listener.scheduler != Some(Scheduler::IpHash) {
        ignored.push("sessionAffinity: ClientIP needs the agent, or the scheduler ip_hash for the whole pool".into());
    }
    remarks.extend(ignored.into_iter().map(|message| Problem::new("SettingIgnored", message)));
    remarks
}
