//! The backends behind all the ports of one claim.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::DesiredBackends;
use berth_actors::model::{BackendSpecs, DesiredPort, Name, Request};

use crate::reconcile::limits::Allowance;

/// Each port of these requests, with its pool.
pub fn ports_of<'a>(
    requests: impl IntoIterator<Item = &'a (Name, Arc<Request>)>,
) -> impl Iterator<Item = (&'a Name, &'a DesiredPort)> {
    requests.into_iter().flat_map(|(pool, request)| request.ports.iter().map(move |port| (pool, port)))
}

/// The backends of a claim's ports, which share the claim's allowance in the order given.
///
/// Give the desired ports and then the held ones, so that a claim with a problem, or between two
/// pools, keeps following its pods. A port that comes again in the same pool counts only once.
///
/// `find` gets the pool, the port, and the most backends that are worth looking for. It returns
/// `None` if they cannot be known, so that the listener keeps the ones it has.
pub fn backends_of_ports<'a>(
    ports: impl IntoIterator<Item = (&'a Name, &'a DesiredPort)>,
    mut find: impl FnMut(&Name, &DesiredPort, usize) -> Option<BackendSpecs>,
) -> Vec<DesiredBackends> {
    let mut all = Vec::new();
    let mut allowance = Allowance::default();
    let mut seen = BTreeSet::new();
    for (pool, port) in ports {
        if !seen.insert((pool, &port.wanted)) {
            continue;
        }
        let Some(found) = find(pool, port, allowance.left()) else { continue };
        let mut wanted = Arc::new(found);
        allowance.spend(&mut wanted);
        all.push(DesiredBackends { pool: pool.clone(), port: port.clone(), wanted });
    }
    all.shrink_to_fit();
    all
}
