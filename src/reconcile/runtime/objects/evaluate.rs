//! Running a door on its subjects, and keeping in the cache what it worked out.

use std::collections::BTreeMap;

use berth_actors::Desired;
use berth_actors::model::{ObjectRef, Seen};

use super::reader::{Notes, Reader};
use super::shared::{Cache, Claims, Shared};
use super::{awaited, old_backends};
use crate::reconcile::door::Door;
use crate::reconcile::limits;
use crate::reconcile::queue::Queue;

/// Why a subject is run.
#[derive(Default)]
pub(super) struct Occasion {
    pub seen: Seen,
    /// Every pod that it follows, and that has changed since its last run.
    pub changed_pods: Vec<ObjectRef>,
}

/// Runs the doors of these subjects, and returns the desired state that is news.
pub(super) fn evaluate(
    shared: &Shared,
    queue: &Queue,
    cache: &mut Cache,
    dirty: impl IntoIterator<Item = (ObjectRef, Occasion)>,
) -> Vec<Desired> {
    let mut news = Vec::new();
    for (subject, occasion) in dirty {
        let Some(door) = shared.settings.door_of(subject.kind()) else { continue };
        let all = run_door(&**door, shared, cache, &subject, &occasion);
        let before = cache.claims.remove(&subject).unwrap_or_default();
        let had_claims = !before.is_empty();
        let claims = compare(before, all, &occasion.seen, &mut news);
        // Also if nothing is news to the actors, since what the door kept may differ.
        if had_claims || !claims.is_empty() {
            door.on_desired(queue, &subject);
            queue.wake(&subject);
        }
        if !claims.is_empty() {
            cache.claims.insert(subject, claims);
        }
    }
    news
}

/// What a subject desires, within the limits. The cache gets what the door read, and what it kept.
fn run_door(
    door: &dyn Door,
    shared: &Shared,
    cache: &mut Cache,
    subject: &ObjectRef,
    occasion: &Occasion,
) -> Vec<Desired> {
    let Occasion { seen, changed_pods } = occasion;
    let last_selections = cache.selections.remove(subject).unwrap_or_default();
    let last_desired = cache.claims.get(subject).map_or(&[][..], Vec::as_slice);
    let reader = Reader::new(&cache.cluster, &shared.view, &shared.settings, Some(subject)).after(
        last_desired,
        &last_selections,
        changed_pods,
    );
    let mut all = door.desired(&reader, subject, seen.clone());
    if cache.awaited.contains(subject) {
        if awaited::has_arrived(&all) {
            cache.awaited.remove(subject);
        } else {
            all = awaited::meanwhile(&reader, subject, seen);
        }
    }
    for desired in &mut all {
        limits::enforce(desired);
        old_backends::describe(&reader, desired, |pool| door.keeps_flows(&reader, pool));
    }
    let Notes { mut reads, kept, selections } = reader.finish();
    if all.is_empty() {
        reads.forget_balancers();
    }
    cache.dependencies.set(subject, reads);
    cache.set_kept(subject, kept);
    if !selections.is_empty() {
        cache.selections.insert(subject.clone(), selections.into());
    }
    all
}

/// Adds to `news` what differs from `before`, and a withdrawal of each claim that is no longer
/// desired. Returns the claims as they are now.
fn compare(before: Claims, all: Vec<Desired>, seen: &Seen, news: &mut Vec<Desired>) -> Claims {
    let mut before: BTreeMap<_, _> = before.into_iter().collect();
    let mut claims = Claims::new();
    for desired in all {
        if let Desired::Claim(claim, Some(wanted), _) = &desired {
            claims.push((claim.clone(), wanted.clone()));
            if before.remove(claim).as_ref() == Some(wanted) {
                continue;
            }
        }
        news.push(desired);
    }
    news.extend(before.into_keys().map(|claim| Desired::Claim(claim, None, seen.clone())));
    claims.shrink_to_fit();
    claims
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use futures::future::BoxFuture;

    use super::*;
    use crate::cluster::watch::Watch;
    use crate::cluster::{ApiError, Change, SERVICES};
    use crate::reconcile::objects::fixture::{Fixture, service};
    use crate::reconcile::objects::{Reactor, Settings};
    use crate::reconcile::status::{Env, Task, Writer};

    /// Keeps the label `app` of each Service.
    struct Apps;

    impl Door for Apps {
        fn watches(&self, _: &mut Reactor, _: &Watch) -> Vec<BoxFuture<'static, ()>> {
            Vec::new()
        }

        fn kinds(&self) -> Vec<&'static str> {
            vec![SERVICES.id]
        }

        fn desired(&self, reader: &Reader, subject: &ObjectRef, _: Seen) -> Vec<Desired> {
            if let Some(app) = reader.services().get(subject).and_then(|service| service.meta.label("app")) {
                reader.keep(app.to_owned());
            }
            Vec::new()
        }

        fn on_change(&self, _: &Queue, _: &Cache, _: &Change) {}

        fn on_claim(&self, _: &Queue, _: &ObjectRef) {}

        fn write<'a>(
            self: Arc<Self>,
            _: &'a mut Writer<'_>,
            _: Task,
            _: &'a ObjectRef,
        ) -> BoxFuture<'a, Result<(), ApiError>> {
            Box::pin(async { Ok(()) })
        }

        fn start(self: Arc<Self>, _: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
            Box::pin(async { Ok(()) })
        }
    }

    #[test]
    fn the_cache_has_only_what_a_door_kept_in_its_last_run() {
        let shared = Shared::new(Settings::new("berth".into(), None, Duration::ZERO, vec![Arc::new(Apps)]));
        let subject = SERVICES.object("shop", "web");
        let mut cache = Cache::default();
        let mut kept_with = |app: Option<&str>| {
            cache.cluster = Fixture::with(app.map(|app| service("shop/web", app))).cluster;
            evaluate(&shared, &Queue::default(), &mut cache, [(subject.clone(), Occasion::default())]);
            cache.kept::<String>(&subject).map(Arc::unwrap_or_clone)
        };
        assert_eq!(kept_with(Some("old")).unwrap(), "old");
        assert_eq!(kept_with(Some("new")).unwrap(), "new");
        assert_eq!(kept_with(None), None);
    }
}
