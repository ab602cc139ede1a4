//! Sentences about a pool.

use berth_actors::model::balancer::{Origin, Retire};
use berth_actors::model::pool::{Agreement, MoveCause, Offer, PoolSpec, PutOff};
use berth_actors::model::{ListenerKey, Numbers, NumbersByPort, PoolEvent as E};

use super::words::{self, clause, clients, port_list, those, when};
use crate::history::text::{count, few, join, pairs};
use crate::history::time::duration;

pub fn of_pool(pool: &str, event: &E) -> String {
    match event {
        E::Configured { spec, seen } => format!("pool {pool} is set to {}{}", pool_spec(spec), words::cause(seen)),
        E::PortsReserved { ports } => match ports.as_ref().filter(|ports| !ports.is_empty()) {
            Some(ports) => format!("the driver of pool {pool} cannot serve {}, so those are not granted", few(ports)),
            None => format!("the driver of pool {pool} reserves no ports"),
        },
        E::TakenOver { balancers, reservations, .. } => {
            let (balancers, claims) = (count(balancers.len(), "balancer"), count(reservations.len(), "claim"));
            format!("after the takeover, pool {pool} has {balancers} and {claims}")
        }
        E::Reviewed { .. } => format!("pool {pool} looked at its claims and balancers"),
        E::Recovered { balancers, reservations, .. } => {
            format!(
                "pool {pool} was recovered with {} and {}",
                count(balancers.len(), "balancer"),
                count(reservations.len(), "claim")
            )
        }
        E::Asked { request, seen, .. } => {
            let pools = &request.placement.pools;
            let joint = when(!pools.is_empty(), format!(", with the same numbers in pools {}", join(pools, " and ")));
            format!(
                "{} asked pool {pool} for {}{}{}",
                request.owner.claim,
                port_list(&request.ports),
                joint,
                words::cause(seen)
            )
        }
        E::PoolsCompared { claim, agreement: Agreement::Reached { numbers, may_buy }, passed_over } => {
            let cost = when(*may_buy, ", if a balancer is added".into());
            let obstacles = join(passed_over.iter().map(|(pool, reason)| format!("; in pool {pool}, {reason}")), "");
            format!(
                "pool {pool} found that all the pools of {claim} can give it {}{cost}{obstacles}",
                public_ports(numbers)
            )
        }
        E::PoolsCompared { claim, agreement: Agreement::Blocked { pool: other }, .. } => {
            format!("pool {other} cannot take {claim}, so none of its pools gives it a new port")
        }
        E::PoolsCompared { claim, agreement: Agreement::NoneInCommon, .. } => {
            format!("pool {pool} found that the pools of {claim} have no free port numbers in common")
        }
        E::NumbersChosen { claim, numbers: Numbers::Required(numbers) } => {
            format!(
                "pool {pool} will give {claim} only {}, to match its other pools or its DNS name",
                public_ports(numbers)
            )
        }
        E::NumbersChosen { claim, numbers: Numbers::Preferred(numbers) } => {
            format!("{claim} is about to move in pool {pool}, and would keep {}", public_ports(numbers))
        }
        E::NumbersChosen { claim, numbers: Numbers::Any } => format!("pool {pool} keeps no numbers for {claim}"),
        E::Withdrawn { claim, seen } => format!("{claim} left pool {pool}{}", words::cause(seen)),
        E::MoveNeeded { claim, from, cause, .. } => match cause {
            MoveCause::Drain(seen) => {
                format!("{claim} has to leave {from}, which is being drained{}", words::cause(seen))
            }
            MoveCause::Address(named) => {
                format!("{claim} has to leave {from}, which lacks the address {named} that it names")
            }
            MoveCause::Edit(reason) => format!("{claim} has to leave {from}, which cannot grant its edit: {reason}"),
        },
        E::CapacitySeen { claim, offers, obstacle, moving, address } => {
            let found = match (&offers[..], address, obstacle) {
                ([_, ..], ..) => format!("room on {}", room(offers)),
                ([], Some(address), _) => format!("no place at {address}"),
                ([], None, Some(_)) => "no balancer that fits".into(),
                ([], None, None) => "no free balancer".into(),
            };
            let obstacle = clause(obstacle.as_ref().map(|reason| format!("; {reason}")));
            format!("pool {pool} saw {found} {} {claim}{obstacle}", if *moving { "for moving" } else { "for" })
        }
        E::PutOff { claim, cause: PutOff::AwaitsRoom } => {
            format!("pool {pool} buys no balancer for {claim} yet, since ports that are being removed will leave room")
        }
        E::PutOff { claim, cause: PutOff::LacksBytes(balancer) } => {
            format!("pool {pool} holds back the edit of {claim}, which would make the object of {balancer} too large")
        }
        E::MoveCancelled { claim, balancer, stays_on } => {
            format!(
                "{claim} stays on {stays_on}, which it no longer has to leave, and gives up its place on {balancer}"
            )
        }
        E::GivenBack { claim, balancer, reason } => {
            format!("pool {pool} gave back the place of {claim} on {balancer}: {reason}")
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
        E::Added { balancer, origin: Origin::Retained { .. } } => {
            format!("pool {pool} decided to take back, as {balancer}, a balancer that its deletion had retained")
        }
        E::Retained { balancer, .. } => format!("{balancer} keeps running, and a new pool {pool} can take it back"),
        E::Retired { balancer, retire: Retire::Delete } => format!("pool {pool} decided to delete {balancer}"),
        E::Retired { balancer, retire: Retire::Retain } => format!("pool {pool} decided to let go of {balancer}"),
        E::Reserved { claim, balancer } => format!("pool {pool} chose {balancer} for {claim}"),
        E::Admitted { claim } => format!("pool {pool} passed the new request of {claim} to its balancer"),
        E::OldPlaceAmended { claim, balancer } => {
            format!("pool {pool} passed the new settings of {claim} to {balancer}, which it is leaving")
        }
        E::Waiting { claim, reason } => format!("{claim} waits in pool {pool}: {reason}"),
        E::Closed {} => format!("pool {pool} is gone"),
    }
}

fn room(offers: &[Offer]) -> String {
    few(offers.iter().map(|offer| format!("{} ({} free)", offer.balancer, offer.free)))
}

fn public_ports(numbers: &NumbersByPort) -> String {
    few(numbers.iter().map(|(wanted, port)| ListenerKey { port: *port, ..wanted.clone() }))
}

pub fn pool_spec(spec: &PoolSpec) -> String {
    let rules = &spec.rules;
    let excluded = rules.excluded();
    let phrases = [
        (spec.deleting, "be deleted".into()),
        (true, format!("ports {} to {}", rules.from, rules.to)),
        (!excluded.is_empty(), format!("except {}", few(&excluded))),
        (true, format!("{} a balancer", count(rules.max_listeners, "listener"))),
        (true, format!("a cooldown of {}", duration(rules.cooldown))),
        (!spec.every_port.source_ranges.is_empty(), format!("only for {}", clients(&spec.every_port.source_ranges))),
        (!spec.existing.is_empty(), count(spec.existing.len(), "existing balancer")),
        (spec.create_max.is_some(), format!("up to {}", count(spec.create_max.unwrap_or(0), "new balancer"))),
    ];
    those(phrases, "")
}
