//! Who had each number last. Old clients may dial it long after its cooldown, so others get it last.

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::model::{ListenerKey, Millis, NumbersByPort, ObjectRef, Seq, Socket};

/// Twice what a balancer can hold at once. Beyond that, the oldest release is forgotten.
const MAX_REMEMBERED: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub socket: Socket,
    pub claim: ObjectRef,
    /// What the port asked for.
    pub wanted: ListenerKey,
    pub seq: Seq,
    pub time: Millis,
}

/// The numbers of one balancer that were released and have not been granted since.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Release>", into = "Vec<Release>")]
pub struct Released {
    by_socket: OrdMap<Socket, Release>,
    by_age: OrdSet<(Seq, Socket)>,
    by_claim: OrdSet<(ObjectRef, Option<(Seq, Socket)>)>,
}

impl Released {
    pub fn get(&self, socket: Socket) -> Option<&Release> {
        self.by_socket.get(&socket)
    }

    /// The number's release, if that was not `claim`'s own.
    pub(in crate::model) fn by_another(&self, claim: &ObjectRef, socket: Socket) -> Option<&Release> {
        self.get(socket).filter(|release| release.claim != *claim)
    }

    /// The oldest first.
    pub(in crate::model) fn of<'a>(&'a self, claim: &'a ObjectRef) -> impl Iterator<Item = &'a Release> {
        let own = self.by_claim.range((claim.clone(), None)..).take_while(move |(owner, _)| owner == claim);
        own.filter_map(|(_, entry)| self.get(entry.as_ref()?.1))
    }

    /// The number that each of the claim's ports had last.
    pub(super) fn numbers_of(&self, claim: &ObjectRef) -> NumbersByPort {
        let mut numbers = NumbersByPort::new();
        for release in self.of(claim) {
            numbers.insert(release.wanted.clone(), release.socket.port);
        }
        numbers
    }

    pub(super) fn remember(&mut self, release: Release) {
        self.forget(release.socket);
        self.by_age.insert((release.seq, release.socket));
        self.by_claim.insert((release.claim.clone(), Some((release.seq, release.socket))));
        self.by_socket.insert(release.socket, release);
        if let Some(&(_, oldest)) = self.by_age.get_min().filter(|_| self.by_age.len() > MAX_REMEMBERED) {
            self.forget(oldest);
        }
    }

    pub(super) fn forget(&mut self, socket: Socket) {
        if let Some(Release { claim, seq, .. }) = self.by_socket.remove(&socket) {
            self.by_age.remove(&(seq, socket));
            self.by_claim.remove(&(claim, Some((seq, socket))));
        }
    }
}

impl From<Vec<Release>> for Released {
    fn from(releases: Vec<Release>) -> Self {
        let mut released = Self::default();
        releases.into_iter().for_each(|release| released.remember(release));
        released
    }
}

impl From<Released> for Vec<Release> {
    fn from(released: Released) -> Self {
        released.by_socket.values().cloned().collect()
    }
}
