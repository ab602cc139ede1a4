//! The drivers for the load balancers of Tencent, Alibaba and Huawei.

pub use super::alibaba::Alibaba;
pub use super::huawei::Huawei;
pub use super::tencent::Tencent;
pub use crate::api::{AlibabaSpec, BackendMode, HuaweiController, HuaweiSpec, TencentSpec};
