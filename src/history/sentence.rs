//! One plain sentence for each record.

use berth_actors::model::balancer::{Controls, FailureKind, InventoryReport, Origin, Retire, Spec};
use berth_actors::model::pool::{Agreement, PoolSpec};
use berth_actors::model::{
    BalancerEvent, DesiredPort, Entry, Event, ListenerKey, Millis, Numbers, NumbersByPort, PoolEvent, SystemEvent,
};

use super::text::{count, few, join, pairs, plain};
use super::time::duration;

/// What the entry says, on one line and without control characters.
pub fn sentence(entry: &Entry) -> String {
    plain(&match &entry.event {
        Event::System(event) => system_sentence(event, entry.meta.epoch),
        Event::Pool(pool, event) => of_pool(pool, event),
        Event::Balancer(balancer, event) => of_balancer(balancer, event, entry.meta.time),
    })
}

pub(crate) fn system_sentence(event: &SystemEvent, epoch: u64) -> String {
    match event {
        SystemEvent::Started { version, rules, .. } => {
            format!("Berth {version} started epoch {epoch} with rules {rules}")
        }
        SystemEvent::Recovery { why } => format!("Berth recovered from the cluster: {why}"),
        SystemEvent::RecordsSetAside { standby, first, last, path } => format!(
            "the standby {standby} has set aside its own records {first} to {last}, which are not in this log, in {path}"
        ),
        SystemEvent::HistoryDamaged { problem } => format!("old history was found damaged: {problem}"),
    }
}

