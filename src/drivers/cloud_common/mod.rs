//! What the drivers of the clouds share: a signed and paced `transport`, and the life of an `instance`.

pub mod error;
pub mod instance;
pub mod parameters;
pub mod signing;
pub mod transport;

pub use error::{Error, Result};
pub use instance::{Cloud, Instances, Marks};
pub use transport::Credentials;
