//! What must be true. A check that fails panics with the number of the rule.

pub mod convergence;
pub mod joint;
pub mod ledger;
pub mod log;
pub mod pins;
pub mod rules;
