//! One plain sentence for each record.

use berth_actors::model::balancer::{Findings, Orders, Origin, Retire, Spec};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{BalancerEvent, Entry, Event, ListenerKey, Millis, PoolEvent, PortAsk, SystemEvent};

use super::text::{count, few, join, pairs, plain};
use super::time::duration;

const SET_ASIDE: &str = "the standby";

/// What the entry says, on one line and without control characters.
pub fn sentence(entry: &Entry) -> String {
    plain(&match &entry.event {
        Event::System(event) => of_system(event, entry.meta.epoch),
        Event::Pool(pool, event) => of_pool(pool, event),
        Event::Balancer(balancer, event) => of_balancer(balancer, event, entry.meta.time),
    })
}

/// A tail that a standby set aside is recorded as damage, a kind of record that every release can read.
pub(crate) fn set_aside_note(standby: &str, first: u64, last: u64, path: &str) -> String {
    format!(
        "{SET_ASIDE} {standby} has set aside its own records {first} to {last}, which are not in this log, in {path}"
    )
}

fn of_system(event: &SystemEvent, epoch: u64) -> String {
    match event {
        SystemEvent::Started { version, rules, .. } => {
            format!("Berth {version} started epoch {epoch} with rules {rules}")
        }
        SystemEvent::Recovery { why } => format!("Berth recovered from the cluster: {why}"),
        SystemEvent::HistoryDamaged { problem } if problem.starts_with(SET_ASIDE) => problem.clone(),
        SystemEvent::HistoryDamaged { problem } => format!("old history was found damaged: {problem}"),
    }
}

fn of_pool(pool: &str, event: &PoolEvent) -> String {
    use PoolEvent as E;
    match event {
        E::Configured { spec, seen } => format!("pool {pool} is set to {} ({seen})", pool_spec(spec)),
        E::Recovered { members, seats, .. } => {
            format!(
                "pool {pool} was recovered with {} and {}",
                count(members.len(), "balancer"),
                count(seats.len(), "claim")
            )
        }
        E::Asked { request, seen } => {
            format!("{} asked pool {pool} for {} ({seen})", request.owner.claim, asks(&request.ports))
        }
        E::Withdrawn { claim, seen } => format!("{claim} left pool {pool} ({seen})"),
        E::CapacitySeen { claim, offers, obstacle, moving } => {
            let room = few(offers.iter().map(|offer| format!("{} ({} free)", offer.balancer, offer.free)));
            let room = if offers.is_empty() { "no free balancer".into() } else { format!("room on {room}") };
            let obstacle = clause(obstacle.as_ref().map(|reason| format!("; {reason}")));
            format!("pool {pool} saw {room} {} {claim}{obstacle}", if *moving { "for moving" } else { "for" })
        }
        E::Answered { claim, balancer, refusal: None } => format!("pool {pool} heard that {balancer} took {claim}"),
        E::Answered { claim, balancer, refusal: Some(reason) } => {
            format!("pool {pool} heard that {balancer} refused {claim}: {reason}")
        }
        E::MoveFinished { claim, from } => format!("{claim} finished moving off {from}"),
        E::Emptied { balancer, unwanted: true } => format!("{balancer} is empty, and an operator wants it removed"),
        E::Emptied { balancer, unwanted: false } => format!("{balancer} is empty"),
        E::Removed { balancer } => format!("{balancer} left pool {pool}"),
        E::Added { balancer, origin: Origin::Created { .. } } => format!("pool {pool} decided to create {balancer}"),
        E::Added { balancer, origin: Origin::Existing { handle } } => {
            format!("pool {pool} took in the existing balancer {} as {balancer}", pairs(handle))
        }
        E::Retired { balancer, retire: Retire::Delete } => format!("pool {pool} decided to delete {balancer}"),
        E::Retired { balancer, retire: Retire::Retain } => format!("pool {pool} decided to let go of {balancer}"),
        E::Reserved { claim, balancer } => format!("pool {pool} chose {balancer} for {claim}"),
        E::Admitted { claim } => format!("pool {pool} passed the new request of {claim} to its balancer"),
        E::Waiting { claim, reason } => format!("{claim} waits in pool {pool}: {reason}"),
        E::Closed {} => format!("pool {pool} is gone"),
    }
}

