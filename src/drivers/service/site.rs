//! Berth's namespace, where all of the driver's Services are. One site serves every pool.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_actors::model::{Balancer, Millis, Name, ObjectRef};
use parking_lot::{Mutex, RwLock};
use serde_json::value::RawValue;
use tokio::sync::{OnceCell, mpsc, watch};

use super::keeper::{Keeper, Message};
use super::observed::{Observed, absorb};
use super::{name_of, spec_of};
use crate::api::ServiceSpec;
use crate::capabilities::service::PERMISSIONS;
use crate::cluster::watch::{Update, Watch};
use crate::cluster::{
    ApiError, Body, Change, ENDPOINT_SLICES, EVENTS, Kube, Object, Resource, SERVICE_NAME_LABEL, SERVICES, Table, Verb,
    Write, permissions,
};
use crate::drivers::DriverContext;
use crate::support::{Backoff, now, spawn_vital};

const LIST_DEADLINE: Duration = Duration::from_secs(30);

type TableOf<T> = fn(&mut Observed) -> &mut Table<T>;

/// The API server, for the one driver whose balancers are objects in the cluster.
pub struct KubeAccess {
    pub kube: Kube,
    /// Berth's own.
    pub namespace: String,
    /// False in a dry run and in `berth doctor`, which only look.
    pub may_write: bool,
    pub count_write: CountWrite,
}

/// It is told of each write, and of whether that succeeded.
type CountWrite = Box<dyn Fn(&Resource, bool) + Send + Sync>;

pub struct Site {
    pub context: Arc<dyn DriverContext>,
    access: KubeAccess,
    pub observed: RwLock<Observed>,
    /// When a pool first named the driver.
    pub in_use_since: OnceLock<Millis>,
    pub cache_is_complete: watch::Sender<bool>,
    /// Changes when a balancer's settings do.
    pub new_settings: watch::Sender<()>,
    /// Held while a Service is made, so that two cannot pick one name or address.
    pub creating: tokio::sync::Mutex<()>,
    /// Set once the watches run. They start only when a pool uses the driver, since an account
    /// from before the driver may lack the right to them.
    watching: OnceCell<()>,
    unlisted: watch::Sender<Vec<&'static str>>,
    keepers: Mutex<HashMap<Name, mpsc::UnboundedSender<Message>>>,
}

impl Site {
    pub fn new(context: Arc<dyn DriverContext>, access: KubeAccess) -> Self {
        Self {
            context,
            observed: RwLock::new(Observed::new(&access.namespace)),
            access,
            in_use_since: OnceLock::new(),
            cache_is_complete: watch::Sender::new(false),
            new_settings: watch::Sender::new(()),
            creating: tokio::sync::Mutex::default(),
            watching: OnceCell::new(),
            unlisted: watch::Sender::new(vec![SERVICES.id, ENDPOINT_SLICES.id, EVENTS.id]),
            keepers: Mutex::default(),
        }
    }

    pub fn put_to_use(self: &Arc<Self>) {
        let is_first_use = self.in_use_since.set(now()).is_ok();
        if is_first_use && self.may_write() {
            spawn_vital(self.clone().follow_settings());
        }
    }

    pub fn namespace(&self) -> &str {
        &self.access.namespace
    }

    pub fn may_write(&self) -> bool {
        self.access.may_write
    }

    /// Waits until the namespace has been listed.
    pub async fn open(self: &Arc<Self>) -> Result<(), String> {
        let start = async || {
            permissions::check(&self.access.kube, PERMISSIONS, self.namespace())
                .await
                .map_err(|error| format!("{error:#}"))?;
            self.watch(&SERVICES, "", |observed| &mut observed.services);
            self.watch(&ENDPOINT_SLICES, "", |observed| &mut observed.slices);
            self.watch(&EVENTS, "involvedObject.kind=Service", |observed| &mut observed.events);
            Ok::<_, String>(())
        };
        self.watching.get_or_try_init(start).await?;
        let mut unlisted = self.unlisted.subscribe();
        let listed = tokio::time::timeout(LIST_DEADLINE, unlisted.wait_for(Vec::is_empty)).await;
        listed
            .map(drop)
            .map_err(|_| format!("cannot list the Services, EndpointSlices and Events in {}", self.namespace()))
    }

