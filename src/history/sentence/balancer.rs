//! Sentences about a balancer, its ports and their backends.

use std::sync::Arc;

use berth_actors::model::balancer::{Controls, FailureKind, Grounds, InventoryReport, Retire, Spec, Tenure, TenureEnd};
use berth_actors::model::{Alike, BackendSpec, BalancerEvent as E, DesiredPort, ListenerKey, Millis, Target};

use super::amendment::amendments;
use super::words::{cause, clause, clients, port_list, those, when};
use crate::history::text::{count, few, join, pairs};
use crate::history::time::duration;

pub fn of_alike(name: &str, alike: &Alike, now: Millis) -> String {
    let others: Vec<_> = alike.events().iter().skip(1).filter_map(E::listener).collect();
    of_balancer(name, alike.first(), now) + &when(!others.is_empty(), format!("; likewise for {}", few(&others)))
}

pub fn of_balancer(name: &str, event: &E, now: Millis) -> String {
    let place = |key: &ListenerKey| format!("{key} on {name}");
    let behind = |key: &Option<ListenerKey>| key.as_ref().map_or(name.to_owned(), place);
    let without = |settings: &[String]| when(!settings.is_empty(), format!(", but cannot enforce {}", few(settings)));
    match event {
        E::Configured { spec } => format!("{name} is set to {}", balancer_spec(spec)),
        E::ControlsSet { controls, seen } => {
            format!("an operator set {name} to {}{}", controls_text(controls), cause(seen))
        }
        E::ListChanged { from, to } => {
            format!("the one list of {name} follows its claims, from {} to {}", clients(from), clients(to))
        }
        E::Cordoned { why } => format!("Berth sends no new claims to {name}: {why}"),
        E::Uncordoned {} => format!("{name} no longer counts as out of service, so Berth has lifted its cordon"),
        E::TakenOver { copy } => {
            format!("{name} was taken over from another tool with {}", count(copy.grants.len(), "port"))
        }
        E::RangesEdited { from, to } => {
            let [from, to] = [from, to].map(|ranges| ranges.as_deref().unwrap_or("everyone"));
            format!("the sourceRanges of {name} change from {from} to {to}")
        }
        E::Closed {} => format!("{name} is gone"),
        E::Recovered { copy: Some(copy) } => {
            format!("{name} was recovered from the cluster with {}", count(copy.grants.len(), "port"))
        }
        E::BackendsDoubted {} => format!("{name} will be checked for backends that only the lost leader knew"),
        E::ForeignBackendsSeen { listener, addresses } if addresses.is_empty() => {
            format!("{} no longer has backends of someone else's", place(listener))
        }
        E::ForeignBackendsSeen { listener, addresses } => {
            format!("someone else has put {} behind {}, and Berth leaves that", few(addresses), place(listener))
        }
        E::Recovered { copy: None } => format!("{name} is being checked after a recovery"),
        E::TenureLost { tenure } => {
            format!("{} gave up {} in a part of the log that is lost", tenure.owner.claim, place(&tenure.listener))
        }
        E::Adopted { handle, .. } => format!("{name} was adopted from another tool as {}", pairs(handle)),
        E::Assigned { request, numbers, .. } => {
            let required = |port: &DesiredPort| DesiredPort { exact: numbers.required(port), ..port.clone() };
            let ports: Vec<_> = request.ports.iter().map(required).collect();
            format!("{name} was asked for {} for {}", port_list(&ports), request.owner.claim)
        }
        E::Released { claim } => format!("{claim} no longer needs {name}"),
        E::BackendsChanged { claim, listener, joined, left, seen } => {
            format!("{claim} {} behind {}{}", backends_change(joined, left), behind(listener), cause(seen))
        }
        E::Retargeted { claim, target, seen } => format!("{claim} now points at {target} on {name}{}", cause(seen)),
        E::RangesAsked { claim, ranges, seen } => {
            format!("{claim} admits {} on {name}, as far as its pool does{}", clients(ranges), cause(seen))
        }
        E::BackendsWithheld { claim, listener, settings } => format!(
            "Berth gives {} no backends of {claim} until the driver has confirmed its {}",
            place(listener),
            join(settings, " and ")
        ),
        E::BackendsKept { listener, kept, successor, .. } => {
            format!("Berth keeps {} behind {} until {successor} is registered", few(kept), place(listener))
        }
        E::ListenerHeldBack { claim, listener, pools } => format!(
            "Berth does not open {} until {claim} has that number in pool {} too",
            place(listener),
            join(pools, " and pool ")
        ),
        E::ListenerFound { claim, listener } => {
            format!("the driver already has {} for {claim}, so it waits for no other pool", place(listener))
        }
        E::ListenersOffered { claim, listeners } if listeners.is_empty() => {
            format!("{claim} has no listeners left to take over on {name}")
        }
        E::ListenersOffered { claim, listeners } => {
            format!("{claim} may take over {} on {name} from another tool", few(listeners.keys()))
        }
        E::ListenerAdopted { claim, listener, adopted } => {
            format!("{} was adopted for {claim} as {}", place(listener), pairs(&adopted.handle))
        }
        E::BackendsAdopted { listener, backends } => {
            format!("{} adopted {}", behind(listener), few(backends.iter().map(|backend| &backend.address)))
        }
        E::BackendAbandoned { listener, backend, seen } => {
            format!("{} was abandoned behind {} without the driver{}", backend.target, behind(listener), cause(seen))
        }
        E::CooldownEnded { claim, listener } => format!("{} has cooled down after {claim}", place(listener)),
        E::CooldownsInherited { address, ports } => {
            format!("{name} takes over the cooldowns of {}, which were released at {address}", few(ports.keys()))
        }
        E::CooldownsLeft { address, ports } => {
            format!("{name} gives up {address}, where the cooldowns of {} go on", few(ports.keys()))
        }

        E::Created { handle, address } => {
            let address = clause(address.as_ref().map(|address| format!(" at {address}")));
            format!("the driver created {name}{address} ({})", pairs(handle))
        }
        E::Updated { .. } => format!("the driver updated {name}"),
        E::Deleted {} => format!("the driver deleted {name}"),
        E::AddressChanged { from, to } => {
            format!("the driver found that the address of {name} has changed from {from} to {to}")
        }
        E::ListenerRefused { claim, listener, refusal } => {
            format!("{} cannot have the settings of {claim}: {}", place(listener), refusal.why)
        }
        E::PortEmptied { claim, listener, settings } => format!(
            "Berth took the backends of {claim} off {}, since the driver has not confirmed its {}",
            place(listener),
            join(settings, " and ")
        ),
        E::PortRestored { claim, listener } => {
            format!("{} may have the backends of {claim} again, since its settings now hold", place(listener))
        }
        E::InventoryTaken { report } => format!("the driver listed {name}: {}", inventory_text(report)),
        E::ListenerCreated { claim, listener, unenforced, .. } => {
            format!("the driver opened {} for {claim}{}", place(listener), without(unenforced))
        }
        E::ListenerDelegated { claim, listener, unenforced } => {
            format!(
                "Berth will ask the cloud's controller to open {} for {claim}{}",
                place(listener),
                without(unenforced)
            )
        }
        E::ListenerUpdated { claim, listener, unenforced, .. } => {
            format!("the driver updated {} for {claim}{}", place(listener), without(unenforced))
        }
        E::ListenerDeleted { claim, listener } => format!("the driver closed {} for {claim}", place(listener)),
        E::BackendResolved { listener, backend, address } => {
            format!("the driver knows {} as {address} for {}", backend.target, behind(listener))
        }
        E::BackendRegistered { listener, backend, address, .. } => {
            format!("the driver put {} ({address}) behind {}", backend.target, behind(listener))
        }
        E::BackendDraining { listener, backend, address, .. } => {
            format!("the driver sends no new connections from {} to {} ({address})", behind(listener), backend.target)
        }
        E::BackendDeregistered { listener, backend, address } => {
            format!("the driver removed {} ({address}) from {}", backend.target, behind(listener))
        }
        E::DriverFailed { op, kind, message, attempts, .. } => {
            let state = if *kind == FailureKind::Running { "is still running" } else { "failed" };
            format!("on {name}, {op} {state} (attempt {attempts}){}", when(!message.is_empty(), format!(": {message}")))
        }

        E::PortGranted { owner, listener, desired, grounds, .. } => {
            let ranges = &desired.settings.source_ranges;
            let access = when(!ranges.is_empty(), format!("; only {} may connect", clients(ranges)));
            grant_text(&format!("{} got {}", owner.claim, place(listener)), grounds) + &access
        }
        E::AccessChanged { claim, listener, from, to } => format!(
            "who may connect to {} of {claim} changes from {} to {}",
            place(listener),
            clients(from),
            clients(to)
        ),
        E::PortAmended { owner, listener, desired, placement, chosen, before: Some(before) } => {
            let changes = amendments(before, owner, desired, placement, *chosen);
            format!("{} keeps {}: {}", owner.claim, place(listener), join(changes, "; "))
        }
        E::PortAmended { owner, listener, before: None, .. } => {
            format!("{} keeps {} on new terms", owner.claim, place(listener))
        }
        E::PortReleasing { claim, listener } => format!("{claim} released {}", place(listener)),
        E::PortFreed { claim, listener, cooling_until, abandoned, .. } => {
            let cooldown = cooling_until.map(|until| duration(until.saturating_sub(now)));
            let state = cooldown.map_or("is free".into(), |cooldown| format!("cools down for {cooldown}"));
            format!(
                "{} {state} after {claim}{}",
                place(listener),
                when(*abandoned, ", abandoned on an operator's word".into())
            )
        }
        E::TenureEnded { tenure, because } => {
            let held = duration(tenure.ended.unwrap_or(now).saturating_sub(tenure.granted));
            format!(
                "{} (UID {}) had {} for {held}{}",
                tenure.owner.claim,
                tenure.owner.uid,
                place(&tenure.listener),
                end_text(tenure, *because)
            )
        }
        E::ClaimGranted { claim } => format!("{claim} has all its ports on {name}"),
        E::ClaimDelayed { claim, reason, .. } => format!("{claim} waits on {name}: {reason}"),
        E::ClaimRefused { claim, reason } => format!("{name} refused {claim}: {reason}"),
        E::BackendDropped { listener, backend } => {
            format!("{} left {}, where another holder keeps its address", backend.target, behind(listener))
        }
        E::LetGo { abandoned, .. } => {
            format!(
                "Berth let go of {name} without deleting it{}",
                when(*abandoned, ", abandoned on an operator's word".into())
            )
        }
    }
}

