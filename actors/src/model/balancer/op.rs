//! What a driver can be asked to do.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::BackendKey;
use crate::model::ListenerKey;

/// An operation on a backend names its listener, unless the balancer stands alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    CreateBalancer,
    UpdateBalancer,
    DeleteBalancer,
    /// List what the balancer holds.
    #[strum(serialize = "survey")]
    TakeInventory,
    CreateListener(ListenerKey),
    UpdateListener(ListenerKey),
    DeleteListener(ListenerKey),
    /// Ask for a target's address.
    Resolve(Option<ListenerKey>, BackendKey),
    Register(Option<ListenerKey>, BackendKey),
    Deregister(Option<ListenerKey>, BackendKey),
}

impl Op {
    pub fn listener(&self) -> Option<&ListenerKey> {
        match self {
            Self::CreateBalancer | Self::UpdateBalancer | Self::DeleteBalancer | Self::TakeInventory => None,
            Self::CreateListener(key) | Self::UpdateListener(key) | Self::DeleteListener(key) => Some(key),
            Self::Resolve(key, _) | Self::Register(key, _) | Self::Deregister(key, _) => key.as_ref(),
        }
    }

    pub fn backend(&self) -> Option<&BackendKey> {
        match self {
            Self::Resolve(_, backend) | Self::Register(_, backend) | Self::Deregister(_, backend) => Some(backend),
            _ => None,
        }
    }

    /// Whether it is about the balancer as a whole, and not one of its listeners or backends.
    pub fn is_about_balancer(&self) -> bool {
        self.listener().is_none() && self.backend().is_none()
    }

    /// Its name in metrics.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.listener().map_or("the balancer".into(), ListenerKey::to_string);
        match self {
            Self::CreateBalancer => f.write_str("creating the balancer"),
            Self::UpdateBalancer => f.write_str("updating the balancer"),
            Self::DeleteBalancer => f.write_str("deleting the balancer"),
            Self::TakeInventory => f.write_str("listing the balancer"),
            Self::CreateListener(key) => write!(f, "creating listener {key}"),
            Self::UpdateListener(key) => write!(f, "updating listener {key}"),
            Self::DeleteListener(key) => write!(f, "deleting listener {key}"),
            Self::Resolve(_, backend) => write!(f, "finding the address of {} for {place}", backend.target),
            Self::Register(_, backend) => write!(f, "registering {} on {place}", backend.target),
            Self::Deregister(_, backend) => write!(f, "removing {} from {place}", backend.target),
        }
    }
}
