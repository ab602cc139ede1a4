//! The log on a real disk.
#![cfg(test)]

mod appending;
mod backup;
mod copying;
mod damage;
mod fixture;
mod opening;
mod process;
mod retention;
