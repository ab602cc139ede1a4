//! Whole objects from the latest watch events, for drivers that need more than the cache keeps.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use berth_actors::model::ObjectRef;
use parking_lot::Mutex;
use serde_json::value::RawValue;

const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Recent(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    objects: HashMap<ObjectRef, (u64, Arc<RawValue>)>,
    oldest_first: VecDeque<ObjectRef>,
    bytes: usize,
}

impl Recent {
    pub fn put(&self, object: ObjectRef, version: u64, raw: Arc<RawValue>) {
        let mut inner = self.0.lock();
        inner.bytes += raw.get().len();
        match inner.objects.insert(object.clone(), (version, raw)) {
            Some((_, old)) => inner.bytes -= old.get().len(),
            None => inner.oldest_first.push_back(object),
        }
        while inner.bytes > MAX_BYTES
            && let Some(oldest) = inner.oldest_first.pop_front()
        {
            inner.bytes -= inner.objects.remove(&oldest).map_or(0, |(_, raw)| raw.get().len());
        }
    }

    /// The object, if it is at hand in this version or a later one.
    pub fn get(&self, object: &ObjectRef, version: u64) -> Option<Arc<RawValue>> {
        self.0.lock().objects.get(object).filter(|(held, _)| *held >= version).map(|(_, raw)| raw.clone())
    }
}
