//! The life of a paid instance, which is the same on every cloud: look before ordering, and delete
//! only what carries Berth's marks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Answer, Inventory, Listed, Op};
use berth_actors::model::{Attributes, Balancer, ListenerKey, Protocol};
use berth_actors::{Call, Pacing};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::parameters::Object;
use super::signing::digest;
use super::{Account, Error, Fate, Result};
use crate::capabilities::instance::id_of;

/// How long an instance that may have been ordered can take to show in a listing.
const LISTING_LAG: Duration = Duration::from_secs(60);
/// Far beyond any quota. It only ends a listing that would go on for ever.
pub const MAX_PAGES: usize = 100;
pub const CLUSTER_TAG: &str = "berth-cluster";
pub const ID_TAG: &str = "berth-id";
pub const PACING: Pacing =
    Pacing { concurrency: 4, first_delay: 500, max_delay: 60_000, inventory_every: Some(600_000) };

/// What tells one creation from every other.
#[derive(Clone)]
pub struct Marks {
    pub cluster: String,
    pub pool: String,
    pub id: String,
}

impl Marks {
    pub fn of(balancer: &Balancer, cluster: &str) -> Self {
        let pool = balancer.spec.pool().map_or("none", |pool| pool).chars().take(63).collect();
        Self { cluster: cluster.into(), pool, id: balancer.record_id().unwrap_or_default().into() }
    }

