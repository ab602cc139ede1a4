//! The questions that a door may ask about a pool's driver.

use berth_actors::model::{Attributes, Protocol};

use super::CloudController;
use crate::cluster::{FamilyChoice, Labels};

/// What a driver can do with these settings. Errors are sentences for the pool's status.
pub trait Capabilities {
    /// Whether it serves mode `Direct`.
    fn makes_listeners(&self) -> bool;

    /// The annotations in which a Service names one of its balancers to the cloud's own controller.
    /// Without any, it cannot serve the modes `Delegate` and `InPlace`.
    fn id_annotations(&self) -> &'static [&'static str] {
        &[]
    }

    /// What the cloud's own controller needs on a Service, to serve it from this balancer. It is
    /// empty for a handle without an `id`.
    fn annotations(&self, _handle: &Attributes) -> Labels {
        Labels::new()
    }

    /// How the cloud's own controller behaves.
    fn cloud_controller(&self) -> CloudController {
        CloudController::default()
    }

    /// The Secret of Berth's namespace that it reads.
    fn secret_name(&self) -> Option<&str> {
        None
    }

    /// Refuses settings that cannot work.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// For a cloud: the settings, by name, under which alone its instances can be found and used.
    fn fixed_settings(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Whether a claim may ask for this protocol.
    fn offers(&self, _protocol: Protocol) -> bool {
        true
    }

    /// Which of a pod's addresses its balancers can reach, if not any.
    fn family_choice(&self) -> Option<FamilyChoice> {
        None
    }

    /// Whether it can leave a terminating backend its open flows, and give it no new ones.
    fn keeps_flows(&self) -> bool {
        false
    }

    /// Whether it takes the parameter `weight` of a backend.
    fn has_weights(&self) -> bool {
        true
    }

    /// A name for the real balancer behind `handle`, which is the same in every pool that has this
    /// kind of driver. `None` if the handle does not tell.
    fn identify(&self, handle: &Attributes) -> Option<String> {
        handle.get("id").cloned()
    }
}
