//! An order of insertion that keeps a map small.

/// Every second item, and then the others. A map that gets its keys in order leaves each leaf half empty, and the
/// others then fill those.
pub(super) fn in_two_passes<T>(sorted: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let (first, second): (Vec<_>, Vec<_>) = sorted.into_iter().enumerate().partition(|(place, _)| place % 2 == 0);
    first.into_iter().chain(second).map(|(_, item)| item)
}
