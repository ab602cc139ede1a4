//! Which listener a change is about, and whether it is the caller's to change.
//!
//! A listener has no tags, so its name is its mark: `berth-OWNER-RECORD`. A rule has not even a
//! name, and belongs to its listener's owner.

use berth_actors::model::ListenerKey;

use super::listing::{Handle, Listener, Slot};
use crate::drivers::cloud_common::signing::digest;
use crate::drivers::cloud_common::{Error, Result};

/// What is left of a name's 80 characters.
const MAX_RECORD_CHARS: usize = 57;

/// A cluster, or a webhook's tenant.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    prefix: String,
}

/// A creation's id, in the characters that a name or a tag may have.
#[derive(Clone, PartialEq, Eq)]
pub struct RecordId(pub String);

#[derive(Clone)]
pub struct Place {
    pub key: ListenerKey,
    pub owner: Owner,
    /// `None` stands for any of the owner's.
    pub record: Option<RecordId>,
    pub handle: Option<Handle>,
    /// A listener that the owner has adopted, and so may use without its mark.
    pub adopted: Option<String>,
}

impl Owner {
    pub fn new(identity: &str) -> Self {
        Self { prefix: format!("berth-{:.16}-", digest(identity)) }
    }

    /// `None` unless the listener carries this owner's mark.
    pub fn record_of(&self, listener: &Listener) -> Option<RecordId> {
        listener.listener_name.strip_prefix(&self.prefix).map(|record| RecordId(record.into()))
    }

    pub(super) fn name(&self, record: &RecordId) -> String {
        format!("{}{}", self.prefix, record.0)
    }
}

impl RecordId {
    pub fn new(id: &str) -> Self {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let short = match id.strip_prefix("createLoadBalancer(").and_then(|rest| rest.strip_suffix(')')) {
            Some(uid) => is_plain(uid).then(|| format!("c_{uid}")),
            None => is_plain(id).then(|| id.to_owned()),
        };
        Self(short.filter(|id| id.len() <= MAX_RECORD_CHARS).unwrap_or_else(|| format!("h_{:.32}", digest(id))))
    }

    /// Marks a listener that exists only for its rules, and goes with the last of them.
    pub fn for_rules() -> Self {
        Self("_rules".into())
    }

    /// The id that it was made from, unless that had to be hashed.
    pub fn original(&self) -> Option<String> {
        match self.0.split_once('_') {
            None => Some(self.0.clone()),
            Some(("c", uid)) => Some(format!("createLoadBalancer({uid})")),
            Some(_) => None,
        }
    }
}

impl Place {
    /// The cloud listener that it is, or that its rule is on.
    pub(super) fn listener<'a>(&self, listeners: &'a [Listener]) -> Option<&'a Listener> {
        let listener = listeners.iter().find(|listener| listener.is(self.key.protocol, self.key.port))?;
        let is_ours = match (self.owner.record_of(listener), &self.handle) {
            (_, Some(handle)) if handle.listener != listener.listener_id => false,
            _ if self.adopted.as_ref() == Some(&listener.listener_id) => true,
            (None, _) => false,
            (Some(_), Some(_)) => true,
            (Some(found), None) => self.key.route.is_some() || self.record.as_ref().is_none_or(|ours| *ours == found),
        };
        is_ours.then_some(listener)
    }

    pub(super) fn find<'a>(&self, listeners: &'a [Listener]) -> Option<Slot<'a>> {
        let listener = self.listener(listeners)?;
        let Some(route) = &self.key.route else { return Some(listener.whole()) };
        let rule = match self.handle.as_ref().and_then(|handle| handle.location.as_ref()) {
            Some(location) => listener.rules.iter().find(|rule| rule.location_id == *location),
            None => listener.rules.iter().find(|rule| rule.domain == route.host && rule.url == route.path),
        };
        Some(Slot { listener, rule: Some(rule?) })
    }

    pub(super) fn require<'a>(&self, listeners: &'a [Listener]) -> Result<Slot<'a>> {
        self.find(listeners).ok_or_else(|| format!("listener {} is gone, or is someone else's", self.key).into())
    }

    /// Checks that a new listener could have its port.
    pub(super) fn check_free(&self, listeners: &[Listener]) -> Result<()> {
        let takes_port = |listener: &&Listener| listener.keys().any(|key| key.socket() == self.key.socket());
        let Some(Listener { listener_id: id, .. }) = listeners.iter().find(takes_port) else { return Ok(()) };
        Err(Error::Failed(format!("port {} is taken by listener {id}", self.key.socket())))
    }
}
