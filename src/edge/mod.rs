//! Programs that run where the packets are. They import nothing of the controller.

pub mod agent;
pub mod nginx;
