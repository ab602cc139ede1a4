//! Each `LoadBalancer` has one real balancer, with exactly its group's ready pods. No other is left.

use std::collections::BTreeSet;

use crate::outside::*;
use crate::script::objects::APP_PORT;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    for object in now.lbcf_balancers.iter().chain(&now.lbcf_groups) {
        ensure!(!is_terminating(object), "the {} {} is still being deleted", object["kind"], name(object));
    }
    let records = now.lbcf_records.iter().map(|record| (record, "Registered"));
    for (object, kind) in now.lbcf_balancers.iter().map(|balancer| (balancer, "AttributesSynced")).chain(records) {
        let is_done = condition(object, kind)["status"] == "True" && !is_terminating(object);
        ensure!(is_done, "the {} {} says {}", object["kind"], name(object), object["status"]);
    }
    let mut real = Vec::new();
    for (id, (name, mut backends)) in now.balancers.standalone.clone() {
        let wanted = backends_of(now, &name);
        // LBCF's protocol lists nothing, so Berth cannot find a backend that only a lost end of its log had.
        let may_be_unknown = |backend: &String| now.balancers.unrecorded.contains(&(id.clone(), backend.clone()));
        backends.retain(|backend| wanted.contains(backend) || !may_be_unknown(backend));
        real.push((name, backends));
    }
    real.sort();
    let wanted: Vec<_> =
        now.lbcf_balancers.iter().map(|it| (name(it).to_owned(), backends_of(now, name(it)))).collect();
    ensure!(real == wanted, "the driver has {real:?}, and not {wanted:?}");
    Ok(())
}

fn backends_of(now: &Observation, balancer: &str) -> BTreeSet<String> {
    let Some(group) = named(&now.lbcf_groups, balancer) else { return BTreeSet::new() };
    let pods = now.ready_pods(group["spec"]["pods"]["byLabel"]["selector"]["app"].as_str().unwrap());
    let staying = pods.into_iter().filter(|pod| !is_terminating(pod));
    staying.map(|pod| format!("{}:{APP_PORT}", pod["status"]["podIP"].as_str().unwrap())).collect()
}
