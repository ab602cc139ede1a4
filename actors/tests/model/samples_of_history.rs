//! Events that say why something happened, who did it, or what was wrong.

use std::sync::Arc;

use berth_actors::model::balancer::{Cooling, CoolingPorts, Grounds, Refusal, TenureEnd, Terms};
use berth_actors::model::pool::{Agreement, MoveCause, PutOff};
use berth_actors::model::{
    Alike, BalancerEvent, Ending, Event, KnownProblem, ListenerKey, Placement, PoolEvent, Predecessor, Reason,
    RecordMark, Repair, Rewrite, Seen, Severity, Shortage, SourceRanges, SystemEvent,
};

use crate::fixture::{POOL, service};
use crate::samples::{backend, balancer, claim, copy, key, of_format_1, owner, port, seen, tenure};
use crate::samples_of_facts::ranges;

pub fn all() -> Vec<Event> {
    let pool = pool_events().into_iter().map(|event| Event::Pool(POOL.into(), event));
    let of_balancer = balancer_events().into_iter().map(|event| Event::Balancer(balancer(), event));
    system_events().into_iter().map(Event::System).chain(pool).chain(of_balancer).chain([alike()]).collect()
}

fn alike() -> Event {
    let removal = |port| {
        let listener = Some(ListenerKey { port, ..key() });
        (BalancerEvent::BackendDeregistered { listener, backend: backend(), address: "address".into() }, None)
    };
    let [(alike, _)] = Alike::gather(vec![removal(1), removal(2)]).try_into().unwrap();
    Event::Alike(balancer(), alike)
}

fn problem(severity: Severity) -> Arc<KnownProblem> {
    Arc::new(KnownProblem {
        object: Some(claim()),
        target: Some(service("target")),
        balancer: Some(balancer()),
        pool: Some(POOL.into()),
        aspect: "Ready".into(),
        reason: "UnknownPool".into(),
        message: "message".into(),
        severity,
        since: Some(1),
        is_intermittent: true,
    })
}

fn system_events() -> Vec<SystemEvent> {
    use SystemEvent as E;
    let predecessor = Predecessor { name: Some("berth-0".into()), ending: Ending::Lapsed { last_renewal: Some(2) } };
    let (leader, build) = (Some("berth-1".into()), Some("commit".into()));
    let mut events = vec![
        E::Started { version: "0.2.0".into(), rules: 2, cluster: "cluster".into(), leader, build },
        E::Failover { leader: "berth-1".into(), predecessor },
        E::Restart { leader: "berth-1".into(), ending: Ending::Stopped },
        E::ProblemBegan { problem: problem(Severity::Failing), noticed: 3 },
        E::ProblemChanged { problem: problem(Severity::Waiting), noticed: 4 },
        E::ProblemEnded { problem: problem(Severity::Warning), noticed: 5 },
        E::ClusterWentBack { why: "why".into() },
        E::ClusterRebuilt { awaits_until: 6 },
        E::Takeover { tool: "LBCF".into() },
    ];
    let repairs =
        [Repair::ServiceMadeAgain(claim()), Repair::ServicePutBack(claim()), Repair::BackendsPutBack(vec![key()])];
    events.extend(repairs.map(|repair| E::Repaired { balancer: balancer(), pool: POOL.into(), repair }));
    let rewrites = [Rewrite::Created, Rewrite::Changed(vec!["ports".into()]), Rewrite::Deleted];
    events.extend(rewrites.map(|rewrite| E::ServiceRewritten { claim: claim(), service: service("target"), rewrite }));
    let marks = [Some(RecordMark::Written), Some(RecordMark::Leaving), None];
    events.extend(marks.map(|mark| E::RecordMarked { record: claim(), mark }));
    events
}

fn pool_events() -> Vec<PoolEvent> {
    use PoolEvent as E;
    let taken_over = of_format_1().into_iter().filter_map(|event| match event {
        Event::Pool(_, E::Recovered { spec, balancers, reservations }) => {
            Some(E::TakenOver { spec, balancers, reservations })
        }
        _ => None,
    });
    let (agreement, passed_over) = (Agreement::Blocked { pool: "other".into() }, vec![(balancer(), Reason::Releasing)]);
    let mut events = vec![
        E::PortsReserved { ports: Some([6].into()) },
        E::Reviewed { is_patient: true, obtainable: ["address".into()].into() },
        E::PoolsCompared { claim: claim(), agreement, passed_over },
        E::CapacitySeen { claim: claim(), offers: vec![], obstacle: None, moving: false, address: Some("at".into()) },
        E::PutOff { claim: claim(), cause: PutOff::AwaitsRoom },
        E::PutOff { claim: claim(), cause: PutOff::LacksBytes(balancer()) },
        E::MoveCancelled { claim: claim(), balancer: balancer(), stays_on: "other-1".into() },
        E::GivenBack { claim: claim(), balancer: balancer(), reason: Reason::OtherPool { pool: "other".into() } },
        E::Waiting { claim: claim(), reason: Reason::Comparing },
        E::OldPlaceAmended { claim: claim(), balancer: balancer() },
        E::Retained { balancer: balancer(), id: "id".into() },
        E::Added { balancer: balancer(), origin: berth_actors::model::balancer::Origin::Retained { id: "id".into() } },
    ];
    let causes = [MoveCause::Drain(seen()), MoveCause::Address("address".into()), MoveCause::Edit(Reason::Releasing)];
    events.extend(causes.map(|cause| E::MoveNeeded { claim: claim(), from: balancer(), cause, since: 7 }));
    events.extend(taken_over);
    events
}

