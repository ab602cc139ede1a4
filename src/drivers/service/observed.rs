//! The objects of Berth's namespace, as the watches and the answers to Berth's own writes show them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_actors::model::{Balancer, ObjectRef};
use imbl::OrdMap;

use super::desired::{ADDRESS_ANNOTATION, RECORD_ANNOTATION};
use super::objects::{Event, Service, Slice};
use super::port::Port;
use crate::cluster::watch::Update;
use crate::cluster::{Body, Change, ENDPOINT_SLICES, EVENTS, Meta, Object, SERVICE_NAME_LABEL, SERVICES, Table};

pub type TableOf<T> = fn(&mut Observed) -> &mut Table<T>;

pub struct Observed {
    namespace: String,
    pub services: Table<Service>,
    pub slices: Table<Slice>,
    pub events: Table<Event>,
    /// By their Service: the slices that are named as Berth names them. Their labels may be what someone has edited.
    own_slices: HashMap<String, SlicesByPort>,
    /// The other slices, each after the Service that its label attaches it to.
    foreign_slices: BTreeSet<(String, ObjectRef)>,
}

/// Those of each port are in the order of their names.
pub type SlicesByPort = OrdMap<Port, Vec<Arc<Object<Slice>>>>;

/// All that is known of one Service.
#[derive(Default)]
pub struct Found {
    pub service: Option<Arc<Object<Service>>>,
    /// Berth's own, by their port.
    pub slices: SlicesByPort,
    /// Slices that someone else has attached to it.
    pub foreign_slices: Vec<Arc<Object<Slice>>>,
    /// Oldest first.
    pub events: Vec<Arc<Object<Event>>>,
    /// Those about the objects by which AWS's controller registers its targets.
    pub target_events: Vec<Arc<Object<Event>>>,
}

impl Found {
    pub fn slices_of(&self, port: Port) -> &[Arc<Object<Slice>>] {
        self.slices.get(&port).map_or(&[], Vec::as_slice)
    }
}

impl Observed {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            services: Table::new(&SERVICES),
            slices: Table::new(&ENDPOINT_SLICES),
            events: Table::new(&EVENTS),
            own_slices: HashMap::new(),
            foreign_slices: BTreeSet::new(),
        }
    }

    /// Applies what a watch or a write brought, unless the table already has something newer.
    pub fn absorb<T: Body>(&mut self, table: TableOf<T>, update: Update<T>) -> Vec<Change> {
        let changes = apply(table(self), update);
        changes.iter().for_each(|change| self.index(change));
        changes
    }

    /// For an object that a read has found to be gone.
    pub fn forget<T: Body>(&mut self, table: TableOf<T>, object: &ObjectRef) {
        let gone = table(self).get(object).cloned();
        if let Some(change) = gone.and_then(|gone| table(self).delete(&gone)) {
            self.index(&change);
        }
    }

    fn index(&mut self, change: &Change) {
        let object = &change.object;
        if object.kind() != ENDPOINT_SLICES.id {
            return;
        }
        let own = Port::of_slice(object.name());
        let attachment = |meta: &Option<Arc<Meta>>| {
            let service = meta.as_ref()?.label(SERVICE_NAME_LABEL)?;
            own.is_none_or(|(its, _)| its != service).then(|| (service.to_owned(), object.clone()))
        };
        if let Some(old) = attachment(&change.old) {
            self.foreign_slices.remove(&old);
        }
        self.foreign_slices.extend(attachment(&change.new));

        let Some((service, port)) = own else { return };
        let mut by_port = self.own_slices.remove(service).unwrap_or_default();
        let mut slices = by_port.remove(&port).unwrap_or_default();
        slices.retain(|slice| slice.meta.object != *object);
        if let Some(new) = self.slices.get(object) {
            slices.insert(slices.partition_point(|slice| slice.meta.object < *object), new.clone());
        }
        if !slices.is_empty() {
            by_port.insert(port, slices);
        }
        if !by_port.is_empty() {
            self.own_slices.insert(service.to_owned(), by_port);
        }
    }

    pub fn find(&self, name: &str) -> Found {
        let service = self.services.named(&self.namespace, name).cloned();
        let slices = self.own_slices.get(name).cloned().unwrap_or_default();
        let from_there = self.foreign_slices.range((name.to_owned(), ENDPOINT_SLICES.object("", ""))..);
        let attached = from_there.take_while(|(service, _)| service == name);
        let foreign_slices = attached.filter_map(|(_, slice)| self.slices.get(slice).cloned()).collect();
        let mut found = Found { service, slices, foreign_slices, ..Found::default() };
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

fn apply<T: Body>(table: &mut Table<T>, update: Update<T>) -> Vec<Change> {
    let known_version = |object: &Object<T>| table.get(&object.meta.object).map(|known| known.meta.version);
    match update {
        Update::Listed(objects, _) => table.replace(objects),
        Update::Returned(objects, _) => table.put_all(objects),
        Update::Put(object, _) if known_version(&object) < Some(object.meta.version) => vec![table.put(object)],
        Update::Deleted(last) if known_version(&last) <= Some(last.meta.version) => Vec::from_iter(table.delete(&last)),
        Update::Put(..) | Update::Deleted(_) | Update::Unavailable(_) => Vec::new(),
    }
}