fn of_balancer(name: &str, event: &BalancerEvent, now: Millis) -> String {
    use BalancerEvent as E;
    let place = |key: &ListenerKey| if key.is_implicit() { name.to_owned() } else { format!("{key} on {name}") };
    let without = |settings: &[String]| when(!settings.is_empty(), format!(", but cannot enforce {}", few(settings)));
    match event {
        E::Configured { spec } => format!("{name} is set to {}", balancer_spec(spec)),
        E::Ordered { orders, seen } => format!("an operator set {name} to {} ({seen})", ordered(orders)),
        E::Closed {} => format!("{name} is gone"),
        E::Recovered { outline: Some(outline) } => {
            format!("{name} was recovered from the cluster with {}", count(outline.grants.len(), "port"))
        }
        E::Recovered { outline: None } => format!("{name} is being checked after a recovery"),
        E::TenureLost { tenure } => {
            format!("{} gave up {} in a part of the log that is lost", tenure.owner.claim, place(&tenure.listener))
        }
        E::Adopted { handle, .. } => format!("{name} was adopted from another tool as {}", pairs(handle)),
        E::Assigned { request, .. } => {
            format!("{name} was asked for {} for {}", asks(&request.ports), request.owner.claim)
        }
        E::Released { claim } => format!("{claim} no longer needs {name}"),
        E::MembersChanged { claim, listener, joined, left, seen } => {
            let joined =
                (!joined.is_empty()).then(|| format!("wants {}", few(joined.iter().map(|(target, _)| target))));
            let left = (!left.is_empty()).then(|| format!("no longer wants {}", few(left)));
            let change = join(joined.into_iter().chain(left), " and ");
            let change = if change.is_empty() { "wants no change" } else { &change };
            format!("{claim} {change} behind {} ({seen})", place(listener))
        }
        E::LegaciesOffered { claim, legacies } if legacies.is_empty() => {
            format!("{claim} has no listeners left to take over on {name}")
        }
        E::LegaciesOffered { claim, legacies } => {
            format!("{claim} may take over {} on {name} from another tool", few(legacies.keys()))
        }
        E::ListenerAdopted { claim, listener, legacy } => {
            format!("{} was adopted for {claim} as {}", place(listener), pairs(&legacy.handle))
        }
        E::BackendsAdopted { listener, adoptees } => {
            format!("{} adopted {}", place(listener), few(adoptees.iter().map(|adoptee| &adoptee.address)))
        }
        E::BackendAbandoned { listener, holder, seen } => {
            format!("{} was abandoned behind {} without the driver ({seen})", holder.target, place(listener))
        }
        E::CooldownEnded { claim, listener } => format!("{} has cooled down after {claim}", place(listener)),

        E::Created { handle, address } => {
            let address = clause(address.as_ref().map(|address| format!(" at {address}")));
            format!("the driver created {name}{address} ({})", pairs(handle))
        }
        E::Updated { .. } => format!("the driver updated {name}"),
        E::Deleted {} => format!("the driver deleted {name}"),
        E::Surveyed { findings } => format!("the driver listed {name}: {}", found(findings)),
        E::ListenerCreated { claim, listener, unenforced, .. } => {
            format!("the driver opened {} for {claim}{}", place(listener), without(unenforced))
        }
        E::ListenerUpdated { claim, listener, unenforced, .. } => {
            format!("the driver updated {} for {claim}{}", place(listener), without(unenforced))
        }
        E::ListenerDeleted { claim, listener } => format!("the driver closed {} for {claim}", place(listener)),
        E::BackendResolved { listener, holder, address } => {
            format!("the driver knows {} as {address} for {}", holder.target, place(listener))
        }
        E::BackendRegistered { listener, holder, address, .. } => {
            format!("the driver put {} ({address}) behind {}", holder.target, place(listener))
        }
        E::BackendDeregistered { listener, holder, address } => {
            format!("the driver removed {} ({address}) from {}", holder.target, place(listener))
        }
        E::Setback { op, running, message, attempts, .. } => {
            let state = if *running { "is still running" } else { "failed" };
            format!("on {name}, {op} {state} (attempt {attempts}){}", when(!message.is_empty(), format!(": {message}")))
        }

        E::PortGranted { owner, listener, displaced_by: Some(reason), .. } => {
            format!("{reason}, so {} got {}", owner.claim, place(listener))
        }
        E::PortGranted { owner, listener, .. } => format!("{} got {}", owner.claim, place(listener)),
        E::PortAmended { owner, listener, .. } => {
            format!("{} keeps {} with a new name, settings or UID", owner.claim, place(listener))
        }
        E::PortReleasing { claim, listener } => format!("{claim} released {}", place(listener)),
        E::PortFreed { claim, listener, cooling_until, abandoned } => {
            let cooldown = cooling_until.map(|until| duration(until.saturating_sub(now)));
            let state = cooldown.map_or("is free".into(), |cooldown| format!("cools down for {cooldown}"));
            format!(
                "{} {state} after {claim}{}",
                place(listener),
                when(*abandoned, ", abandoned on an operator's word".into())
            )
        }
        E::TenureEnded { tenure } => {
            let held = duration(tenure.ended.unwrap_or(now).saturating_sub(tenure.granted));
            format!("{} (UID {}) had {} for {held}", tenure.owner.claim, tenure.owner.uid, place(&tenure.listener))
        }
        E::ClaimGranted { claim } => format!("{claim} has all its ports on {name}"),
        E::ClaimDelayed { claim, reason, .. } => format!("{claim} waits on {name}: {reason}"),
        E::ClaimRefused { claim, reason } => format!("{name} refused {claim}: {reason}"),
        E::HolderDropped { listener, holder } => {
            format!("{} left {}, where another holder keeps its address", holder.target, place(listener))
        }
        E::LetGo { abandoned, .. } => {
            format!(
                "Berth let go of {name} without deleting it{}",
                when(*abandoned, ", abandoned on an operator's word".into())
            )
        }
    }
}

