//! What the door knows besides the cache and the log's balancers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_actors::model::balancer::{BackendKey, Spec};
use berth_actors::model::{Name, ObjectRef, Protocol};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::written::Written;

/// The reason of an Event on a driver. Each is about another balancer, so none replaces the one before.
pub const BALANCER_RETAINED: &str = "BalancerRetained";

/// All of it is rebuilt at each start. No lock here is held while taking the cache's.
#[derive(Default)]
pub struct Memory {
    /// The balancers that each LoadBalancer or Bind last desired.
    pub desired: Mutex<HashMap<ObjectRef, DesiredSpecs>>,
    /// The backends that each record stands for: two while a pod changes its IP.
    pub backends: Mutex<BTreeMap<ObjectRef, Vec<BackendRef>>>,
    /// Each Bind's protocols as it writes them, which its records' names depend on.
    pub spellings: Mutex<HashMap<ObjectRef, Spellings>>,
    /// By group or Bind.
    pub unready: Mutex<HashMap<ObjectRef, UnreadyPods>>,
    /// The Events that are yet to be written: the last for each reason.
    events: Mutex<HashMap<ObjectRef, Vec<PendingEvent>>>,
    /// The message of a driver's last success, which the log does not hold.
    pub success_messages: Mutex<HashMap<ObjectRef, String>>,
    pub written: Written,
}

pub type Specs = BTreeMap<Name, Arc<Spec>>;
type Spellings = BTreeMap<(u16, Protocol), String>;

#[derive(Clone)]
pub struct DesiredSpecs {
    /// Of the object that desired them.
    pub uid: Arc<str>,
    pub specs: Specs,
}

pub struct BackendRef {
    pub balancer: Name,
    pub key: BackendKey,
    /// Offered for adoption, and not yet in the log.
    pub is_awaited: bool,
}

/// The unready pods of one group or Bind, whose driver decides whether they stay.
#[derive(Default)]
pub struct UnreadyPods {
    /// By UID.
    pub pods: BTreeMap<Arc<str>, UnreadyPod>,
    pub is_being_judged: bool,
    pub judged_at: Option<Instant>,
}

pub struct UnreadyPod {
    pub pod: ObjectRef,
    /// `None` until that is decided.
    pub stays: Option<bool>,
}

pub struct PendingEvent {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl PendingEvent {
    pub fn normal(reason: &str, message: String) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), message }
    }

    pub fn warning(reason: &str, message: String) -> Self {
        Self { is_warning: true, reason: reason.to_owned(), message }
    }
}

impl Memory {
    /// Notes that a record stands for this backend.
    pub fn note_backend(&self, record: &ObjectRef, balancer: &Name, key: &BackendKey, is_awaited: bool) {
        let mut all = self.backends.lock();
        let backends = all.entry(record.clone()).or_insert_with(|| Vec::with_capacity(1));
        backends.retain(|known| known.balancer != *balancer || known.key != *key);
        backends.push(BackendRef { balancer: balancer.clone(), key: key.clone(), is_awaited });
    }

    pub fn add_event(&self, object: &ObjectRef, event: PendingEvent) {
        let mut all = self.events.lock();
        let events = all.entry(object.clone()).or_default();
        events.retain(|known| known.reason != event.reason || known.reason == BALANCER_RETAINED);
        events.push(event);
    }

    pub fn take_events(&self, object: &ObjectRef) -> Vec<PendingEvent> {
        self.events.lock().remove(object).unwrap_or_default()
    }
}
