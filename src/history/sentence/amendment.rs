//! What differs between a port's old terms and its new ones.

use std::collections::BTreeSet;

use berth_actors::model::balancer::Terms;
use berth_actors::model::{DesiredPort, Owner, PinnedTarget, Placement, Settings};

use super::words::clients;
use crate::history::text::join;

/// A phrase for each difference.
pub fn amendments(
    before: &Terms,
    owner: &Owner,
    desired: &DesiredPort,
    placement: &Placement,
    chosen: Option<u16>,
) -> Vec<String> {
    let old = &before.desired;
    let pools = |placement: &Placement| placement.is_joint().then(|| join(&placement.pools, " and "));
    let phrases = [
        change("its UID", Some(&before.owner.uid), Some(&owner.uid)),
        change("its target", before.owner.target.as_ref(), owner.target.as_ref()),
        change("the port's name", Some(&old.name), Some(&desired.name)),
        change("its own port", Some(&old.wanted), Some(&desired.wanted)),
        change("its exact number", old.exact, desired.exact),
        change("the start of its run", old.run, desired.run),
        change("its destination", old.destination.as_ref(), desired.destination.as_ref()),
        change("its pinned targetPort", pinned(&old.settings), pinned(&desired.settings)),
        change("the address that it names", before.placement.address.as_ref(), placement.address.as_ref()),
        change("its DNS name", before.placement.host.as_ref(), placement.host.as_ref()),
        change("its class", before.placement.class.as_ref(), placement.class.as_ref()),
        change(
            "its own list",
            before.placement.own_ranges.as_ref().map(clients),
            placement.own_ranges.as_ref().map(clients),
        ),
        change("its list of pools", pools(&before.placement), pools(placement)),
        (before.placement.stay != placement.stay)
            .then(|| if placement.stay { "drains now spare it" } else { "drains no longer spare it" }.to_owned()),
        (before.chosen != chosen).then(|| match chosen {
            Some(number) => format!("its pool has set its public number to {number}"),
            None => "its pool no longer sets its public number".to_owned(),
        }),
    ];
    phrases.into_iter().flatten().chain(settings(&old.settings, &desired.settings)).collect()
}

fn change<T: ToString>(what: &str, from: Option<T>, to: Option<T>) -> Option<String> {
    let [from, to] = [from, to].map(|value| value.map_or("none".to_owned(), |value| value.to_string()));
    (from != to).then(|| format!("{what} changes from {from} to {to}"))
}

fn pinned(settings: &Settings) -> Option<String> {
    Some(match settings.pinned_target? {
        PinnedTarget::Number(number) => number.to_string(),
        PinnedTarget::Granted => "its public number".to_owned(),
    })
}

fn settings(old: &Settings, new: &Settings) -> Vec<String> {
    let (old, new) = (old.to_attributes(), new.to_attributes());
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter_map(|name| change(name, old.get(name), new.get(name))).collect()
}
