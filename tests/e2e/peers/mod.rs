//! The `service` driver against providers' real controllers, which `tests/peers/` pins. `cargo test-peers` runs these.

mod aws;
mod churn;
mod cloud;
mod cloud_provider;
mod gke;
mod programs;
