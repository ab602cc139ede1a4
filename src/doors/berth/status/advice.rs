//! Tells a tenant, who may not read pools, which of them admit the namespace.

use crate::api::Problem;
use crate::doors::pool::admits;
use crate::reconcile::objects::Reader;

const UNUSABLE_POOL: [&str; 4] = ["UnknownPool", "NamespaceNotAllowed", "InvalidPool", "PoolDeleting"];

pub(super) fn name_usable_pools(problem: &mut Problem, reader: &Reader, namespace: &str, asked: &str) {
    if !UNUSABLE_POOL.contains(&problem.reason) {
        return;
    }
    let others = reader.pools().all().filter(|pool| pool.meta.name() != asked && !pool.meta.terminating);
    let admitting = others.filter(|pool| pool.get().is_some_and(|pool| admits(reader, &pool.spec, namespace)));
    let names: Vec<_> = admitting.map(|pool| pool.meta.name()).collect();
    problem.message += &if names.is_empty() {
        format!("; no other pool admits namespace {namespace}")
    } else {
        format!("; these pools admit namespace {namespace}: {}", names.join(", "))
    };
}
