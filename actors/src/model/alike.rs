//! One record for a change of backends that is the same behind several ports of a claim.
//!
//! A pod behind fifty ports is fifty backends. Their events differ in little but the port, so they are stored
//! together under their own kind, and compressed if they are many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Balancer, BalancerEvent as E, DecodeError, Machine, Meta, ObjectRef, Seq, Target, codec};

/// Added to the version of their kind.
const VERSION_FLAG: u8 = 128;
/// A record takes no more events once they have this many bytes.
const MAX_BYTES: usize = 1 << 20;

/// At least one event. All are of one kind and claim, and about the same pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alike(Vec<E>);

impl Alike {
    /// Puts together the `inputs` that are alike and have one cause, each where the first of them was.
    pub fn gather(inputs: Vec<(E, Option<Seq>)>) -> Vec<(Self, Option<Seq>)> {
        let mut gathered: Vec<(Self, Option<Seq>)> = Vec::new();
        // The place and the size of the last record of each sort.
        let mut open = BTreeMap::<_, (usize, usize)>::new();
        let mut encoded = Vec::new();
        for (input, cause) in inputs {
            let Some(sort) = sort_of(&input).map(|sort| (sort, cause)) else {
                gathered.push((Self(vec![input]), cause));
                continue;
            };
            encoded.clear();
            input.encode(&mut encoded);
            let size = encoded.len();
            match open.get_mut(&sort) {
                Some((place, bytes)) if *bytes < MAX_BYTES && are_alike(gathered[*place].0.first(), &input) => {
                    gathered[*place].0.0.push(input);
                    *bytes += size;
                }
                _ => {
                    open.insert(sort, (gathered.len(), size));
                    gathered.push((Self(vec![input]), cause));
                }
            }
        }
        gathered
    }

    pub fn events(&self) -> &[E] {
        &self.0
    }

    pub(super) fn events_mut(&mut self) -> &mut [E] {
        &mut self.0
    }

    pub fn first(&self) -> &E {
        &self.0[0]
    }

    /// Those that `is_wanted` picks, if there are any.
    pub fn only(mut self, is_wanted: impl Fn(&E) -> bool) -> Option<Self> {
        self.0.retain(is_wanted);
        (!self.0.is_empty()).then_some(self)
    }

    /// Each event, with the meta that it is applied with. No two of them get the same ids from it.
    pub(super) fn each(&self, meta: Meta) -> impl Iterator<Item = (&E, Meta)> {
        self.0
            .iter()
            .zip(0..)
            .map(move |(event, place)| (event, Meta { nonce: meta.nonce.wrapping_add(place), ..meta }))
    }

    /// Those of all its events, each once.
    pub(super) fn tags(&self, balancer: &Balancer) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.0.iter().flat_map(|event| balancer.tags(event)).filter(|tag| seen.insert(tag.clone())).collect()
    }

    pub(super) fn version(&self) -> u8 {
        self.first().describe().1 + VERSION_FLAG
    }

    pub(super) fn has_version(version: u8) -> bool {
        version > VERSION_FLAG
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let mut plain = Vec::new();
        self.0.iter().for_each(|event| event.encode(&mut plain));
        codec::pack(&plain, out);
    }

    pub(super) fn decode(kind: &str, version: u8, bytes: &[u8]) -> Result<Self, DecodeError> {
        let plain = codec::unpack(bytes)?;
        let rest = &mut &plain[..];
        let mut events = Vec::new();
        while events.is_empty() || !rest.is_empty() {
            let event = E::decode(kind, version - VERSION_FLAG, rest)?;
            if !event.is_about_backends() {
                return Err(DecodeError::Unknown { kind: kind.to_owned(), version });
            }
            events.push(event);
        }
        Ok(Self(events))
    }
}

/// Events that are alike have the same sort. It is `None` for one that always has a record to itself.
fn sort_of(event: &E) -> Option<(&'static str, ObjectRef, Arc<str>)> {
    let host = match event {
        E::BackendsChanged { listener: Some(_), joined, left, .. } => {
            joined.iter().map(|(target, _)| target).chain(left).next()?.host()
        }
        E::BackendsKept { successor, .. } => successor.host(),
        E::BackendResolved { listener: Some(_), backend, .. }
        | E::BackendRegistered { listener: Some(_), backend, .. }
        | E::BackendDraining { listener: Some(_), backend, .. }
        | E::BackendDeregistered { listener: Some(_), backend, .. } => backend.target.host(),
        _ => return None,
    };
    Some((event.describe().0, event.claim()?.clone(), host.clone()))
}

/// Whether one sentence is true of two events of one sort, but for their ports.
fn are_alike(first: &E, other: &E) -> bool {
    fn hosts(event: &E) -> impl Iterator<Item = (&Arc<str>, Option<&str>)> {
        event.targets().map(|target| (Target::host(target), target.namespace()))
    }
    let has_same_terms = match (first, other) {
        (E::BackendsChanged { joined, seen, .. }, E::BackendsChanged { joined: others, seen: other_seen, .. }) => {
            seen == other_seen && joined.iter().map(|(_, spec)| spec).eq(others.iter().map(|(_, spec)| spec))
        }
        _ => true,
    };
    has_same_terms && first.listener() != other.listener() && hosts(first).eq(hosts(other))
}
