//! The cloud drivers, against local stand-ins for the clouds and against the vendors' SDKs.

mod bench;
mod instances;
mod listeners;
mod scale;
mod sdk;
pub mod stand_in;
mod webhook;
