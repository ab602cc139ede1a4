//! The drivers, which carry out a balancer's changes on a real load balancer.

pub mod alibaba;
mod catalogue;
pub(crate) mod cloud_common;
mod context;
mod fake;
pub mod huawei;
mod reference;
mod registry;
mod released;
pub(crate) mod schema;
mod service;
mod surroundings;
pub mod tencent;
pub mod webhook;

pub(crate) use catalogue::{BuiltIn, DriverKind, Facts, HasFacts};
pub use context::Context;
pub(crate) use reference::Reference;
pub use registry::Registry;
pub(crate) use registry::{Named, Provider};
pub use released::DriverRef;
pub use surroundings::Surroundings;

pub use crate::cluster::SecretData;
