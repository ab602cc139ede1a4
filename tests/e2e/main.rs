//! End-to-end tests, on the rig or on a real API server. They share one binary, since each links slowly.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]
#![allow(clippy::unit_arg, reason = "`Ok(ensure!(…))` keeps a condition to wait for on one line")]

mod access;
mod api_server;
mod backends;
mod bad_input;
mod beliefs;
mod clb;
mod clouds;
mod crashes;
mod day_two;
mod game_servers;
mod gateway;
mod history;
mod install;
mod lbcf;
mod moving_in;
mod neighbours;
mod operating;
mod peers;
mod pod_ports;
mod pools;
mod privacy;
mod python;
mod released;
mod reserved_ports;
mod retained;
mod service_driver;
mod services;
mod shared_lb;
mod sharing;
mod standby;
mod status;
mod support;
mod surviving;
mod tenants;
mod udp_relay;
mod volumes;
mod watches;
mod workloads;