fn backends_change(joined: &[(Arc<Target>, BackendSpec)], left: &[Arc<Target>]) -> String {
    let (terminating, wanted): (Vec<_>, Vec<_>) = joined.iter().partition(|(_, spec)| spec.terminating);
    let targets = |backends: &[&(Arc<Target>, BackendSpec)]| few(backends.iter().map(|(target, _)| target));
    let phrases = [
        (!wanted.is_empty()).then(|| format!("wants {}", targets(&wanted))),
        (!terminating.is_empty())
            .then(|| format!("wants no new connections to the terminating {}", targets(&terminating))),
        (!left.is_empty()).then(|| format!("no longer wants {}", few(left))),
    ];
    let change = join(phrases.into_iter().flatten(), " and ");
    if change.is_empty() { "wants no change".into() } else { change }
}

/// `got` says who got which port.
fn grant_text(got: &str, grounds: &Grounds) -> String {
    match grounds {
        Grounds::Asked => got.to_owned(),
        Grounds::Agreed => format!("{got}, the number that its pools agreed on"),
        Grounds::Moved => format!("{got}, the number that it has on the balancer that it is leaving"),
        Grounds::Former => format!("{got}, the number that it had there before"),
        Grounds::Displaced(reason) => format!("{reason}, so {got}"),
        Grounds::Renumbered { had, obstacle: Some(reason) } => format!("{reason}, so {got} in place of {had}"),
        Grounds::Renumbered { had, obstacle: None } => {
            format!("{got} in place of {had}, to stay beside its other ports")
        }
        Grounds::Together => format!("{got}, to stay beside its other ports"),
        Grounds::PassedOver { socket, last_owner } => {
            format!("old clients of {last_owner} may still dial {socket}, so {got}")
        }
    }
}