    /// Looks at every balancer at the start, and whenever a pool's settings change. Neither makes a call.
    async fn follow_settings(self: Arc<Self>) {
        let mut changes = self.new_settings.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        while let Err(cause) = self.open().await {
            tracing::warn!("the service driver cannot start; retrying: {cause}");
            tokio::time::sleep(backoff.next_pause()).await;
        }
        loop {
            self.wake(|_| true);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn watch<T: Body>(self: &Arc<Self>, resource: &'static Resource, field_selector: &'static str, table: TableOf<T>) {
        let (site, namespace) = (self.clone(), self.namespace().to_owned());
        let watch = Watch { namespace, field_selector, ..Watch::new(&self.access.kube, resource) };
        spawn_vital(watch.run(move |update: Update<T>| {
            let is_list = matches!(update, Update::Listed(..));
            let changes = absorb(table(&mut site.observed.write()), update);
            if is_list {
                site.unlisted.send_modify(|unlisted| unlisted.retain(|kind| *kind != resource.id));
            }
            if !changes.is_empty() && site.unlisted.borrow().is_empty() {
                site.wake(|service| is_list || changes.iter().any(|change| concerns(change, service)));
            }
            std::future::ready(())
        }));
    }

    /// Has the balancers looked at whose Service `is_concerned` picks.
    fn wake(self: &Arc<Self>, is_concerned: impl Fn(&str) -> bool) {
        for balancer in self.context.balancers() {
            let name = name_of(&balancer).map(str::to_owned).or_else(|| self.observed.read().made_for(&balancer));
            if name.is_some_and(|name| is_concerned(&name)) && spec_of(&balancer).is_some() && self.may_write() {
                self.tell(&balancer.name, Message::Look);
            }
        }
    }

    /// Sends a message to a balancer's keeper, which starts if need be.
    pub fn tell(self: &Arc<Self>, balancer: &Name, message: Message) {
        let mut keepers = self.keepers.lock();
        if keepers.get(balancer).is_none_or(mpsc::UnboundedSender::is_closed) {
            keepers.retain(|_, keeper| !keeper.is_closed());
            let (sender, messages) = mpsc::unbounded_channel();
            spawn_vital(Keeper::new(self.clone(), balancer.clone()).run(messages));
            keepers.insert(balancer.clone(), sender);
        }
        if let Some(keeper) = keepers.get(balancer) {
            // If it has just ended, a call is dropped, fails, and is made again.
            let _ = keeper.send(message);
        }
    }

    /// The other balancers of this driver, in every pool.
    pub fn neighbours(&self, balancer: &Balancer) -> Vec<(Arc<Balancer>, ServiceSpec)> {
        let others = self.context.balancers().into_iter().filter(|other| other.name != balancer.name && !other.gone);
        others.filter_map(|other| Some((other.clone(), spec_of(&other)?))).collect()
    }

    /// Those of a pool's addresses that no balancer but `asker` has, or is being created for.
    pub fn unused_addresses(&self, spec: &ServiceSpec, asker: &str) -> Vec<String> {
        let mut others = self.context.balancers();
        others.retain(|other| *other.name != *asker && !other.gone && spec_of(other).is_some());
        let is_recorded = |address: &str| others.iter().any(|other| other.expected_address() == Some(address));
        let addresses = spec.ips().map(|ip| ip.to_string());
        addresses.filter(|address| !is_recorded(address) && !self.observed.read().has_address(address)).collect()
    }

    /// Makes a write, and keeps its result, so that the next pass need not wait for the watch.
    pub async fn write(&self, write: &Write) -> Result<(), ApiError> {
        match write.resource.id == SERVICES.id {
            true => self.write_to(write, |observed| &mut observed.services).await,
            false => self.write_to(write, |observed| &mut observed.slices).await,
        }
    }

    async fn write_to<T: Body>(&self, write: &Write, table: TableOf<T>) -> Result<(), ApiError> {
        let is_deletion = matches!(write.verb, Verb::Delete { .. });
        self.context.wait_for_lease().await;
        let reply = self.access.kube.write::<Box<RawValue>>(write).await;
        (self.access.count_write)(write.resource, reply.is_ok());
        let (stored, outcome) = match reply {
            Ok(stored) if !is_deletion => (Some(stored), Ok(())),
            Err(error) if !is_stale(&error) => return Err(error),
            // A finalizer may hold a deleted object, and a conflict means that the table is behind.
            written => (self.access.kube.get(write.resource, &write.object).await?, written.map(drop)),
        };
        self.keep(write.resource, &write.object, stored, table)?;
        outcome
    }

    fn keep<T: Body>(
        &self,
        resource: &Resource,
        object: &ObjectRef,
        stored: Option<Box<RawValue>>,
        table: TableOf<T>,
    ) -> Result<(), ApiError> {
        let mut observed = self.observed.write();
        let table = table(&mut observed);
        match (stored, table.get(object).cloned()) {
            (Some(raw), _) => {
                drop(absorb(table, Update::Put(Object::parse(resource, &raw).map_err(ApiError::other)?, raw.into())))
            }
            (None, Some(gone)) => drop(table.delete(&gone)),
            (None, None) => {}
        }
        Ok(())
    }
}

/// Whether a write failed only because it was planned from an older state of its object.
pub fn is_stale(error: &ApiError) -> bool {
    error.is_conflict() || error.is_not_found() && !error.lacks_namespace
}

/// A slice of Berth's is named after its Service. Events are few, so each concerns all.
fn concerns(change: &Change, service: &str) -> bool {
    let rest = change.object.name().strip_prefix(service);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        || change.object.kind() == EVENTS.id
        || change.old.iter().chain(&change.new).any(|meta| meta.label(SERVICE_NAME_LABEL) == Some(service))
}
