//! What each driver can do, as far as its settings tell. Doors and drivers meet here, so neither
//! imports the other.

mod alibaba;
pub mod attachment;
mod catalogue;
pub mod cloud_controller;
pub mod delegated;
mod driver;
mod fake;
pub mod huawei;
pub mod instance;
pub mod lbcf;
mod reference;
pub mod service;
mod tencent;
pub mod webhook;

pub use catalogue::{PERMISSIONS, id_annotations};
pub use cloud_controller::CloudController;
pub use driver::Capabilities;
pub use reference::{NOT_SERVED, Reference};
