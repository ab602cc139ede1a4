//! Huawei Cloud's Elastic Load Balance. API v2 creates shared instances; v3 does all the rest.

mod elb;
mod listeners;

use std::sync::Arc;

use elb::Elb;

use crate::api::HuaweiSpec;
use crate::drivers::DriverContext;
use crate::drivers::cloud_common::{Account, InstanceDriver};

pub type Huawei = InstanceDriver<Elb>;

impl Huawei {
    pub fn new(spec: HuaweiSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let account = Account::new(context, spec.secret_name.clone());
        Ok(Self::over(Elb::new(spec, account.keys.clone())?, account))
    }
}
