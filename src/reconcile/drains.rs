//! A drain's progress, as a condition of its `Balancer`.

use berth_actors::model::{Balancer, DrainWait, ObjectRef};

use super::moves;
use super::status::Writer;
use crate::api::Condition;
use crate::cluster::Meta;

pub const DRAINING: &str = "Draining";
const CAUSES_NAMED: usize = 8;
const CLAIMS_NAMED: usize = 3;

/// `None` unless a drain has claims left to move. The job runs again when any of them has news.
pub fn condition(writer: &Writer<'_>, balancer: &Balancer, object: Option<&Meta>) -> Option<Condition> {
    if !balancer.controls.drain {
        return None;
    }
    balancer.reservations.keys().for_each(|claim| writer.follow(claim));
    let has_grace = object.and_then(moves::grace_on).or(writer.env.move_grace).is_some();
    let mut causes = Vec::<(DrainWait, Vec<ObjectRef>)>::new();
    for (claim, wait) in DrainWait::all(balancer, &*writer.env.shared.view) {
        let wait = if wait == DrainWait::Pod && has_grace { DrainWait::Grace } else { wait };
        match causes.iter_mut().find(|(known, _)| *known == wait) {
            Some((_, claims)) => claims.push(claim),
            None => causes.push((wait, vec![claim])),
        }
    }
    let phrases: Vec<_> = causes.iter().take(CAUSES_NAMED).map(|(wait, claims)| phrase(wait, claims)).collect();
    (!phrases.is_empty()).then(|| Condition::new(DRAINING, true, "ClaimsLeft", phrases.join("; ")))
}

fn phrase(wait: &DrainWait, claims: &[ObjectRef]) -> String {
    let named: Vec<_> = claims.iter().take(CLAIMS_NAMED).map(ObjectRef::as_str).collect();
    let named = named.join(", ");
    match claims.len() {
        1 => format!("{named} waits for {wait}"),
        ..=CLAIMS_NAMED => format!("{named} wait for {wait}"),
        all => format!("{named} and {} more wait for {wait}", all - CLAIMS_NAMED),
    }
}
