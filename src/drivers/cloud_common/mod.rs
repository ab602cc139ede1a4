//! What the drivers of the clouds share: a signed and paced `transport`, the life of an instance at a
//! `cloud`, and the whole `driver` where Berth manages nothing but instances.

mod account;
pub mod cloud;
mod direct;
mod driver;
pub mod error;
pub mod instance;
mod keys;
pub mod marks;
pub mod parameters;
pub mod signing;
pub mod transport;

pub use account::{Account, Deletion};
pub use cloud::{Cloud, Orders};
pub use direct::{Direct, Instances};
pub use driver::{InstanceDriver, InstancesOnly};
pub use error::{Error, Result};
pub use instance::Instance;
pub use keys::{Credentials, Keys};
pub use marks::Marks;
