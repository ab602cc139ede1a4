//! The `Balancer` objects list exactly the balancers and listeners that exist, so none is leaked or missing.

use std::collections::BTreeSet;

use crate::support::*;
use crate::whole::balancers::{EXISTING, Socket};
use crate::whole::observation::*;

pub fn check(now: &Observation) -> Result<()> {
    let mut addresses = BTreeSet::from([EXISTING.to_owned()]);
    let mut granted = BTreeSet::new();
    for copy in &now.copies {
        let address = copy["status"]["address"].as_str().with_context(|| format!("{} has no address", name(copy)))?;
        addresses.insert(address.into());
        for grant in items(&copy["status"]["grants"]) {
            let port = serde_json::from_value(grant["externalPort"].clone())?;
            let protocol = serde_json::from_value(grant["protocol"].clone())?;
            granted.insert(Socket { address: address.into(), port, protocol });
        }
    }
    let existing = &now.balancers.addresses;
    ensure!(addresses.is_superset(existing), "the copies have {addresses:?}, and the driver {existing:?}");

    let open = now.balancers.own_sockets();
    let shown = now.ports().into_iter().map(|port| port.socket).collect();
    for (what, sockets) in [("the copies", granted), ("the claims", shown)] {
        let differing: Vec<_> = open.symmetric_difference(&sockets).map(Socket::to_string).collect();
        ensure!(differing.is_empty(), "{what} and the driver differ on {differing:?}");
    }
    Ok(())
}
