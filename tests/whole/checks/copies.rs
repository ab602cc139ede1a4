//! The `Balancer` objects list exactly the balancers and listeners that exist, so none is leaked or missing.

use std::collections::BTreeSet;

use crate::outside::*;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    let mut addresses = BTreeSet::new();
    let mut granted = BTreeSet::new();
    for copy in &now.copies {
        let address = &copy["status"]["address"];
        addresses.insert(address.as_str().with_context(|| format!("{} has no address", name(copy)))?);
        let grants = items(&copy["status"]["grants"]);
        granted.extend(grants.map(|grant| Socket::new(address, &grant["externalPort"], &grant["protocol"])));
    }
    let existing: BTreeSet<_> = now.balancers.addresses.values().map(String::as_str).collect();
    ensure!(addresses == existing, "the copies have {addresses:?}, and the drivers {existing:?}");

    let open = now.balancers.own_sockets();
    let shown = now.ports().into_iter().map(|port| port.socket).collect();
    for (what, sockets) in [("the copies", granted), ("the owners", shown)] {
        let differing: Vec<_> = open.symmetric_difference(&sockets).map(Socket::to_string).collect();
        ensure!(differing.is_empty(), "{what} and the drivers differ on {differing:?}");
    }
    Ok(())
}
