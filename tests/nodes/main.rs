//! Berth as a pod, on real nodes. Run these as root, with `cargo test-nodes`.
//!
//! The tests share two clusters of three nodes. Each has one to itself, and acts as the client outside it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod conformance;
mod console;
mod nginx;
mod options;
mod peers;
mod recovery;
mod sandbox;
mod serving;
mod shared_service;
mod standby;
mod support;
mod upgrade;
mod workstation;
