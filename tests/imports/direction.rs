//! Which part may import which. These rules also hold for tests and re-exports.

use std::collections::{BTreeMap, BTreeSet};

use crate::offence::{Offence, Rule};
use crate::tree::Import;

/// The folders of `src/`. Each may import only those after it.
const ORDER: [&str; 13] = [
    "cli",
    "plan",
    "controller",
    "doors",
    "drivers",
    "reconcile",
    "history",
    "capabilities",
    "cluster",
    "api",
    "edge",
    "hooks",
    "support",
];

/// The modules of `doors/` that are no door.
const SHARED_BY_DOORS: [&str; 2] = ["pool", "reserved_ports"];

/// The modules of `berth_actors` that run the model.
pub const ENGINE: [&str; 3] = ["runtime", "router", "core"];

/// The files that may import `model/format1`, the frozen copies of old stored types.
const DECODERS: [&str; 3] = ["actors/src/model/entry.rs", "actors/src/model/snapshot.rs", "src/api/balancer/port.rs"];

/// One offence for each file and rule.
pub fn offences(imports: &BTreeSet<Import>) -> Vec<Offence> {
    let mut targets: BTreeMap<(Rule, &str), BTreeSet<String>> = BTreeMap::new();
    for import in imports {
        // A re-export neither hides where an item comes from, nor is a way round the folder that it is in.
        let broken = [&import.named, &import.origin].into_iter().find_map(|to| Some((broken_rule(import, to)?, to)));
        if let Some((rule, target)) = broken {
            targets.entry((rule, &import.file)).or_default().insert(target.join("::"));
        }
    }
    let offences = targets.into_iter().map(|((rule, file), targets)| Offence {
        rule,
        files: BTreeSet::from([file.to_owned()]),
        evidence: targets.iter().map(|target| format!("imports {target}")).collect(),
    });
    offences.collect()
}

fn broken_rule(import: &Import, target: &[String]) -> Option<Rule> {
    let from: Vec<_> = import.module.iter().map(String::as_str).collect();
    let to: Vec<_> = target.iter().map(String::as_str).collect();
    match (&from[..], &to[..]) {
        (["berth", from @ ..], ["berth", to @ ..]) => broken_within_src(from, to),
        (["berth", "drivers", ..], ["berth_actors", item @ ..]) if is_engine(item) => Some(Rule::DriversOnlyAct),
        (["berth_actors", "model", "format1", ..], _) => None,
        (_, ["berth_actors", "model", "format1", ..]) if !DECODERS.contains(&import.file.as_str()) => {
            Some(Rule::OldFormatIsOnlyDecoded)
        }
        _ => None,
    }
}

fn broken_within_src(from: &[&str], to: &[&str]) -> Option<Rule> {
    let rank = |folder: &str| ORDER.iter().position(|listed| *listed == folder);
    match (from, to) {
        ([from, ..], _) if rank(from).is_none() => Some(Rule::Listed),
        (["doors", ..], ["drivers", ..]) | (["drivers", ..], ["doors", ..]) => Some(Rule::DoorsAndDriversApart),
        (["drivers", ..], ["reconcile" | "controller", ..]) => Some(Rule::DriversOnlyAct),
        (["edge", ..], [to, ..]) if !["edge", "hooks", "support"].contains(to) => Some(Rule::EdgeStandsAlone),
        ([from, ..], [to, ..]) if rank(to) < rank(from) => Some(Rule::Downwards),
        (["doors", "enforce_shared_lb", ..], ["doors", "berth", ..]) => None,
        (["doors", from, ..], ["doors", to, _, ..]) if from != to && is_door(to) => Some(Rule::DoorsApart),
        _ => None,
    }
}

/// A capital begins an item of `doors` itself.
fn is_door(name: &str) -> bool {
    !SHARED_BY_DOORS.contains(&name) && !name.starts_with(char::is_uppercase)
}

fn is_engine(item: &[&str]) -> bool {
    item.first().is_some_and(|module| ENGINE.contains(module)) || item.contains(&"Engine")
}
