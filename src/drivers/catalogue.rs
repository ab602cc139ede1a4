//! Builds the driver that a balancer names, and holds what the drivers of one kind share.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::Driver;
use berth_actors::model::ObjectRef;
use berth_actors::model::balancer::Outcome;

use super::DriverContext;
use super::alibaba::Alibaba;
use super::cloud_common::{Direct, Instances};
use super::delegated::{Delegated, ListenerChecks};
use super::fake::Fake;
use super::huawei::Huawei;
use super::lbcf::{Lbcf, LbcfGroup};
use super::service::{KubeAccess, Services};
use super::tencent::Tencent;
use super::webhook::PoolDriver;
use crate::api::{DriverSpec, Mode};
use crate::capabilities::delegated::ServiceWrite;
use crate::capabilities::{NOT_SERVED, Reference};

pub struct Catalogue {
    context: Arc<dyn DriverContext>,
    services: Arc<Services>,
    /// `None` if pools are not served, since nothing would then write a claim's Service.
    listener_checks: Option<Arc<ListenerChecks>>,
    /// One for each of LBCF's API groups that is served.
    lbcf: Vec<LbcfGroup>,
}

impl Catalogue {
    pub fn new(
        context: Arc<dyn DriverContext>,
        access: KubeAccess,
        listener_grace: Option<Duration>,
        lbcf: Vec<LbcfGroup>,
    ) -> Self {
        let services = Arc::new(Services::new(context.clone(), access));
        let listener_checks = listener_grace.map(|grace| Arc::new(ListenerChecks::new(context.clone(), grace)));
        Self { context, services, listener_checks, lbcf }
    }

    /// Says that the cache is complete. Before that, a pod that is missing from it may well exist.
    pub fn start(&self) {
        self.services.start();
    }

    /// Says that the settings of some balancer have changed.
    pub fn note_new_settings(&self) {
        self.services.note_new_settings();
    }

    pub fn note_service_write(&self, write: &ServiceWrite) {
        if let Some(checks) = &self.listener_checks {
            checks.note_write(write);
        }
    }

    pub fn build(&self, reference: &Reference) -> Result<Arc<dyn Driver>, String> {
        match reference {
            Reference::Object { object } => self.lbcf(object),
            Reference::Pool { driver, mode } => {
                driver.check(*mode)?;
                match mode {
                    Mode::Direct => self.direct(driver),
                    Mode::Delegate | Mode::InPlace => self.delegated(driver),
                }
            }
        }
    }

    fn lbcf(&self, driver: &ObjectRef) -> Result<Arc<dyn Driver>, String> {
        let group = self.lbcf.iter().find(|group| group.driver_kind == driver.kind()).ok_or(NOT_SERVED)?;
        Ok(Arc::new(Lbcf { driver: driver.clone(), group: group.clone(), context: self.context.clone() }))
    }

    fn direct(&self, spec: &DriverSpec) -> Result<Arc<dyn Driver>, String> {
        match spec {
            DriverSpec::Webhook(spec) => Ok(Arc::new(PoolDriver::new(spec, self.context.clone())?)),
            DriverSpec::Service(_) => {
                self.services.put_to_use();
                Ok(self.services.clone())
            }
            DriverSpec::Tencent(_) | DriverSpec::Alibaba(_) | DriverSpec::Huawei(_) | DriverSpec::Fake(_) => {
                Ok(Arc::new(Direct(self.cloud(spec)?)))
            }
        }
    }

    fn delegated(&self, spec: &DriverSpec) -> Result<Arc<dyn Driver>, String> {
        let cloud = self.cloud(spec)?;
        let checks = self.listener_checks.clone().ok_or(NOT_SERVED)?;
        Ok(Arc::new(Delegated { cloud, context: self.context.clone(), checks }))
    }

    fn cloud(&self, spec: &DriverSpec) -> Result<Arc<dyn Instances>, String> {
        let context = self.context.clone();
        match spec {
            DriverSpec::Tencent(spec) => Ok(Arc::new(Tencent::new(spec.clone(), context)?)),
            DriverSpec::Alibaba(spec) => Ok(Arc::new(Alibaba::new(spec.clone(), context)?)),
            DriverSpec::Huawei(spec) => Ok(Arc::new(Huawei::new(spec.clone(), context)?)),
            DriverSpec::Fake(_) => Ok(Arc::new(Fake)),
            DriverSpec::Webhook(_) | DriverSpec::Service(_) => {
                Err("this driver has no cloud controller to leave its listeners to".into())
            }
        }
    }

    /// Fails if a driver would not find this Secret.
    pub fn check_secret(&self, name: &str) -> Result<(), String> {
        self.context.secret(name).map(|_| ())
    }

    /// Finds out whether the driver can work, if it can without a balancer. It changes nothing.
    pub async fn probe(&self, spec: &DriverSpec) -> Option<Outcome> {
        match spec {
            DriverSpec::Webhook(spec) => match PoolDriver::new(spec, self.context.clone()) {
                Ok(driver) => Some(driver.probe().await),
                Err(why) => Some(Outcome::failed(why)),
            },
            DriverSpec::Service(_) => Some(self.services.probe().await),
            DriverSpec::Tencent(_) | DriverSpec::Alibaba(_) | DriverSpec::Huawei(_) | DriverSpec::Fake(_) => None,
        }
    }
}
