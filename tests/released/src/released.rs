//! Code that an outsider could have written against Berth 0.1.0. Most of it only has to compile.
//!
//! If it stops compiling, the change breaks users: mend the change, and leave these files as they are.
#![cfg(test)]
#![allow(clippy::type_complexity, clippy::too_many_arguments, reason = "it repeats signatures as they are")]
#![allow(unused_imports, reason = "an import alone shows that a path is still there")]

#[macro_use]
mod shapes;

mod actors;
mod controller;
mod drivers;
mod log;
mod store;

/// Stands for a value in code that is compiled and never run.
fn any<T>() -> T {
    unreachable!()
}
