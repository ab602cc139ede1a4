//! The backends that one run of a door found among the pods, for one port.

use berth_actors::model::{BackendSpecs, ObjectRef};

use crate::cluster::FamilyChoice;

pub(super) struct Selection {
    pub question: Question,
    /// That of the Service.
    pub version: u64,
    pub backends: BackendSpecs,
}

#[derive(PartialEq)]
pub(super) struct Question {
    pub port: u16,
    pub protocol: Option<String>,
    pub service: ObjectRef,
    pub family: FamilyChoice,
    pub route: Option<ObjectRef>,
}
