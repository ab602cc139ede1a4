//! Creating and deleting listeners, many in one write.

use berth_actors::model::Protocol;
use serde_json::{Value, json};

use super::batch::{Batched, Failures, Item, values};
use super::job::{Applied, Job};
use super::listing::Listener;
use super::{Clb, RecordId, Settings};
use crate::drivers::cloud_common::Result;

const MAX_CREATIONS: usize = 49;
const MAX_DELETIONS: usize = 20;

pub(super) struct NewListener(pub Settings);

pub(super) struct OldListener;

/// A request to create listeners, still without ports. With SNI, each host has its own certificate.
pub(super) fn creation(instance: &str, protocol: Protocol, settings: &Settings) -> Value {
    let mut body = Value::from(settings.fields.clone());
    body["LoadBalancerId"] = instance.into();
    body["Protocol"] = protocol.to_string().into();
    if protocol == Protocol::Https {
        body["SniSwitch"] = 1.into();
    }
    body
}

impl Batched for NewListener {
    const NEEDS_TARGETS: bool = false;

    fn verdict(Job { place, change, .. }: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        let Some(slot) = place.find(listeners) else { return place.check_free(listeners).map(|()| None) };
        Ok(Some(Applied { handle: Some(slot.handle()), unenforced: change.0.unenforced.clone() }))
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], _: &[Listener]) -> Failures {
        // One write takes many ports, but one protocol and one set of settings.
        let mut groups: Vec<(Value, Vec<Item>)> = Vec::new();
        for (job, Job { place, change, .. }) in jobs.iter().enumerate() {
            let common = creation(instance, place.key.protocol, &change.0);
            let name = place.owner.name(place.record.as_ref().unwrap_or(&RecordId::new("")));
            let item = Item { job, value: json!([place.key.port, name]) };
            match groups.iter_mut().find(|(known, _)| *known == common) {
                Some((_, items)) => items.push(item),
                None => groups.push((common, vec![item])),
            }
        }
        let mut failures = Failures::new();
        for (common, items) in groups {
            let body = |items: &[Item]| {
                let column = |index: usize| items.iter().map(|item| item.value[index].clone()).collect();
                let mut body = common.clone();
                body["Ports"] = column(0);
                body["ListenerNames"] = column(1);
                body
            };
            failures.extend(clb.write_batches("CreateListener", MAX_CREATIONS, items, body).await);
        }
        failures
    }
}

impl Batched for OldListener {
    const NEEDS_TARGETS: bool = false;

    fn verdict(job: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        match job.place.listener(listeners) {
            None => Ok(Some(Applied::default())),
            Some(listener) if listener.rules.is_empty() => Ok(None),
            Some(_) => Err(format!("listener {} still has rules", job.place.key).into()),
        }
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures {
        let item = |(job, Job { place, .. }): (usize, &Job<Self>)| {
            Some(Item { job, value: place.listener(listeners)?.listener_id.as_str().into() })
        };
        // A batch is never empty, which here would mean every listener.
        let body = |items: &[Item]| json!({"LoadBalancerId": instance, "ListenerIds": values(items)});
        let items = jobs.iter().enumerate().filter_map(item).collect();
        clb.write_batches("DeleteLoadBalancerListeners", MAX_DELETIONS, items, body).await
    }
}
