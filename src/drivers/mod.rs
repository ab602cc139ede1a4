//! The drivers that the controller calls.

mod alibaba;
pub mod cloud;
pub(crate) mod cloud_common;
mod context;
mod fake;
mod huawei;
pub(crate) mod nginx;
mod reference;
mod registry;
pub(crate) mod tencent;
pub mod webhook;

pub use context::Context;
pub use reference::DriverRef;
pub use registry::{Registry, Surroundings};

pub use crate::cluster::SecretData;
