//! The cloud drivers, against local stand-ins for the clouds and against the vendors' SDKs.

mod bench;
mod controller;
mod instances;
mod listeners;
mod modes;
mod scale;
mod sdk;
pub mod stand_in;
mod webhook;
