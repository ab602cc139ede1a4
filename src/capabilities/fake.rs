//! The `fake` driver.

use berth_actors::model::Attributes;

use super::Capabilities;
use crate::api::FakeSpec;
use crate::cluster::Labels;

const ID_ANNOTATION: &str = "service.kubernetes.io/fake-cloud-loadbalancer-id";

pub(super) const ID_ANNOTATIONS: &[&str] = &[ID_ANNOTATION];

impl Capabilities for FakeSpec {
    fn makes_listeners(&self) -> bool {
        false
    }

    fn id_annotations(&self) -> &'static [&'static str] {
        ID_ANNOTATIONS
    }

    fn annotations(&self, handle: &Attributes) -> Labels {
        handle.get("id").map(|id| (ID_ANNOTATION.to_owned(), id.clone())).into_iter().collect()
    }
}
