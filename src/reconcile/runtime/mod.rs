//! What runs the doors, and what it hands them. `status` builds on `objects`.

pub mod objects;
pub mod status;