fn of_pool(pool: &str, event: &PoolEvent) -> String {
    use PoolEvent as E;
    match event {
        E::Configured { spec, seen } => format!("pool {pool} is set to {} ({seen})", pool_spec(spec)),
        E::Recovered { balancers, reservations, .. } => {
            format!(
                "pool {pool} was recovered with {} and {}",
                count(balancers.len(), "balancer"),
                count(reservations.len(), "claim")
            )
        }
        E::Asked { request, seen, .. } => {
            format!("{} asked pool {pool} for {} ({seen})", request.owner.claim, port_list(&request.ports))
        }
        E::PoolsCompared { claim, agreement: Agreement::Reached { numbers, may_buy } } => {
            let cost = when(*may_buy, ", if a balancer is added".into());
            format!("pool {pool} found that all the pools of {claim} can give it {}{cost}", public_ports(numbers))
        }
        E::PoolsCompared { claim, agreement: Agreement::NoneInCommon } => {
            format!("pool {pool} found that the pools of {claim} have no free port numbers in common")
        }
        E::NumbersChosen { claim, numbers: Numbers::Required(numbers) } => {
            format!("pool {pool} will give {claim} only {}, as its other pools do", public_ports(numbers))
        }
        E::NumbersChosen { claim, numbers: Numbers::Preferred(numbers) } => {
            format!("{claim} is about to move in pool {pool}, and would keep {}", public_ports(numbers))
        }
        E::NumbersChosen { claim, numbers: Numbers::Any } => format!("pool {pool} keeps no numbers for {claim}"),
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
    let place = |key: &ListenerKey| format!("{key} on {name}");
    let behind = |key: &Option<ListenerKey>| key.as_ref().map_or(name.to_owned(), place);
    let without = |settings: &[String]| when(!settings.is_empty(), format!(", but cannot enforce {}", few(settings)));
    match event {
        E::Configured { spec } => format!("{name} is set to {}", balancer_spec(spec)),
        E::ControlsSet { controls, seen } => format!("an operator set {name} to {} ({seen})", controls_text(controls)),
        E::Closed {} => format!("{name} is gone"),
        E::Recovered { copy: Some(copy) } => {
            format!("{name} was recovered from the cluster with {}", count(copy.grants.len(), "port"))
        }
        E::Recovered { copy: None } => format!("{name} is being checked after a recovery"),
        E::TenureLost { tenure } => {
            format!("{} gave up {} in a part of the log that is lost", tenure.owner.claim, place(&tenure.listener))
        }
        E::Adopted { handle, .. } => format!("{name} was adopted from another tool as {}", pairs(handle)),
        E::Assigned { request, .. } => {
            format!("{name} was asked for {} for {}", port_list(&request.ports), request.owner.claim)
        }
        E::Released { claim } => format!("{claim} no longer needs {name}"),
        E::BackendsChanged { claim, listener, joined, left, seen } => {
            let joined =
                (!joined.is_empty()).then(|| format!("wants {}", few(joined.iter().map(|(target, _)| target))));
            let left = (!left.is_empty()).then(|| format!("no longer wants {}", few(left)));
            let change = join(joined.into_iter().chain(left), " and ");
            let change = if change.is_empty() { "wants no change" } else { &change };
            format!("{claim} {change} behind {} ({seen})", behind(listener))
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
            format!("{} was abandoned behind {} without the driver ({seen})", backend.target, behind(listener))
        }
        E::CooldownEnded { claim, listener } => format!("{} has cooled down after {claim}", place(listener)),

        E::Created { handle, address } => {
            let address = clause(address.as_ref().map(|address| format!(" at {address}")));
            format!("the driver created {name}{address} ({})", pairs(handle))
        }
        E::Updated { .. } => format!("the driver updated {name}"),
        E::Deleted {} => format!("the driver deleted {name}"),
        E::InventoryTaken { report } => format!("the driver listed {name}: {}", inventory_text(report)),
        E::ListenerCreated { claim, listener, unenforced, .. } => {
            format!("the driver opened {} for {claim}{}", place(listener), without(unenforced))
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
        E::BackendDeregistered { listener, backend, address } => {
            format!("the driver removed {} ({address}) from {}", backend.target, behind(listener))
        }
        E::DriverFailed { op, kind, message, attempts, .. } => {
            let state = if *kind == FailureKind::Running { "is still running" } else { "failed" };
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

pub(super) fn port_list(ports: &[DesiredPort]) -> String {
    let describe = |port: &DesiredPort| match port.exact {
        Some(number) => format!("exactly {}", port.at(number)),
        None => port.wanted.to_string(),
    };
    if ports.is_empty() { "no ports".into() } else { few(ports.iter().map(describe)) }
}

fn public_ports(numbers: &NumbersByPort) -> String {
    few(numbers.iter().map(|(wanted, port)| ListenerKey { port: *port, ..wanted.clone() }))
}

pub(super) fn pool_spec(spec: &PoolSpec) -> String {
    let rules = &spec.rules;
    let excluded = rules.excluded();
    let phrases = [
        (spec.deleting, "be deleted".into()),
        (true, format!("ports {} to {}", rules.from, rules.to)),
        (!excluded.is_empty(), format!("except {}", few(&excluded))),
        (true, format!("{} a balancer", count(rules.max_listeners, "listener"))),
        (true, format!("a cooldown of {}", duration(rules.cooldown))),
        (!spec.existing.is_empty(), count(spec.existing.len(), "existing balancer")),
        (spec.create_max.is_some(), format!("up to {}", count(spec.create_max.unwrap_or(0), "new balancer"))),
    ];
    those(phrases, "")
}

fn balancer_spec(spec: &Spec) -> String {
    match (spec.retire, spec.pool()) {
        (Some(Retire::Delete), _) => "be deleted".into(),
        (Some(Retire::Retain), _) => "be let go".into(),
        (None, Some(pool)) if spec.delisted => format!("take no new claims, since pool {pool} no longer lists it"),
        (None, Some(pool)) => format!("serve pool {pool} with up to {}", count(spec.rules.max_listeners, "listener")),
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
        (!lost_listeners.is_empty(), format!("someone removed {}", few(lost_listeners))),
        (!lost_backends.is_empty(), format!("someone removed {}", count(lost_backends.len(), "backend"))),
        (!forgotten.is_empty(), format!("the log had forgotten {}", few(&forgotten))),
        (!unchecked.is_empty(), format!("check the backends of {} by hand", few(unchecked))),
    ];
    those(phrases, "nothing unexpected")
}
