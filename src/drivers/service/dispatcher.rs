//! Watches Berth's namespace, and hands each call and each change to its balancer's reconciler.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::Call;
use berth_actors::model::Name;
use berth_actors::model::balancer::Outcome;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc, oneshot, watch};

use super::namespace::Namespace;
use super::observed::TableOf;
use super::reconciler::{Message, Reconciler};
use super::settings::{name_of, spec_of};
use crate::capabilities::service::PERMISSIONS;
use crate::cluster::watch::{Update, Watch};
use crate::cluster::{Body, Change, ENDPOINT_SLICES, EVENTS, Resource, SERVICE_NAME_LABEL, SERVICES, permissions};
use crate::support::{Backoff, now, spawn_vital};

const LIST_DEADLINE: Duration = Duration::from_secs(30);

pub struct Dispatcher {
    pub namespace: Arc<Namespace>,
    /// Changes when a balancer's settings do.
    new_settings: watch::Sender<()>,
    /// Set once the watches run. They start only when a pool uses the driver, since an account
    /// that has no use for it may lack the right to them.
    watching: OnceCell<()>,
    /// The kinds whose first list has yet to arrive.
    unlisted: watch::Sender<Vec<&'static str>>,
    reconcilers: Mutex<HashMap<Name, mpsc::UnboundedSender<Message>>>,
}

impl Dispatcher {
    pub fn new(namespace: Namespace) -> Self {
        Self {
            namespace: Arc::new(namespace),
            new_settings: watch::Sender::new(()),
            watching: OnceCell::new(),
            unlisted: watch::Sender::new(vec![SERVICES.id, ENDPOINT_SLICES.id, EVENTS.id]),
            reconcilers: Mutex::default(),
        }
    }

    pub fn put_to_use(self: &Arc<Self>) {
        let is_first_use = self.namespace.in_use_since.set(now()).is_ok();
        if is_first_use && self.namespace.may_write() {
            spawn_vital(self.clone().follow_settings());
        }
    }

    pub fn note_new_settings(&self) {
        self.new_settings.send_replace(());
    }

    pub async fn call(&self, call: Call) -> Result<Outcome, String> {
        let (reply, outcome) = oneshot::channel();
        let balancer = call.balancer.name.clone();
        self.send(&balancer, Message::Call(call, reply));
        outcome.await.map_err(|_| "the balancer is gone".into())
    }

    /// Starts the watches if need be.
    pub async fn wait_until_listed(self: &Arc<Self>) -> Result<(), String> {
        self.watching.get_or_try_init(|| self.start_watches()).await?;
        let mut unlisted = self.unlisted.subscribe();
        if tokio::time::timeout(LIST_DEADLINE, unlisted.wait_for(Vec::is_empty)).await.is_err() {
            return Err(format!("cannot list the Services, EndpointSlices and Events in {}", self.namespace.name()));
        }
        Ok(())
    }

    async fn start_watches(self: &Arc<Self>) -> Result<(), String> {
        let permitted = permissions::check(self.namespace.kube(), PERMISSIONS, self.namespace.name()).await;
        permitted.map_err(|error| format!("{error:#}"))?;
        self.watch(&SERVICES, |observed| &mut observed.services);
        self.watch(&ENDPOINT_SLICES, |observed| &mut observed.slices);
        self.watch(&EVENTS, |observed| &mut observed.events);
        Ok(())
    }

    /// Looks at every balancer at the start, and whenever a pool's settings change. Neither makes a call.
    async fn follow_settings(self: Arc<Self>) {
        let mut changes = self.new_settings.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        while let Err(cause) = self.wait_until_listed().await {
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

    fn watch<T: Body>(self: &Arc<Self>, resource: &'static Resource, table: TableOf<T>) {
        let dispatcher = self.clone();
        let namespace = self.namespace.name().to_owned();
        let watch = Watch { namespace, ..Watch::new(self.namespace.kube(), resource) };
        spawn_vital(watch.run(move |update: Update<T>| {
            dispatcher.take_update(resource, table, update);
            std::future::ready(())
        }));
    }

    fn take_update<T: Body>(&self, resource: &Resource, table: TableOf<T>, update: Update<T>) {
        let is_list = matches!(update, Update::Listed(..));
        let changes = self.namespace.observed.write().absorb(table, update);
        if is_list {
            self.unlisted.send_modify(|unlisted| unlisted.retain(|kind| *kind != resource.id));
        }
        if !changes.is_empty() && self.unlisted.borrow().is_empty() {
            self.wake(|service| is_list || changes.iter().any(|change| concerns(change, service)));
        }
    }

    /// Has the balancers looked at whose Service `is_concerned` picks.
    fn wake(&self, is_concerned: impl Fn(&str) -> bool) {
        let namespace = &self.namespace;
        for balancer in namespace.context.balancers() {
            let name = name_of(&balancer).map(str::to_owned).or_else(|| namespace.observed.read().made_for(&balancer));
            if name.is_some_and(|name| is_concerned(&name)) && spec_of(&balancer).is_some() && namespace.may_write() {
                self.send(&balancer.name, Message::Look);
            }
        }
    }

    /// Starts the balancer's reconciler if need be.
    fn send(&self, balancer: &Name, message: Message) {
        let mut reconcilers = self.reconcilers.lock();
        if reconcilers.get(balancer).is_none_or(mpsc::UnboundedSender::is_closed) {
            reconcilers.retain(|_, reconciler| !reconciler.is_closed());
            let (sender, messages) = mpsc::unbounded_channel();
            spawn_vital(Reconciler::new(self.namespace.clone(), balancer.clone()).run(messages));
            reconcilers.insert(balancer.clone(), sender);
        }
        if let Some(reconciler) = reconcilers.get(balancer) {
            // If it has just ended, a call is dropped, fails, and is made again.
            let _ = reconciler.send(message);
        }
    }
}

/// A slice of Berth's is named after its Service. Events are few, so each concerns all.
fn concerns(change: &Change, service: &str) -> bool {
    let rest = change.object.name().strip_prefix(service);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        || change.object.kind() == EVENTS.id
        || change.old.iter().chain(&change.new).any(|meta| meta.label(SERVICE_NAME_LABEL) == Some(service))
}
