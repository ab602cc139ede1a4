//! Which ready job runs next. Namespaces take turns, and one whose writes hang keeps no slot from the others.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use tokio::time::Instant;

const SLOTS: usize = 8;
/// For jobs that nothing waits for. More would compete with the changes that matter.
const SLOTS_BEHIND: usize = 2;
/// A job that has run for this long counts only against its own namespace.
const OVERDUE: Duration = Duration::from_millis(500);
/// If so many hang, only the jobs of pools and balancers still start.
const MOST_AT_ONCE: usize = 256;

/// A sort of job. The least is served first.
pub(super) trait Rank: Copy + Ord + Hash {
    /// Whether nothing waits for such a job.
    fn is_behind(self) -> bool;
}

pub(super) struct Slots<T> {
    /// For each sort, the namespaces that have such jobs, in the order of their turns.
    ready: BTreeMap<T, VecDeque<String>>,
    lines: HashMap<(T, String), VecDeque<ObjectRef>>,
    /// When each job that has a slot began.
    taken: HashMap<(T, ObjectRef), Instant>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { ready: BTreeMap::new(), lines: HashMap::new(), taken: HashMap::new() }
    }
}

impl<T: Rank> Slots<T> {
    pub fn wait(&mut self, (task, object): (T, ObjectRef)) {
        let namespace = object.namespace().to_owned();
        let line = self.lines.entry((task, namespace.clone())).or_default();
        if line.is_empty() {
            self.ready.entry(task).or_default().push_back(namespace);
        }
        line.push_back(object);
    }

    pub fn waiting(&self) -> usize {
        self.lines.values().map(VecDeque::len).sum()
    }

    /// Gives a slot to the first job that can have one.
    pub fn start_next(&mut self, now: Instant) -> Option<(T, ObjectRef)> {
        let (task, turn) =
            self.ready.iter().filter(|(task, _)| self.has_slot(**task, now)).find_map(|(task, turns)| {
                Some((*task, turns.iter().position(|namespace| self.has_room_in(namespace, *task))?))
            })?;
        let turns = self.ready.get_mut(&task)?;
        let key = (task, turns.remove(turn)?);
        let line = self.lines.get_mut(&key)?;
        let job = (task, line.pop_front()?);
        if line.is_empty() {
            self.lines.remove(&key);
        } else {
            turns.push_back(key.1);
        }
        self.taken.insert(job.clone(), now);
        Some(job)
    }

    pub fn release(&mut self, job: &(T, ObjectRef)) {
        self.taken.remove(job);
    }

    /// When a waiting job may get a slot, although none has ended.
    pub fn next_overdue(&self, now: Instant) -> Option<Instant> {
        let ends = self.taken.values().map(|began| *began + OVERDUE).filter(|end| *end > now);
        ends.min().filter(|_| !self.lines.is_empty())
    }

    /// The jobs that wait for the slots of this one's namespace, if all that have one are overdue.
    pub fn stuck_behind(&self, (task, object): &(T, ObjectRef), now: Instant) -> Vec<(T, ObjectRef)> {
        let is_alike =
            |other: &T, namespace: &str| other.is_behind() == task.is_behind() && namespace == object.namespace();
        let mut taken = self.taken.iter().filter(|((other, object), _)| is_alike(other, object.namespace()));
        if taken.any(|(_, began)| *began + OVERDUE > now) {
            return Vec::new();
        }
        let lines = self.lines.iter().filter(|((other, namespace), _)| is_alike(other, namespace));
        let mut jobs: Vec<_> = lines.flat_map(|((task, _), line)| line.iter().map(|it| (*task, it.clone()))).collect();
        jobs.sort();
        jobs
    }

    fn has_slot(&self, task: T, now: Instant) -> bool {
        let prompt = || self.taken.iter().filter(|(_, began)| **began + OVERDUE > now).map(|((task, _), _)| *task);
        prompt().count() < SLOTS && (!task.is_behind() || prompt().filter(|it| it.is_behind()).count() < SLOTS_BEHIND)
    }

    fn has_room_in(&self, namespace: &str, task: T) -> bool {
        let is_alike = |(other, object): &&(T, ObjectRef)| {
            other.is_behind() == task.is_behind() && object.namespace() == namespace
        };
        let most = if task.is_behind() { SLOTS_BEHIND } else { SLOTS };
        (namespace.is_empty() || self.taken.len() < MOST_AT_ONCE) && self.taken.keys().filter(is_alike).count() < most
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::SERVICES;

    /// True for a job that nothing waits for.
    impl Rank for bool {
        fn is_behind(self) -> bool {
            self
        }
    }

    fn with(jobs: &[(bool, &str, usize)]) -> Slots<bool> {
        let mut slots = Slots::default();
        for (is_behind, namespace, count) in jobs {
            (0..*count).for_each(|index| slots.wait((*is_behind, SERVICES.object(namespace, &index.to_string()))));
        }
        slots
    }

    fn start_all(slots: &mut Slots<bool>, now: Instant) -> String {
        std::iter::from_fn(|| slots.start_next(now)).map(|(_, object)| object.namespace().to_owned()).collect()
    }

    #[test]
    fn namespaces_take_turns_and_unhurried_jobs_leave_room() {
        let now = Instant::now();
        assert_eq!(start_all(&mut with(&[(false, "a", 30), (false, "b", 2)]), now), "ababaaaa");
        assert_eq!(start_all(&mut with(&[(true, "a", 30), (false, "b", 1)]), now), "baa");
    }

    #[test]
    fn jobs_that_hang_hold_up_only_their_own_namespace() {
        let now = Instant::now();
        let mut slots = with(&[(false, "a", 30)]);
        assert_eq!(start_all(&mut slots, now).len(), SLOTS);
        slots.wait((true, SERVICES.object("b", "web")));
        assert_eq!(start_all(&mut slots, now), "");
        assert_eq!(slots.next_overdue(now), Some(now + OVERDUE));
        assert_eq!(start_all(&mut slots, now + OVERDUE), "b");
    }
}
