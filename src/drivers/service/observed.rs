//! The objects of Berth's namespace, as the watches and the answers to Berth's own writes show them.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::Balancer;

use super::desired::{ADDRESS_ANNOTATION, RECORD_ANNOTATION};
use super::objects::{Event, Service, Slice};
use super::port::Port;
use crate::cluster::watch::Update;
use crate::cluster::{Body, Change, ENDPOINT_SLICES, EVENTS, Object, SERVICE_NAME_LABEL, SERVICES, Table};

pub struct Observed {
    namespace: String,
    pub services: Table<Service>,
    pub slices: Table<Slice>,
    pub events: Table<Event>,
}

/// All that is known of one Service.
#[derive(Default)]
pub struct Found {
    pub service: Option<Arc<Object<Service>>>,
    /// Berth's own, by their port.
    pub slices: BTreeMap<Port, Vec<Arc<Object<Slice>>>>,
    /// Slices that someone else has attached to it.
    pub foreign_slices: Vec<Arc<Object<Slice>>>,
    /// Oldest first.
    pub events: Vec<Arc<Object<Event>>>,
    /// Those about the objects by which AWS's controller registers its targets.
    pub target_events: Vec<Arc<Object<Event>>>,
}

impl Observed {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            services: Table::new(&SERVICES),
            slices: Table::new(&ENDPOINT_SLICES),
            events: Table::new(&EVENTS),
        }
    }

    pub fn find(&self, name: &str) -> Found {
        let service = self.services.named(&self.namespace, name).cloned();
        let mut found = Found { service, ..Found::default() };
        for slice in self.slices.iter() {
            // By its name, since its labels may be what someone has edited.
            match Port::of_slice(name, slice.meta.name()) {
                Some(port) => found.slices.entry(port).or_default().push(slice.clone()),
                None if slice.meta.label(SERVICE_NAME_LABEL) == Some(name) => found.foreign_slices.push(slice.clone()),
                None => {}
            }
        }
        let uid = found.service.as_ref().map(|service| &*service.meta.uid);
        let is_about_it = |event: &Event| {
            event.kind == "Service" && event.name == name && event.uid.as_deref().is_none_or(|about| Some(about) == uid)
        };
        found.events = self.events.iter().filter(|event| event.get().is_some_and(is_about_it)).cloned().collect();
        found.events.sort_by_key(|event| event.meta.version);
        let short = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).take(8).collect::<String>();
        let is_about_targets = |event: &Event| {
            event.kind == "TargetGroupBinding"
                && event.name.starts_with(&format!("k8s-{}-{}-", short(&self.namespace), short(name)))
        };
        found.target_events = self.events.iter().filter(|it| it.get().is_some_and(is_about_targets)).cloned().collect();
        found
    }

    /// The name of the Service that was made for this balancer, even if the answer was lost.
    pub fn made_for(&self, balancer: &Balancer) -> Option<String> {
        let id = balancer.record_id()?;
        let made = self.services.iter().find(|service| service.meta.annotation(RECORD_ANNOTATION) == Some(id));
        made.map(|service| service.meta.name().to_owned())
    }

    pub fn has_service(&self, name: &str) -> bool {
        self.services.named(&self.namespace, name).is_some()
    }

    /// Whether a Service has this address, or has asked for it.
    pub fn has_address(&self, address: &str) -> bool {
        self.services.iter().any(|service| {
            let has_it = service.get().is_some_and(|service| service.addresses().contains(&address));
            has_it || service.meta.annotation(ADDRESS_ANNOTATION) == Some(address)
        })
    }
}

/// Applies what a watch or a write brought, unless the table already has something newer.
pub fn absorb<T: Body>(table: &mut Table<T>, update: Update<T>) -> Vec<Change> {
    let known_version = |object: &Object<T>| table.get(&object.meta.object).map(|known| known.meta.version);
    match update {
        Update::Listed(objects, _) => table.replace(objects),
        Update::Returned(objects, _) => table.put_all(objects),
        Update::Put(object, _) if known_version(&object) < Some(object.meta.version) => vec![table.put(object)],
        Update::Deleted(last) if known_version(&last) <= Some(last.meta.version) => Vec::from_iter(table.delete(&last)),
        Update::Put(..) | Update::Deleted(_) | Update::Unavailable(_) => Vec::new(),
    }
}
