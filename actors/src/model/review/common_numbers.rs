//! The search for one balancer in each of a claim's pools, such that all can give it the same numbers.
//!
//! Trying every combination would take the product of the pools' sizes. So a choice is followed only while each group
//! of the claim's ports has numbers that the other pools could give too. With one group, that never leads astray.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::joint::or;
use crate::model::allocate::{Wanted, allocate};
use crate::model::{Balancer, DesiredPort, ListenerKey, Name, Numbers, NumbersByPort, PortRules, Reason, Request};

/// How many obstacles a comparison names.
const MOST_PASSED_OVER: usize = 4;
/// How many choices it may try besides one for each balancer. After that, the pools count as having nothing in common.
const SPARE_TRIES: usize = 400;

/// A party's request, and the balancers that could take it, the best first.
pub(super) struct Candidates<'a> {
    pub request: &'a Request,
    pub balancers: Vec<Arc<Balancer>>,
}

/// The numbers, and what stood in the way of others, each with its pool.
type Found = (NumbersByPort, Vec<(Name, Reason)>);
type Picked<'a> = [(&'a Request, &'a Balancer)];
/// The listeners of ports that move together, with the lowest at number 0.
type Shape = Vec<ListenerKey>;

struct Search<'a> {
    given: &'a Numbers,
    /// The groups of ports that have no number yet, with how many places each shape needs.
    shapes: BTreeMap<Shape, usize>,
    tries_left: usize,
}

pub(super) fn search(parties: &[Candidates], given: &Numbers) -> Option<Found> {
    let balancers: usize = parties.iter().map(|party| party.balancers.len()).sum();
    let shapes = shapes(&parties.first()?.request.ports, given);
    let mut search = Search { given, shapes, tries_left: balancers + SPARE_TRIES };
    if search.has_hope(&[], parties) { search.pick(&[], parties) } else { None }
}

impl Search<'_> {
    /// Picks a balancer of each party that is `left`, so that all have numbers in common with those `picked`.
    fn pick(&mut self, picked: &Picked, left: &[Candidates]) -> Option<Found> {
        let (next, left) = left.split_first()?;
        next.balancers.iter().find_map(|balancer| {
            self.tries_left = self.tries_left.checked_sub(1)?;
            let picked = [picked, &[(next.request, balancer)]].concat();
            if !self.has_hope(&picked, left) {
                return None;
            }
            let numbers = common_numbers(&picked, self.given)?;
            if !left.is_empty() {
                return self.pick(&picked, left);
            }
            let passed_over = passed_over(&picked, &numbers);
            Some((numbers, passed_over))
        })
    }

    /// Whether each shape has enough places on all those `picked` and on some balancer of each party that is `left`.
    fn has_hope(&self, picked: &Picked, left: &[Candidates]) -> bool {
        let (mut from, mut to) = (1, u16::MAX);
        let of_picked = picked.iter().map(|(_, balancer)| (balancer.spec.rules.from, balancer.spec.rules.to));
        for (lowest, highest) in of_picked.chain(left.iter().filter_map(Candidates::widest_range)) {
            (from, to) = (from.max(lowest), to.min(highest));
        }
        self.shapes.iter().all(|(shape, needed)| {
            let is_place = |number: &u16| {
                picked.iter().all(|(request, balancer)| has_room(balancer, request, shape, *number))
                    && left.iter().all(|it| it.balancers.iter().any(|one| has_room(one, it.request, shape, *number)))
            };
            // From the top, since numbers are taken from below.
            (from..=to).rev().filter(is_place).take(*needed).count() == *needed
        })
    }
}

impl Candidates<'_> {
    fn widest_range(&self) -> Option<(u16, u16)> {
        let rules = || self.balancers.iter().map(|balancer| &balancer.spec.rules);
        rules().map(|rules| rules.from).min().zip(rules().map(|rules| rules.to).max())
    }
}

fn shapes(ports: &[DesiredPort], given: &Numbers) -> BTreeMap<Shape, usize> {
    let mut groups = BTreeMap::<u16, Vec<&DesiredPort>>::new();
    for port in ports {
        groups.entry(port.anchor()).or_default().push(port);
    }
    let mut shapes = BTreeMap::new();
    for group in groups.values().filter(|group| group.iter().all(|port| given.required(port).is_none())) {
        let lowest = group.iter().map(|port| port.wanted.port).min().unwrap_or(0);
        let shape: Shape = group.iter().map(|port| port.at(port.wanted.port - lowest)).collect();
        *shapes.entry(shape).or_default() += 1;
    }
    shapes
}

fn has_room(balancer: &Balancer, request: &Request, shape: &Shape, lowest: u16) -> bool {
    shape.iter().all(|key| {
        let port = key.port.checked_add(lowest).filter(|port| balancer.spec.rules.allows(*port));
        port.is_some_and(|port| balancer.obstacle(request, &ListenerKey { port, ..key.clone() }).is_none())
    })
}

/// What keeps the first ports from the numbers that they want, and from the next few.
fn passed_over(picked: &Picked, numbers: &NumbersByPort) -> Vec<(Name, Reason)> {
    let obstacle = |key: ListenerKey| {
        picked.iter().find_map(|(request, balancer)| {
            let forbidden =
                (!balancer.spec.rules.allows(key.port)).then_some(Reason::PortNotAllowed { port: key.port });
            Some((balancer.spec.pool()?.clone(), balancer.obstacle(request, &key).or(forbidden)?))
        })
    };
    let ports = picked.iter().take(1).flat_map(|(request, _)| &request.ports).filter(|port| port.exact.is_none());
    let skipped = ports.flat_map(|port| {
        let agreed = numbers.get(&port.wanted).copied();
        let before_agreed = (port.wanted.port..=u16::MAX).take_while(move |number| Some(*number) != agreed);
        before_agreed.take(MOST_PASSED_OVER).map(|number| port.at(number))
    });
    skipped.filter_map(obstacle).take(MOST_PASSED_OVER).collect()
}

/// Each balancer is known to take the numbers that are given or exact, so only the others are chosen.
fn common_numbers(picked: &Picked, given: &Numbers) -> Option<NumbersByPort> {
    let mut rules = PortRules::default();
    for (_, balancer) in picked {
        rules.from = rules.from.max(balancer.spec.rules.from);
        rules.to = rules.to.min(balancer.spec.rules.to);
        rules.blocked.extend(balancer.spec.rules.excluded());
    }
    let former = picked.iter().map(|(request, balancer)| balancer.former(request)).reduce(or)?;
    let ports = &picked.first()?.0.ports;
    let wanted = ports.iter().map(|desired| {
        let required = given.required(desired);
        Wanted { desired, required, kept: required, former: former.get(&desired.wanted).copied() }
    });
    let obstacle = |key: &ListenerKey| picked.iter().find_map(|(request, balancer)| balancer.obstacle(request, key));
    let released = |socket| {
        let releases = picked.iter().filter_map(|(request, it)| it.released.by_another(&request.owner.claim, socket));
        releases.map(|release| release.seq).max()
    };
    let numbers = allocate(&wanted.collect::<Vec<_>>(), &rules, obstacle, released, |_| false).ok()?;
    Some(ports.iter().map(|port| port.wanted.clone()).zip(numbers).collect())
}
