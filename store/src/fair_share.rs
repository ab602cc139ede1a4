//! Which old records stay when there is no room for all.

use std::collections::BTreeMap;

/// How soon a record can be spared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// It goes first.
    Passing,
    Usual,
    /// It goes last, and leaves a [gap](crate::Archive::last_gap).
    Lasting,
}

/// What a record counts against.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub worth: Worth,
    pub tenant: String,
}

/// Bytes, by share.
pub(crate) type Tally = BTreeMap<Share, u64>;

/// How many bytes each share has to give up, in a log of `max_bytes`.
///
/// Thinned history gets three quarters of the log at most. Passing records get a sixteenth, and the lasting ones
/// leave an eighth to the usual ones. Within a worth, only the tenants that have the most give up any.
pub(crate) fn excess(tally: &Tally, max_bytes: u64) -> Tally {
    let used = |worth| tally.iter().filter(|(share, _)| share.worth == worth).map(|(_, bytes)| bytes).sum::<u64>();
    let for_passing = max_bytes / 16;
    let for_others = max_bytes / 4 * 3 - used(Worth::Passing).min(for_passing);
    let for_lasting = for_others - used(Worth::Usual).min(max_bytes / 8);
    let for_usual = for_others - used(Worth::Lasting).min(for_lasting);

    let mut excess = Tally::new();
    for (worth, room) in [(Worth::Passing, for_passing), (Worth::Usual, for_usual), (Worth::Lasting, for_lasting)] {
        if used(worth) <= room {
            continue;
        }
        let shares = tally.iter().filter(|(share, _)| share.worth == worth);
        // A little more than it must, or each pruning would rewrite the same files.
        let level = level(shares.clone().map(|(_, bytes)| *bytes).collect(), room - room / 16);
        excess.extend(shares.filter(|(_, bytes)| **bytes > level).map(|(share, bytes)| (share.clone(), bytes - level)));
    }
    excess
}

/// The most that any may keep, so that all of them together fit in `room`.
fn level(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let equal_part = room / (sizes.len() - index) as u64;
        if *size > equal_part {
            return equal_part;
        }
        room -= size;
    }
    u64::MAX
}
