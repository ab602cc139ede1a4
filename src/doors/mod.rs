//! The front doors: one folder for each API that Berth serves.

pub mod berth;
pub mod clb_ingress;
pub mod enforce_shared_lb;
pub mod lbcf;
