//! The order in which work starts.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The removal of a backend, or what such a removal waits for.
    Removal,
    Deletion,
    Registration,
    Resolution,
    Other,
    Recheck,
}

impl Rank {
    pub(crate) const ALL: [Self; 6] =
        [Self::Removal, Self::Deletion, Self::Registration, Self::Resolution, Self::Other, Self::Recheck];
}