fn clause(text: Option<String>) -> String {
    text.unwrap_or_default()
}

fn when(condition: bool, text: String) -> String {
    clause(condition.then_some(text))
}

/// The phrases whose condition holds, or `otherwise`.
fn those<const N: usize>(phrases: [(bool, String); N], otherwise: &str) -> String {
    let text = join(phrases.into_iter().filter_map(|(holds, phrase)| holds.then_some(phrase)), ", ");
    if text.is_empty() { otherwise.to_owned() } else { text }
}

pub(super) fn asks(ports: &[PortAsk]) -> String {
    let ask = |ask: &PortAsk| ask.exact.map_or(ask.wanted.to_string(), |port| format!("exactly {}", ask.at(port)));
    if ports.is_empty() { "no ports".into() } else { few(ports.iter().map(ask)) }
}

pub(super) fn pool_spec(spec: &PoolSpec) -> String {
    let rules = &spec.rules;
    let phrases = [
        (spec.deleting, "be deleted".into()),
        (true, format!("ports {} to {}", rules.from, rules.to)),
        (!rules.blocked.is_empty(), format!("except {}", few(&rules.blocked))),
        (true, format!("{} a balancer", count(rules.max_listeners, "listener"))),
        (true, format!("a cooldown of {}", duration(rules.cooldown))),
        (!spec.existing.is_empty(), count(spec.existing.len(), "existing balancer")),
        (spec.create_max.is_some(), format!("up to {}", count(spec.create_max.unwrap_or(0), "new balancer"))),
    ];
    those(phrases, "")
}

fn balancer_spec(spec: &Spec) -> String {
    match (spec.retire, &spec.pool) {
        (Some(Retire::Delete), _) => "be deleted".into(),
        (Some(Retire::Retain), _) => "be let go".into(),
        (None, Some(pool)) if spec.delisted => format!("take no new claims, since pool {pool} no longer lists it"),
        (None, Some(pool)) => format!("serve pool {pool} with up to {}", count(spec.rules.max_listeners, "listener")),
        (None, None) => format!("stand alone, with {}", count(spec.attributes.len(), "attribute")),
    }
}

fn ordered(orders: &Orders) -> String {
    let phrases = [
        (orders.unschedulable, "take no new claims".into()),
        (orders.drain, "drain".into()),
        (orders.remove, "leave its pool".into()),
        (!orders.abandon.is_empty(), format!("abandon {}", few(&orders.abandon))),
    ];
    those(phrases, "work normally")
}

fn found(findings: &Findings) -> String {
    let Findings { foreign, lost_listeners, lost_backends, swept, unchecked, .. } = findings;
    let forgotten: Vec<_> = swept.iter().flat_map(|(_, addresses)| addresses).collect();
    let phrases = [
        (!foreign.is_empty(), format!("Berth does not manage {}", few(foreign.keys()))),
        (!lost_listeners.is_empty(), format!("someone removed {}", few(lost_listeners))),
        (!lost_backends.is_empty(), format!("someone removed {}", count(lost_backends.len(), "backend"))),
        (!forgotten.is_empty(), format!("the log had forgotten {}", few(&forgotten))),
        (!unchecked.is_empty(), format!("check the backends of {} by hand", few(unchecked))),
    ];
    those(phrases, "nothing unexpected")
}
