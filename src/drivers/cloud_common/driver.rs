//! The driver of every cloud whose listeners are left to its own controller.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Inventory, Listed, Op};
use berth_actors::model::{Attributes, Balancer, ListenerKey};
use berth_actors::{Call, Pacing};
use futures::future::BoxFuture;

use super::account::Account;
use super::cloud::{self, Cloud};
use super::direct::Instances;
use super::error::{Error, Result};
use super::instance::{Instance, PACING, check_vacant};
use super::marks::Marks;
use crate::capabilities::instance::id_of;

/// What [`InstanceDriver`] needs of a cloud, besides finding and buying.
pub trait InstancesOnly: Cloud {
    /// Brings about the instance that a pool's `create.parameters` describe. Returns its handle.
    fn provide(&self, parameters: &str, marks: &Marks) -> impl Future<Output = Result<Attributes>> + Send;

    /// Checks that the cloud's controller can serve Services from this instance.
    fn check(instance: &Instance<Self::Details>, balancer: &Balancer) -> Result<()>;

    /// A listener's `id` is the Service that it is for, where the cloud's controller marks that.
    fn listeners(&self, id: &str) -> impl Future<Output = Result<BTreeMap<ListenerKey, Listed>>> + Send;

    /// Deletes a listener that the cloud's controller made and will never remove.
    fn delete_listener(&self, _id: &str, _key: &ListenerKey) -> impl Future<Output = Result<()>> + Send {
        std::future::ready(Err(only_instances(Self::NAME)))
    }

    fn destroy(
        &self,
        instance: &Instance<Self::Details>,
        balancer: &Balancer,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub struct InstanceDriver<C> {
    cloud: Arc<C>,
    account: Account,
}

impl<C: InstancesOnly> Instances for InstanceDriver<C> {
    fn pacing(&self) -> Pacing {
        PACING
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Result<Answer>> {
        let driver = Self { cloud: self.cloud.clone(), account: self.account.clone() };
        Box::pin(async move { driver.perform(&call).await })
    }
}

impl<C: InstancesOnly> InstanceDriver<C> {
    pub(in crate::drivers) fn over(cloud: C, account: Account) -> Self {
        Self { cloud: Arc::new(cloud), account }
    }

    async fn perform(&self, call: &Call) -> Result<Answer> {
        let balancer = &*call.balancer;
        match &call.op {
            Op::CreateBalancer => self.create(call).await,
            Op::DeleteBalancer => self.delete(balancer).await,
            Op::TakeInventory => self.take_inventory(balancer).await,
            Op::DeleteListener(key) => {
                self.cloud.delete_listener(required_id(balancer)?, key).await?;
                Ok(Answer::default())
            }
            _ => Err(only_instances(C::NAME)),
        }
    }

    async fn create(&self, Call { balancer, attempt, .. }: &Call) -> Result<Answer> {
        cloud::check_retained(&*self.cloud, &self.account, balancer).await?;
        let marks = self.account.marks(balancer);
        // An earlier Berth may have ordered it, and ended before it could record that.
        let was_running = balancer.failure.as_ref().is_some_and(|failure| failure.is_running());
        if *attempt == 1 && (was_running || self.account.context.was_being_created_at_start(balancer)) {
            self.cloud.orders().note(&marks);
        }
        let handle = self.cloud.provide(&balancer.spec.parameters, &marks).await?;
        self.account.created(handle)
    }

    async fn delete(&self, balancer: &Balancer) -> Result<Answer> {
        let marks = self.account.marks(balancer);
        let instance = match cloud::find_deletable(&*self.cloud, id_of(balancer), &marks).await? {
            Ok(instance) => instance,
            Err(deletion) => return self.account.deleted(balancer, deletion).await,
        };
        let listeners = self.cloud.listeners(&instance.id).await?;
        check_vacant(&instance.id, listeners.keys().map(|key| key.port))?;
        self.cloud.destroy(&instance, balancer).await?;
        Ok(Answer::default())
    }

    async fn take_inventory(&self, balancer: &Balancer) -> Result<Answer> {
        let instance = cloud::require(&*self.cloud, required_id(balancer)?).await?;
        C::check(&instance, balancer)?;
        let listeners = self.cloud.listeners(&instance.id).await?;
        let address = instance.address.clone();
        instance.answer_with(Inventory { address, listeners })
    }
}

fn required_id(balancer: &Balancer) -> Result<&str> {
    id_of(balancer).ok_or_else(|| "an existing balancer needs an id".into())
}

fn only_instances(cloud: &str) -> Error {
    format!("on {cloud} Berth manages only instances: use mode Delegate or InPlace").into()
}