    pub fn tags(&self) -> [(&'static str, &str); 3] {
        [(CLUSTER_TAG, &self.cluster), ("berth-pool", &self.pool), (ID_TAG, &self.id)]
    }

    pub fn are_among(&self, tags: &[Tag]) -> bool {
        let has = |key: &str, value: &str| tags.iter().any(|tag| tag.tag_key == key && tag.tag_value == value);
        has(CLUSTER_TAG, &self.cluster) && has(ID_TAG, &self.id)
    }

    /// An idempotency token, short enough for every cloud.
    pub fn token(&self) -> String {
        digest(&format!("{} {}", self.cluster, self.id)).chars().take(32).collect()
    }

    /// A name of its own that every cloud accepts, starting with the one in the request.
    pub fn name(&self, wanted: Option<&Value>) -> String {
        let wanted = wanted.and_then(Value::as_str).map_or_else(|| format!("berth-{}", self.pool), str::to_owned);
        let plain = wanted.chars().filter(|char| char.is_alphanumeric() || "-_".contains(*char));
        let stem: String = plain.skip_while(|char| !char.is_alphabetic()).take(48).collect();
        format!("{}-{:.8}", if stem.is_empty() { "berth" } else { &stem }, self.token())
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Tag {
    tag_key: String,
    tag_value: String,
}

pub trait Instance: Send + Sync {
    fn id(&self) -> &str;
    fn address(&self) -> Option<String>;
    fn is_ready(&self) -> bool;
    fn carries(&self, marks: &Marks) -> bool;
    /// The state in which the cloud has stopped it, such as `locked`.
    fn stoppage(&self) -> Option<String>;

    /// The answer to a listing.
    fn surveyed(&self, inventory: Inventory) -> Result<Answer> {
        match self.stoppage() {
            Some(state) => Err(Error::OutOfService { id: self.id().into(), state, inventory: Arc::new(inventory) }),
            None => Ok(Answer { inventory: Some(inventory), ..Answer::default() }),
        }
    }

    fn handle(&self) -> Attributes {
        let address = self.address().map(|address| ("address".into(), address));
        address.into_iter().chain([("id".into(), self.id().into())]).collect()
    }
}

/// When each creation last sent an order that may have been taken.
#[derive(Default)]
pub struct Orders(Mutex<HashMap<String, Instant>>);

impl Orders {
    fn note(&self, marks: &Marks) {
        let mut orders = self.0.lock();
        orders.retain(|_, sent| sent.elapsed() < LISTING_LAG);
        orders.insert(marks.token(), Instant::now());
    }

    fn forget(&self, marks: &Marks) {
        self.0.lock().remove(&marks.token());
    }

    fn check_none_is_open(&self, marks: &Marks) -> Result<()> {
        match self.0.lock().get(&marks.token()) {
            Some(sent) if sent.elapsed() < LISTING_LAG => {
                Err(Error::Running("waiting to see whether an earlier order made an instance".into()))
            }
            _ => Ok(()),
        }
    }
}

pub trait Cloud {
    type Instance: Instance;
    const NAME: &'static str;
    /// Whether the cloud takes a repeated order for the same one.
    const HAS_TOKENS: bool;

    fn orders(&self) -> &Orders;

    async fn get(&self, id: &str) -> Result<Option<Self::Instance>>;

    /// At least every instance that carries `marks`.
    async fn search(&self, marks: &Marks) -> Result<Vec<Self::Instance>>;

    /// Returns the new instance's id.
    async fn order(&self, request: Object, marks: &Marks) -> Result<String>;

    async fn require(&self, id: &str) -> Result<Self::Instance> {
        self.get(id).await?.ok_or_else(|| Error::NoInstance { cloud: Self::NAME, id: id.into() })
    }

    async fn find(&self, marks: &Marks) -> Result<Option<Self::Instance>> {
        let found = self.search(marks).await?.into_iter().find(|instance| instance.carries(marks));
        Ok(found.inspect(|_| self.orders().forget(marks)))
    }

    /// However often it is called with the same marks, it pays for one instance.
    async fn create(&self, request: Object, marks: &Marks) -> Result<Self::Instance> {
        let mut instance = self.find(marks).await?;
        if instance.is_none() {
            let is_first = match self.orders().check_none_is_open(marks) {
                Err(waiting) if !Self::HAS_TOKENS => return Err(waiting),
                checked => checked.is_ok(),
            };
            self.orders().note(marks);
            let ordered = self.order(request, marks).await;
            match ordered {
                Err(Error::Refused { .. } | Error::Failed(_)) if is_first => self.orders().forget(marks),
                _ => self.orders().note(marks),
            }
            instance = self.get(&ordered?).await?;
        }
        let ready = instance.filter(Instance::is_ready).inspect(|_| self.orders().forget(marks));
        ready.ok_or_else(|| Error::Running(format!("{} is still creating the instance", Self::NAME)))
    }

    /// The instance that a deletion may take, or why there is none.
    async fn doomed(&self, id: Option<&str>, marks: &Marks) -> Result<Result<Self::Instance, Fate>> {
        let Some(id) = id else {
            let found = self.find(marks).await?;
            return self.orders().check_none_is_open(marks).map(|()| found.ok_or(Fate::NotFound));
        };
        Ok(match self.get(id).await? {
            Some(instance) if instance.carries(marks) => Ok(instance),
            Some(_) => {
                tracing::warn!(cloud = Self::NAME, id, "leaving an instance that does not carry Berth's marks");
                Err(Fate::Unmarked)
            }
            None => Err(Fate::NotFound),
        })
    }
}

/// Deleting an instance would take its listeners along.
pub fn check_vacant(id: &str, mut foreign_ports: impl Iterator<Item = u16>) -> Result<()> {
    let Some(port) = foreign_ports.next() else { return Ok(()) };
    Err(format!("{id} is kept while it has a listener that Berth did not make, on port {port}").into())
}

/// Counts a protocol that Berth does not offer as the one that it runs on.
pub fn protocol(name: &str) -> Protocol {
    name.parse().unwrap_or(if name.eq_ignore_ascii_case("QUIC") { Protocol::Udp } else { Protocol::Tcp })
}

/// A cloud whose listeners are left to its own controller.
pub trait InstancesOnly: Cloud {
    /// Returns the handle.
    async fn provide(&self, parameters: &str, marks: &Marks) -> Result<Attributes>;

    /// A listener's `id` is the Service that it is for, where the cloud's controller marks that.
    async fn listeners(&self, id: &str) -> Result<BTreeMap<ListenerKey, Listed>>;

    /// Deletes a listener that the cloud's controller made and will never remove.
    async fn delete_listener(&self, _id: &str, _key: &ListenerKey) -> Result<()> {
        Err(only_instances(Self::NAME))
    }

    async fn destroy(&self, instance: &Self::Instance, balancer: &Balancer) -> Result<()>;

    /// Checks that the cloud's controller can serve Services from this instance.
    fn check(&self, _instance: &Self::Instance, _balancer: &Balancer) -> Result<()> {
        Ok(())
    }

    async fn run(&self, Call { op, balancer, attempt }: Call, account: &Account) -> Result<Answer> {
        let marks = account.marks(&balancer);
        let id = || id_of(&balancer).ok_or("an existing balancer needs an id");
        match op {
            Op::CreateBalancer => {
                // Only the log remembers an order that was under way before a restart.
                if attempt == 1 && balancer.failure.as_ref().is_some_and(|failure| failure.is_running()) {
                    self.orders().note(&marks);
                }
                account.created(self.provide(&balancer.spec.parameters, &marks).await?)
            }
            Op::DeleteBalancer => {
                let instance = match self.doomed(id_of(&balancer), &marks).await? {
                    Ok(instance) => instance,
                    Err(fate) => return account.deleted(&balancer, fate).await,
                };
                check_vacant(instance.id(), self.listeners(instance.id()).await?.keys().map(|key| key.port))?;
                self.destroy(&instance, &balancer).await.map(|()| Answer::default())
            }
            Op::TakeInventory => {
                let instance = self.require(id()?).await?;
                self.check(&instance, &balancer)?;
                let listeners = self.listeners(instance.id()).await?;
                instance.surveyed(Inventory { address: instance.address(), listeners })
            }
            Op::DeleteListener(key) => self.delete_listener(id()?, &key).await.map(|()| Answer::default()),
            _ => Err(only_instances(Self::NAME)),
        }
    }
}

fn only_instances(cloud: &str) -> Error {
    format!("on {cloud} Berth manages only instances: use mode Delegate or InPlace").into()
}
