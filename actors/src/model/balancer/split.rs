//! Keeps records small. One change can name every pod of a Service, each with its own parameters.

use serde::Serialize;

use super::BalancerEvent as E;
use crate::model::codec::encoded_len;

/// A list is cut once it has this many bytes. One more item is far below the log's limit.
const PART_BYTES: usize = 1 << 20;

impl E {
    /// Inputs that together mean the same as this one.
    pub(super) fn split(self) -> Vec<Self> {
        match self {
            E::BackendsChanged { claim, listener, joined, left, seen } => {
                let mut joined = parts(joined).into_iter();
                let mut left = parts(left).into_iter();
                let count = joined.len().max(left.len());
                let part = |_| E::BackendsChanged {
                    claim: claim.clone(),
                    listener: listener.clone(),
                    joined: joined.next().unwrap_or_default(),
                    left: left.next().unwrap_or_default(),
                    seen: seen.clone(),
                };
                (0..count).map(part).collect()
            }
            E::BackendsAdopted { listener, backends } => {
                let part = |backends| E::BackendsAdopted { listener: listener.clone(), backends };
                parts(backends).into_iter().map(part).collect()
            }
            whole => vec![whole],
        }
    }
}

/// At least one part, even of no items.
fn parts<T: Serialize>(items: Vec<T>) -> Vec<Vec<T>> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut bytes = 0;
    for item in items {
        if bytes >= PART_BYTES {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += encoded_len(&item);
        part.push(item);
    }
    parts.push(part);
    parts
}
