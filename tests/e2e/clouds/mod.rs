//! The cloud drivers, against local stand-ins for the clouds and their controllers, and against the vendors' SDKs.

mod bench;
mod billing;
pub mod controller;
mod guard;
mod in_place;
mod instances;
mod listeners;
mod modes;
mod ranges;
mod repairs;
mod scale;
mod sdk;
mod seeded;
pub mod site;
pub mod stand_in;
mod webhook;
