//! What the drivers of the clouds share: a signed and paced `transport`, the life of an `instance`
//! in an `account`, and the `habits` of a cloud's own controller.

pub mod account;
pub mod error;
pub mod habits;
pub mod instance;
pub mod parameters;
pub mod signing;
pub mod transport;

pub use account::{Account, Fate};
pub use error::{Error, Result};
pub use habits::Habits;
pub use instance::{Cloud, Instances, Marks};
pub use transport::Credentials;
