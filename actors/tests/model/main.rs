//! The model's rules case by case, its stored forms, and the actors that run it.
#![cfg(test)]

mod access;
mod adoption;
mod alike;
mod cooldowns;
mod desk;
mod drains;
mod field_cases;
mod fixture;
mod golden;
mod joint;
mod lists;
mod placement;
mod ports;
mod properties;
mod rehearsal;
mod released;
mod rig;
mod runtime;
mod samples;
mod samples_of_facts;
mod samples_of_history;
mod sharing;
mod sizes;
mod stored_log;
mod strays;
mod succession;
mod waits;
