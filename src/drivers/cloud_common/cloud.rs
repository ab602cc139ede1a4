//! The life of a paid instance, which is the same on every cloud: look before ordering, and delete
//! only what carries Berth's marks.

use std::collections::HashMap;
use std::time::Duration;

use berth_actors::model::Balancer;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::account::{Account, Deletion};
use super::error::{Error, Result};
use super::instance::Instance;
use super::marks::Marks;
use super::parameters::Object;
use crate::drivers::taking_back;

/// How long an instance that may have been ordered can take to show in a listing.
const LISTING_LAG: Duration = Duration::from_secs(60);

/// The calls that find and buy instances, for one account in one region.
pub trait Cloud: Send + Sync + 'static {
    type Details: Send + Sync;
    const NAME: &'static str;
    /// Whether the cloud takes a repeated order for the same one.
    const HAS_TOKENS: bool;

    fn orders(&self) -> &Orders;

    fn get(&self, id: &str) -> impl Future<Output = Result<Option<Instance<Self::Details>>>> + Send;

    /// At least every instance that carries `marks`.
    fn search(&self, marks: &Marks) -> impl Future<Output = Result<Vec<Instance<Self::Details>>>> + Send;

    /// Returns the new instance's id.
    fn order(&self, request: Object, marks: &Marks) -> impl Future<Output = Result<String>> + Send;
}

/// When each creation last sent an order that may have been taken.
#[derive(Default)]
pub struct Orders(Mutex<HashMap<String, Instant>>);

impl Orders {
    pub(super) fn note(&self, marks: &Marks) {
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

pub async fn require<C: Cloud>(cloud: &C, id: &str) -> Result<Instance<C::Details>> {
    cloud.get(id).await?.ok_or_else(|| Error::NoInstance { cloud: C::NAME, id: id.into() })
}

/// However often it is called with the same marks, it pays for one instance.
pub async fn create<C: Cloud>(cloud: &C, request: Object, marks: &Marks) -> Result<Instance<C::Details>> {
    let mut instance = find(cloud, marks).await?;
    if instance.is_none() {
        let id = place_order(cloud, request, marks).await?;
        instance = cloud.get(&id).await?;
    }
    let Some(ready) = instance.filter(|instance| instance.is_ready) else {
        return Err(Error::Running(format!("{} is still creating the instance", C::NAME)));
    };
    cloud.orders().forget(marks);
    Ok(ready)
}

/// Call this before a creation. For a retained balancer, it fails unless that would only find the instance.
pub async fn check_retained<C: Cloud>(cloud: &C, account: &Account, balancer: &Balancer) -> Result<()> {
    if !balancer.is_being_taken_back() {
        return Ok(());
    }
    let found = find(cloud, &account.marks(balancer)).await?.map(|instance| instance.handle());
    Ok(taking_back::check(&*account.context, balancer, found.as_ref())?)
}

async fn place_order<C: Cloud>(cloud: &C, request: Object, marks: &Marks) -> Result<String> {
    let orders = cloud.orders();
    let is_first = match orders.check_none_is_open(marks) {
        Ok(()) => true,
        Err(_) if C::HAS_TOKENS => false,
        Err(waiting) => return Err(waiting),
    };
    orders.note(marks);
    let ordered = cloud.order(request, marks).await;
    let was_not_taken = matches!(ordered, Err(Error::Refused { .. } | Error::Failed(_)));
    if is_first && was_not_taken {
        orders.forget(marks);
    } else {
        orders.note(marks);
    }
    ordered
}

async fn find<C: Cloud>(cloud: &C, marks: &Marks) -> Result<Option<Instance<C::Details>>> {
    let found = cloud.search(marks).await?.into_iter().find(|instance| instance.marking.shows(marks));
    if found.is_some() {
        cloud.orders().forget(marks);
    }
    Ok(found)
}

/// The instance that a deletion may take, or why there is none.
pub async fn find_deletable<C: Cloud>(
    cloud: &C,
    id: Option<&str>,
    marks: &Marks,
) -> Result<Result<Instance<C::Details>, Deletion>> {
    let Some(id) = id else {
        let found = find(cloud, marks).await?;
        cloud.orders().check_none_is_open(marks)?;
        return Ok(found.ok_or(Deletion::NotFound));
    };
    Ok(match cloud.get(id).await? {
        Some(instance) if instance.marking.shows(marks) => Ok(instance),
        Some(_) => {
            tracing::warn!(cloud = C::NAME, id, "leaving an instance that does not carry Berth's marks");
            Err(Deletion::Unmarked)
        }
        None => Err(Deletion::NotFound),
    })
}
