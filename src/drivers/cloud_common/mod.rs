//! What the drivers of the clouds share: a signed and paced `transport`, and the life of an
//! `instance` in an `account`.

pub mod account;
mod direct;
pub mod error;
pub mod instance;
pub mod parameters;
pub mod signing;
pub mod transport;

pub use account::{Account, Fate};
pub use direct::{Direct, Instances};
pub use error::{Error, Result};
pub use instance::{Cloud, Marks};
pub use transport::Credentials;
