//! At no moment of a round does a backend get a packet from a client whom its pool, its claim or its Service
//! excluded throughout that round.

use std::net::IpAddr;

use ipnet::IpNet;

use super::inputs::Change;
use super::who_may_connect::{CLIENTS, annotated, listed};
use crate::outside::*;
use crate::support::*;

pub fn check(change: &Change) -> Result<()> {
    for state in &change.states {
        for client in CLIENTS.map(IpAddr::from).into_iter().filter(|client| state.admits(*client)) {
            for backend in &state.backends {
                let PortState { owner, port, .. } = state;
                ensure!(
                    was_admitted(change, state, backend, client),
                    "{client} reached {backend} at {port} of {owner}"
                );
            }
        }
    }
    Ok(())
}

fn was_admitted(change: &Change, state: &PortState, backend: &str, client: IpAddr) -> bool {
    let Change { before, applied, .. } = change;
    let admits = |list: Option<Vec<IpNet>>| list.is_none_or(|list| list.iter().any(|range| range.contains(&client)));
    let versions = |kind: &'static str| {
        let all = [&before.pools, &before.claims, &before.services, &before.pods, applied].into_iter().flatten();
        all.filter(move |object| object["kind"] == kind)
    };
    let has_admitted = |kind, wanted: &str, list: fn(&Value) -> Option<Vec<IpNet>>| {
        versions(kind).any(|object| name(object) == wanted && admits(list(object)))
    };
    let ip = backend.split(':').next().unwrap();
    let mut apps =
        versions("Pod").filter(|pod| pod["status"]["podIP"] == ip).map(|pod| &pod["metadata"]["labels"]["app"]);
    let mut by_its_service = || apps.any(|app| has_admitted("Service", app.as_str().unwrap(), annotated));

    let by_its_owner = match state.owner.split('/').collect::<Vec<_>>()[..] {
        ["service", _, service] => has_admitted("Service", service, annotated),
        ["portclaim", _, claim] => has_admitted("PortClaim", claim, listed) && by_its_service(),
        _ => true,
    };
    by_its_owner && has_admitted("BalancerPool", &state.pool, listed)
}
