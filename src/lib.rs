//! Berth puts many Services behind few load balancers.
pub mod drivers;
pub mod serve;
