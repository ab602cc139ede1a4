//! Choosing numbers for one claim's ports on one balancer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ListenerKey, Millis, PortAsk, Reason, Socket};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRules {
    pub from: u16,
    pub to: u16,
    pub blocked: BTreeSet<u16>,
    pub max_listeners: u32,
    pub cooldown: Millis,
}

impl Default for PortRules {
    fn default() -> Self {
        Self { from: 1, to: u16::MAX, blocked: BTreeSet::new(), max_listeners: 50, cooldown: 600_000 }
    }
}

impl PortRules {
    pub fn allows(&self, port: u16) -> bool {
        port != 0 && (self.from..=self.to).contains(&port) && !self.blocked.contains(&port)
    }

    /// The numbers above `wanted`, wrapping. One outside the range starts at its beginning.
    fn after(&self, wanted: u16) -> impl Iterator<Item = u16> + use<> {
        let start = if (self.from..self.to).contains(&wanted) { wanted + 1 } else { self.from };
        (start..=self.to).chain(self.from..start)
    }
}

/// An ask, and what the balancer remembers of it.
pub(super) struct Wanted<'a> {
    pub ask: &'a PortAsk,
    /// The number it holds now, which never changes.
    pub kept: Option<u16>,
    /// The number it held until lately, which it gets back if it can.
    pub former: Option<u16>,
}

impl Wanted<'_> {
    /// Ports that move together share an anchor: a TCP and UDP pair, or a run.
    fn anchor(&self) -> u16 {
        self.ask.run.unwrap_or(self.ask.wanted.port).min(self.ask.wanted.port)
    }

    fn offset(&self) -> u16 {
        self.ask.wanted.port - self.anchor()
    }
}

/// Gives each ask a number, or none of them one. `obstacle` says who else holds a listener's port.
/// `is_crowded` only speeds up a search: it may be true of a socket where every listener has an obstacle.
pub(super) fn allocate(
    wanted: &[Wanted],
    rules: &PortRules,
    obstacle: impl Fn(&ListenerKey) -> Option<Reason>,
    is_crowded: impl Fn(Socket) -> bool,
) -> Result<Vec<u16>, Reason> {
    let mut board = Board { wanted, rules, obstacle, numbers: vec![None; wanted.len()], chosen: BTreeSet::new() };
    for (index, port) in wanted.iter().enumerate() {
        if let Some(kept) = port.kept {
            board.set(index, kept);
        }
    }
    for (index, port) in wanted.iter().enumerate() {
        if let (None, Some(exact)) = (port.kept, port.ask.required()) {
            board.check(index, exact)?;
            board.set(index, exact);
        }
    }

    let mut groups = groups(wanted);
    for group in &groups {
        let fixed = group.iter().find_map(|&index| board.numbers[index]?.checked_sub(wanted[index].offset()));
        if let Some(base) = fixed {
            board.place(group, base)?;
        }
    }
    groups.retain(|group| group.iter().any(|&index| board.numbers[index].is_none()));
    groups.retain(|group| {
        let former = group.iter().find_map(|&index| wanted[index].former?.checked_sub(wanted[index].offset()));
        former.is_none_or(|base| board.place(group, base).is_err())
    });
    groups.retain(|group| board.place(group, wanted[group[0]].anchor()).is_err());
    for group in &groups {
        let anchor = wanted[group[0]].anchor();
        let first = group.iter().find(|&&index| board.numbers[index].is_none()).map(|&index| &wanted[index]);
        let socket_at = |base: u16| first.map(|it| it.ask.wanted.protocol.socket(base.saturating_add(it.offset())));
        let mut bases = rules.after(anchor).filter(|&base| !socket_at(base).is_some_and(&is_crowded));
        let base = bases.find(|&base| board.place(group, base).is_ok());
        base.ok_or(Reason::NoFreePort { wanted: anchor })?;
    }
    Ok(board.numbers.into_iter().flatten().collect())
}

/// The indexes of the asks that move together, in the order of each group's first ask.
fn groups(wanted: &[Wanted]) -> Vec<Vec<usize>> {
    let mut by_anchor = BTreeMap::<u16, Vec<usize>>::new();
    for (index, port) in wanted.iter().enumerate() {
        by_anchor.entry(port.anchor()).or_default().push(index);
    }
    let mut groups: Vec<_> = by_anchor.into_values().collect();
    groups.sort();
    groups
}

struct Board<'a, F> {
    wanted: &'a [Wanted<'a>],
    rules: &'a PortRules,
    obstacle: F,
    numbers: Vec<Option<u16>>,
    chosen: BTreeSet<(u16, usize)>,
}

impl<F: Fn(&ListenerKey) -> Option<Reason>> Board<'_, F> {
    fn set(&mut self, index: usize, port: u16) {
        self.numbers[index] = Some(port);
        self.chosen.insert((port, index));
    }

    fn check(&self, index: usize, port: u16) -> Result<(), Reason> {
        if !self.rules.allows(port) {
            return Err(Reason::PortNotAllowed { port });
        }
        let key = self.wanted[index].ask.at(port);
        let mut siblings = self.chosen.range((port, 0)..=(port, usize::MAX));
        if siblings.any(|&(_, other)| clash(&key, &self.wanted[other].ask.at(port))) {
            return Err(Reason::NoFreePort { wanted: port });
        }
        (self.obstacle)(&key).map_or(Ok(()), Err)
    }

    /// Places the group's open asks from `base` on, all or none.
    fn place(&mut self, group: &[usize], base: u16) -> Result<(), Reason> {
        let mut placed = Vec::new();
        for &index in group {
            if self.numbers[index].is_some() {
                continue;
            }
            let port = base.checked_add(self.wanted[index].offset()).ok_or(Reason::NoFreePort { wanted: base });
            match port.and_then(|port| self.check(index, port).map(|()| port)) {
                Ok(port) => {
                    self.set(index, port);
                    placed.push((port, index));
                }
                Err(reason) => {
                    for entry in placed {
                        self.numbers[entry.1] = None;
                        self.chosen.remove(&entry);
                    }
                    return Err(reason);
                }
            }
        }
        Ok(())
    }
}

/// Two listeners can share a port only as different routes of one protocol.
pub(super) fn clash(a: &ListenerKey, b: &ListenerKey) -> bool {
    let share = a.protocol == b.protocol && a.route.is_some() && b.route.is_some() && a.route != b.route;
    a.socket() == b.socket() && !share
}
