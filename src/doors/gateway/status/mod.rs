//! The status of classes, Gateways and routes.

mod class;
mod conditions;
mod fields;
mod gateway;
mod ignored;
mod problems;
mod route;
mod write;

pub(super) use problems::live_problems;
pub(super) use write::write;
