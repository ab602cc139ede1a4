//! What an answer shows as one port: a listener, or the whole of a balancer that stands alone.

use std::borrow::Cow;

use berth_actors::model::balancer::{Backends, Failure, Grant, Listener, Standalone};
use berth_actors::model::{Balancer, ListenerKey, ObjectRef, Owner};

pub struct Served<'a> {
    pub balancer: &'a Balancer,
    /// `None` for a balancer that stands alone.
    pub key: Option<&'a ListenerKey>,
    pub owner: Cow<'a, Owner>,
    pub state: &'static str,
    pub failure: Option<&'a Failure>,
    pub backends: &'a Backends,
}

impl<'a> Served<'a> {
    pub fn all(balancer: &'a Balancer) -> impl Iterator<Item = Self> {
        let whole = balancer.standalone.iter().map(|standalone| Self::whole(balancer, standalone));
        whole.chain(balancer.listeners.iter().map(|(key, listener)| Self::listener(balancer, key, listener)))
    }

    fn listener(balancer: &'a Balancer, key: &'a ListenerKey, listener: &'a Listener) -> Self {
        Self {
            balancer,
            key: Some(key),
            owner: Cow::Borrowed(&listener.grant.owner),
            state: listener_state(listener),
            failure: listener.failure.as_ref(),
            backends: &listener.backends,
        }
    }

    fn whole(balancer: &'a Balancer, standalone: &'a Standalone) -> Self {
        let state = match (standalone.released, &balancer.handle) {
            (Some(_), _) => "releasing",
            (None, None) => "granted",
            (None, Some(_)) => "serving",
        };
        let owner = Cow::Owned(own_owner(balancer));
        Self { balancer, key: None, owner, state, failure: None, backends: &standalone.backends }
    }
}

/// A balancer that stands alone is named after its object, and is its own owner.
pub fn own_owner(balancer: &Balancer) -> Owner {
    let claim = ObjectRef::parse(&balancer.name).unwrap_or_else(|| ObjectRef::new("balancer", "", &balancer.name));
    Owner { claim, uid: balancer.record_id().unwrap_or_default().to_owned(), target: None }
}

pub fn listener_state(listener: &Listener) -> &'static str {
    match &*listener.grant {
        Grant { released: Some(_), .. } => "releasing",
        _ if listener.refusal.is_some() || listener.is_emptied => "closed",
        Grant { handle: None, .. } => "granted",
        Grant { outdated: true, .. } => "updating",
        _ => "serving",
    }
}
