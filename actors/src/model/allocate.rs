//! Choosing numbers for one claim's ports on one balancer.

use std::collections::{BTreeMap, BTreeSet};

use super::{DesiredPort, ListenerKey, PortRules, Reason, Seq, Socket};

/// A desired port, and what the balancer and its pool know of it.
pub(super) struct Wanted<'a> {
    pub desired: &'a DesiredPort,
    /// The only number that will do.
    pub required: Option<u16>,
    /// The number it holds now, which never changes.
    pub kept: Option<u16>,
    /// The number it held last, which it gets back if it can.
    pub former: Option<u16>,
}

impl DesiredPort {
    /// Ports that move together share an anchor: a TCP and UDP pair, or a run.
    pub(super) fn anchor(&self) -> u16 {
        self.run.unwrap_or(self.wanted.port).min(self.wanted.port)
    }
}

impl Wanted<'_> {
    fn anchor(&self) -> u16 {
        self.desired.anchor()
    }

    fn offset(&self) -> u16 {
        self.desired.wanted.port - self.anchor()
    }
}

/// Gives each port a number, or none of them one. `obstacle` says who else holds a listener's port, and `released`
/// in which record another claim gave up a number that nobody has had since.
/// `is_crowded` only speeds up a search: it may be true of a socket where every listener has an obstacle.
pub(super) fn allocate(
    wanted: &[Wanted],
    rules: &PortRules,
    obstacle: impl Fn(&ListenerKey) -> Option<Reason>,
    released: impl Fn(Socket) -> Option<Seq>,
    is_crowded: impl Fn(Socket) -> bool,
) -> Result<Vec<u16>, Reason> {
    let board = |released| Board {
        wanted,
        rules,
        obstacle: &obstacle,
        released,
        numbers: vec![None; wanted.len()],
        chosen: BTreeSet::new(),
    };
    match fill(board(&released), &is_crowded) {
        // Passing over released numbers can scatter a claim's ports, and leave no room for one of its runs.
        Err(Reason::NoFreePort { .. }) if wanted.len() > 1 => fill(board(&|_| None), &is_crowded),
        outcome => outcome,
    }
}

fn fill(mut board: Board, is_crowded: &impl Fn(Socket) -> bool) -> Result<Vec<u16>, Reason> {
    let wanted = board.wanted;
    for (index, port) in wanted.iter().enumerate() {
        if let Some(kept) = port.kept {
            board.set(index, kept);
        }
    }
    for (index, port) in wanted.iter().enumerate() {
        if let (None, Some(exact)) = (port.kept, port.required) {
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

    // Each round leaves the groups that it could not place: former numbers, then wanted ones, then any.
    groups.retain(|group| {
        let former = group.iter().find_map(|&index| wanted[index].former?.checked_sub(wanted[index].offset()));
        former.is_none_or(|base| !board.place_unless_released(group, base))
    });
    groups.retain(|group| !board.place_unless_released(group, wanted[group[0]].anchor()));
    for group in &groups {
        board.place_anywhere(group, is_crowded)?;
    }
    Ok(board.numbers.into_iter().flatten().collect())
}

/// The indexes of the ports that move together, in the order of each group's first port.
fn groups(wanted: &[Wanted]) -> Vec<Vec<usize>> {
    let mut by_anchor = BTreeMap::<u16, Vec<usize>>::new();
    for (index, port) in wanted.iter().enumerate() {
        by_anchor.entry(port.anchor()).or_default().push(index);
    }
    let mut groups: Vec<_> = by_anchor.into_values().collect();
    groups.sort();
    groups
}

struct Board<'a> {
    wanted: &'a [Wanted<'a>],
    rules: &'a PortRules,
    obstacle: &'a dyn Fn(&ListenerKey) -> Option<Reason>,
    released: &'a dyn Fn(Socket) -> Option<Seq>,
    numbers: Vec<Option<u16>>,
    chosen: BTreeSet<(u16, usize)>,
}

impl Board<'_> {
    fn set(&mut self, index: usize, port: u16) {
        self.numbers[index] = Some(port);
        self.chosen.insert((port, index));
    }

    fn check(&self, index: usize, port: u16) -> Result<(), Reason> {
        if !self.rules.allows(port) {
            return Err(Reason::PortNotAllowed { port });
        }
        let own = &self.wanted[index];
        let key = own.desired.at(port);
        // A whole number is one listener, so it joins only what the claim has paired itself.
        let keeps_apart = self.rules.has_whole_numbers && own.required.is_none();
        let excludes = |other: &DesiredPort| {
            clash(&key, &other.at(port)) || keeps_apart && other.wanted.port != own.desired.wanted.port
        };
        let mut siblings = self.chosen.range((port, 0)..=(port, usize::MAX));
        if siblings.any(|&(_, other)| excludes(self.wanted[other].desired)) {
            return Err(Reason::NoFreePort { wanted: port });
        }
        (self.obstacle)(&key).map_or(Ok(()), Err)
    }

    /// When another claim last gave up one of the numbers that the group's open ports would get from `base` on.
    fn newest_release(&self, group: &[usize], base: u16) -> Option<Seq> {
        let open = group.iter().filter(|&&index| self.numbers[index].is_none()).map(|&index| &self.wanted[index]);
        let sockets = open.map(|port| port.desired.wanted.protocol.socket(base.saturating_add(port.offset())));
        sockets.filter_map(self.released).max()
    }

    fn place_unless_released(&mut self, group: &[usize], base: u16) -> bool {
        self.newest_release(group, base).is_none() && self.place(group, base).is_ok()
    }

    /// Places the group on the next numbers above those that it wants that nobody else has had, or else on those
    /// that were released longest ago.
    fn place_anywhere(&mut self, group: &[usize], is_crowded: impl Fn(Socket) -> bool) -> Result<(), Reason> {
        let wanted = self.wanted;
        let anchor = wanted[group[0]].anchor();
        let Some(first) = group.iter().find(|&&index| self.numbers[index].is_none()).map(|&index| &wanted[index])
        else {
            return Ok(());
        };
        // A run that lacks its first ports fits even with its base below the range.
        let below_range = self.rules.from.saturating_sub(first.offset())..self.rules.from;
        let mut last_resorts = Vec::new();
        for base in self.rules.after(anchor).chain(below_range) {
            if is_crowded(first.desired.wanted.protocol.socket(base.saturating_add(first.offset()))) {
                continue;
            }
            match self.newest_release(group, base) {
                Some(release) => last_resorts.push((release, base)),
                None if self.place(group, base).is_ok() => return Ok(()),
                None => {}
            }
        }
        last_resorts.sort_by_key(|(release, _)| *release);
        for (_, base) in last_resorts {
            if self.place(group, base).is_ok() {
                return Ok(());
            }
        }
        Err(Reason::NoFreePort { wanted: anchor })
    }

    /// Places the group's open ports from `base` on, all or none.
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