fn end_text(Tenure { owner, address, .. }: &Tenure, because: TenureEnd) -> String {
    match because {
        TenureEnd::Closed => String::new(),
        TenureEnd::OwnerReplaced => ", until its object was made again".into(),
        TenureEnd::TargetChanged => {
            format!(", until its target was no longer {}", clause(owner.target.as_ref().map(ToString::to_string)))
        }
        TenureEnd::AddressChanged => format!(", until the address was no longer {}", clause(address.clone())),
    }
}

fn balancer_spec(spec: &Spec) -> String {
    match (spec.retire, spec.pool()) {
        (Some(Retire::Delete), _) => "be deleted".into(),
        (Some(Retire::Retain), _) => "be let go".into(),
        (None, Some(pool)) if spec.delisted => format!("take no new claims, since pool {pool} no longer lists it"),
        (None, Some(pool)) => {
            let ranges = &spec.every_port.source_ranges;
            let access = when(!ranges.is_empty(), format!(", only for {}", clients(ranges)));
            format!("serve pool {pool} with up to {}{access}", count(spec.rules.max_listeners, "listener"))
        }
        (None, None) => format!("stand alone, with {}", count(spec.attributes.len(), "attribute")),
    }
}

fn controls_text(controls: &Controls) -> String {
    let phrases = [
        (controls.unschedulable, "take no new claims".into()),
        (controls.drain, "drain".into()),
        (controls.remove, "leave its pool".into()),
        (!controls.abandon.is_empty(), format!("abandon {}", few(&controls.abandon))),
    ];
    those(phrases, "work normally")
}

fn inventory_text(report: &InventoryReport) -> String {
    let InventoryReport { foreign, lost_listeners, lost_backends, strays, unchecked, .. } = report;
    let forgotten: Vec<_> = strays.iter().flat_map(|(_, addresses)| addresses).collect();
    let phrases = [
        (!foreign.is_empty(), format!("Berth does not manage {}", few(foreign.keys()))),
        (!lost_listeners.is_empty(), format!("it lacks {}, so Berth asks for that again", few(lost_listeners))),
        (
            !lost_backends.is_empty(),
            format!(
                "it lacks {}, so Berth registers that again",
                few(lost_backends.iter().map(|(_, backend)| &backend.target))
            ),
        ),
        (!forgotten.is_empty(), format!("the log had forgotten {}", few(&forgotten))),
        (!unchecked.is_empty(), format!("check the backends of {} by hand", few(unchecked))),
    ];
    those(phrases, "nothing unexpected")
}
