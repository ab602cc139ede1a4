//! The drivers, which carry out a balancer's changes on a real load balancer.
//!
//! A driver knows the rest of Berth only through its [`DriverContext`]. LBCF's has a second, for
//! LBCF's objects.

pub mod alibaba;
mod catalogue;
mod cloud_common;
mod context;
mod delegated;
mod fake;
pub mod huawei;
mod lbcf;
mod service;
mod taking_back;
pub mod tencent;
mod webhook;

pub(crate) use catalogue::Catalogue;
pub use cloud_common::Direct;
pub use context::{DriverContext, Objects};
pub(crate) use lbcf::{LbcfContext, LbcfGroup};
pub(crate) use service::KubeAccess;

// The context's own signatures name these.
pub use crate::cluster::{Cluster, SecretData};
