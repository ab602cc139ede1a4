//! Alibaba Cloud's Classic Load Balancer (SLB), on the 2014-05-15 API.

mod slb;

use std::sync::Arc;

use slb::Slb;

use crate::api::AlibabaSpec;
use crate::drivers::DriverContext;
use crate::drivers::cloud_common::{Account, InstanceDriver};

pub type Alibaba = InstanceDriver<Slb>;

impl Alibaba {
    pub fn new(spec: AlibabaSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let account = Account::new(context, spec.secret_name.clone());
        Ok(Self::over(Slb::new(spec, account.keys.clone())?, account))
    }
}
