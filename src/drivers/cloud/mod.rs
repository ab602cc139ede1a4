//! Drivers for the load balancers of Tencent, Alibaba and Huawei.
//!
//! All three share the `transport` and the life of an `instance`. Only Tencent's goes on to
//! listeners and backends; on the others, the cloud's own controller makes those.

mod alibaba;
mod error;
mod huawei;
mod instance;
mod pace;
mod parameters;
mod signing;
pub(crate) mod tencent;
mod transport;

pub use alibaba::{Alibaba, AlibabaSpec};
pub(crate) use error::{Error, Result};
pub use huawei::{Huawei, HuaweiController, HuaweiSpec};
pub(crate) use instance::{Cloud, Marks, is_about_missing_instance};
pub use tencent::{BackendMode, Tencent, TencentSpec};
pub(crate) use transport::Credentials;