fn inherited() -> CoolingPorts {
    [(key(), Arc::new(Cooling { claim: claim(), desired: port(), until: 11, inherited_length: Some(12) }))].into()
}

fn balancer_events() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let placement = Placement::default;
    let settings = || vec!["sourceRanges".to_owned()];
    let before = Some(Arc::new(Terms { owner: owner(), desired: port(), placement: placement(), chosen: Some(8) }));
    let (address, injected) = ("address".into(), [("id".into(), "value".into())].into());
    let mut events = vec![
        E::TakenOver { copy: Arc::new(copy()) },
        E::RangesEdited { from: Some("10.0.0.0/8".into()), to: None },
        E::AddressChanged { from: "old".into(), to: "new".into() },
        E::RangesAsked { claim: claim(), ranges: ranges(), seen: Seen::new("it was changed") },
        E::ListenerRefused { claim: claim(), listener: key(), refusal: Refusal::new(settings(), "why".into()) },
        E::PortEmptied { claim: claim(), listener: key(), settings: settings() },
        E::Retargeted { claim: claim(), target: claim(), seen: Seen::new("it was changed") },
        E::PortRestored { claim: claim(), listener: key() },
        E::ListenerDelegated { claim: claim(), listener: key(), unenforced: vec!["scheduler".into()] },
        E::BackendDraining { listener: Some(key()), backend: backend(), address, injected, as_of: 9 },
        E::BackendsWithheld { claim: claim(), listener: key(), settings: settings() },
        E::BackendsKept { claim: claim(), listener: key(), kept: vec![backend().target], successor: backend().target },
        E::BackendsDoubted {},
        E::ForeignBackendsSeen { listener: key(), addresses: ["10.0.0.9:80".into()].into() },
        E::ListenerHeldBack { claim: claim(), listener: key(), pools: vec!["other".into()] },
        E::ListenerFound { claim: claim(), listener: key() },
        E::AccessChanged { claim: claim(), listener: key(), from: SourceRanges::default(), to: ranges() },
        E::PortAmended {
            owner: owner(),
            listener: key(),
            desired: port(),
            placement: placement().into(),
            chosen: None,
            before,
        },
        E::Cordoned { why: "why".into() },
        E::Uncordoned {},
        E::ListChanged { from: Default::default(), to: crate::samples_of_facts::ranges() },
        E::CooldownsLeft { address: "address".into(), ports: inherited() },
        E::CooldownsInherited { address: "address".into(), ports: inherited() },
    ];
    let renumbered = Grounds::Renumbered { had: 10, obstacle: Some(Reason::Releasing) };
    for grounds in [Grounds::Asked, Grounds::Agreed, Grounds::Moved, Grounds::Former, renumbered, Grounds::Together] {
        let (owner, listener, desired) = (owner(), key(), port());
        events.push(E::PortGranted { owner, listener, desired, placement: placement().into(), chosen: None, grounds });
    }
    let ends = [TenureEnd::OwnerReplaced, TenureEnd::TargetChanged, TenureEnd::AddressChanged];
    events.extend(ends.map(|because| E::TenureEnded { tenure: tenure(), because }));
    let grounds = Grounds::PassedOver { socket: key().socket(), last_owner: claim() };
    let shortage = Shortage { range: Some((13, 14)), has_cooling: true, cordoned: Some("games-2".into()) };
    events.extend([
        E::PortGranted {
            owner: owner(),
            listener: key(),
            desired: port(),
            placement: placement().into(),
            chosen: None,
            grounds,
        },
        E::PortFreed { claim: claim(), listener: key(), cooling_until: None, abandoned: false, is_remembered: true },
        E::ClaimRefused { claim: claim(), reason: Reason::PoolShort { max: Some(15), shortage } },
    ]);
    events
}
