//! The backends behind a port of a Service that selects its pods.
//!
//! The cache keeps what a subject's last run found. The next run looks only at the pods that have changed since, which
//! it knows because each such change has the subject run again.

use std::sync::Arc;

use berth_actors::model::{BackendSpec, BackendSpecs, ObjectRef, Target};

use super::selection::{Question, Selection};
use super::{Reader, targets};
use crate::cluster::{FamilyChoice, Meta, Object, Pod, Service, ServicePort};

/// All that such backends follow from, but for the pods.
pub struct PodsBehind<'a> {
    pub meta: &'a Meta,
    pub service: &'a Service,
    pub port: &'a ServicePort,
    pub family: FamilyChoice,
    /// The object that puts them behind a listener, if that is not the claim.
    pub route: Option<&'a ObjectRef>,
}

impl PodsBehind<'_> {
    /// At most `most` of them, and those that are terminating last.
    pub fn backends(&self, reader: &Reader, most: usize) -> BackendSpecs {
        let question = Question {
            port: self.port.port,
            protocol: self.port.protocol.clone(),
            service: self.meta.object.clone(),
            family: self.family,
            route: self.route.cloned(),
        };
        // A door asks in the same order each time.
        let in_its_place = reader.last_selections.get(reader.notes.borrow().selections.len());
        let last = in_its_place.into_iter().chain(reader.last_selections).find(|last| last.question == question);

        let updated = last.filter(|last| last.version == self.meta.version).map(|last| self.update(reader, last));
        let backends = updated.filter(|backends| backends.len() < most).unwrap_or_else(|| {
            let found = self.among_all(reader, most);
            // The log points to the targets of the last ones.
            last.map(|last| &last.backends).filter(|last| **last == found).cloned().unwrap_or(found)
        });
        if backends.len() < most {
            let selection = Selection { question, version: self.meta.version, backends: backends.clone() };
            reader.notes.borrow_mut().selections.push(selection);
        }
        backends
    }

    fn among_all(&self, reader: &Reader, most: usize) -> BackendSpecs {
        let mut pods = targets::serving_pods(reader, self.meta.namespace(), self.service);
        pods.sort_by_key(|pod| pod.meta.terminating);
        let ready = self.ready();
        pods.iter().filter_map(|pod| self.backend(pod, &ready)).take(most).collect()
    }

    fn update(&self, reader: &Reader, last: &Selection) -> BackendSpecs {
        let (namespace, selector) = (self.meta.namespace(), &self.service.selector);
        reader.pods().follow(namespace, selector);
        let is_behind = |pod: &&Arc<Object<Pod>>| {
            pod.meta.namespace() == namespace && pod.meta.has_labels(selector) && targets::serves(pod, self.service)
        };
        let any = last.backends.iter().next().map_or_else(|| self.ready(), |(_, spec)| spec.clone());
        let mut backends = last.backends.clone();
        for name in reader.changed_pods {
            let pod = reader.unnoted().pods.get(name).filter(is_behind);
            let new = pod.and_then(|pod| self.backend(pod, &any));
            if new.as_ref().is_some_and(|(target, spec)| backends.get(target) == Some(spec)) {
                continue;
            }
            last.backends.on_pod(name).for_each(|old| backends.remove(old));
            if let Some((target, spec)) = new {
                backends.insert(target, spec);
            }
        }
        backends
    }

    fn ready(&self) -> BackendSpec {
        BackendSpec { route: self.route.cloned(), ..BackendSpec::default() }
    }

    /// It is registered like `other`, unless only one of them is terminating.
    fn backend(&self, pod: &Object<Pod>, other: &BackendSpec) -> Option<(Arc<Target>, BackendSpec)> {
        let spec = BackendSpec { terminating: targets::is_terminating(pod, self.service), ..other.clone() };
        Some((targets::at_target_port(pod, self.port, self.family)?, spec))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::{PODS, SERVICES};
    use crate::reconcile::objects::fixture::{Fixture, pod, service};

    /// What it finds, and what it leaves for the next run.
    fn run(
        fixture: &Fixture,
        last: &[Selection],
        changed: &[ObjectRef],
        most: usize,
    ) -> (BackendSpecs, Vec<Selection>) {
        let subject = SERVICES.object("shop", "web");
        let reader = fixture.reader(&subject).after(&[], last, changed);
        let found = fixture.cluster.services.get(&subject).unwrap();
        let service = found.get().unwrap();
        let behind = PodsBehind {
            meta: &found.meta,
            service,
            port: &service.ports[0],
            family: FamilyChoice::First,
            route: None,
        };
        (behind.backends(&reader, most), reader.finish().selections)
    }

    #[test]
    fn following_the_pods_that_changed_finds_what_a_look_at_all_does() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut fixture, mut last) = (Fixture::with([service("shop/web", "web")]), Vec::new());
            let most = rng.usize(5..40);
            for _ in 0..60 {
                let mut changed = Vec::new();
                for _ in 0..rng.usize(..4) {
                    let name = format!("p{}", rng.u8(..40));
                    let mut pod = pod(&format!("shop/{name}"), if rng.u8(..6) == 0 { "other" } else { "web" });
                    pod["metadata"]["uid"] = json!(format!("{name}-{}", rng.u8(..2)));
                    pod["metadata"]["deletionTimestamp"] = json!((rng.u8(..4) == 0).then_some("2026-01-01T00:00:00Z"));
                    pod["status"]["podIP"] = json!(format!("10.0.0.{}", rng.u8(..3)));
                    pod["status"]["conditions"][0]["status"] = json!(if rng.u8(..4) == 0 { "False" } else { "True" });
                    let object = fixture.put(pod).object;
                    if rng.u8(..6) == 0 {
                        let gone = fixture.cluster.pods.get(&object).unwrap().clone();
                        fixture.cluster.pods.delete(&gone);
                    }
                    changed.push(PODS.object("shop", &name));
                }
                let (followed, next) = run(&fixture, &last, &changed, most);
                assert_eq!(followed, run(&fixture, &[], &[], most).0, "seed {seed}");
                last = next;
            }
        }
    }
}
