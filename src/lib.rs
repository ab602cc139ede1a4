//! Berth puts many Kubernetes Services and pods behind few load balancers.
//!
//! This crate is the edges of the model in `berth-actors`:
//!
//! ```text
//! cluster (watches) ─► sources ─► actors ─► log ─┬─► drivers ─► a cloud, or a webhook such as `serve`
//!                                                └─► status ─► the cluster
//! ```
//!
//! The library exists for the `berth` program and its tests, and is not a stable API.

pub mod api;
mod clb;
pub mod cli;
mod cluster;
mod controller;
mod door;
pub mod drivers;
pub mod history;
mod lbcf;
mod operate;
mod pools;
pub mod serve;
mod shared_lb;
mod sources;
mod status;
