//! Which driver serves a balancer, as the log records it.

use std::fmt::{self, Display};

use berth_actors::model::{Attributes, Balancer, ObjectRef};
use serde::{Deserialize, Serialize};

use super::DriverKind;
use crate::api::Mode;

/// It is logged as JSON, so that a balancer can be cleaned up after its pool's object has gone.
/// It therefore names Secrets, and never holds one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Pool {
        driver: Box<DriverKind>,
        mode: Mode,
    },
    /// An object in the cluster that describes the driver. Its front door makes the calls.
    Object {
        object: ObjectRef,
    },
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|_| format!("this Berth does not know the driver {text}"))
    }

    /// A name for the real balancer behind `handle`. Two pools that give the same one share it.
    pub fn identify(driver: &str, handle: &Attributes) -> Option<String> {
        match Self::parse(driver).ok()? {
            Self::Pool { driver, .. } => Some(format!("{} {}", driver.name(), driver.spec().identify(handle)?)),
            Self::Object { .. } => None,
        }
    }

    /// [`Self::identify`], for a balancer that Berth still manages.
    pub fn identify_recorded(balancer: &Balancer) -> Option<String> {
        Self::identify(&balancer.spec.driver, balancer.handle.as_deref().filter(|_| !balancer.gone)?)
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
