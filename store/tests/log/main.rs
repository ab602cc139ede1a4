//! The log on a real disk.
#![cfg(test)]

mod appending;
mod backup;
mod damage;
mod fixture;
mod opening;
mod process;
mod retention;
