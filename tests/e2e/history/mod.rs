//! The history commands, API and console, on logs that the real actors wrote. None needs a cluster.

mod audit;
pub mod browser;
mod chronicle;
mod commands;
mod console;
mod decisions;
mod log;
mod on_call;
mod rig;
mod running;
mod server;
mod telling;
mod who;
mod wide;
